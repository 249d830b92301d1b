/** Pool mode: one `dsh --profile sdk` process, which keeps an agent for each session. */

import { Child, GRACE_MS, type Json } from "./child.ts";
import { DIALOGS } from "./dialogs.ts";
import type { Turn } from "./reply.ts";
import type { Settings } from "./settings.ts";

const PROTOCOL = 1;

export class Server {
  /** Why the process has gone, once it has. */
  gone?: string;
  private readonly child: Child;
  private readonly waiting = new Map<number, PromiseWithResolvers<Json>>();
  /** By session id. A subagent's id leads to the turn that it works for. */
  private readonly turns = new Map<string, Turn>();
  private readonly dialogs = new Map<string, AbortController>();
  private lastDialog: Promise<void> = Promise.resolve();
  private initialized?: Promise<void>;
  private readonly allowed = new Set<string>();
  private steers = 0;
  private lastId = 0;

  constructor(readonly settings: Settings) {
    this.child = new Child(settings.dshBin, ["--profile", "sdk"], process.cwd(), (message) => this.hear(message));
    this.child.ended.then((why) => {
      this.gone = why;
      for (const dialog of this.dialogs.values()) dialog.abort();
      this.refuseAll(why);
    });
  }

  /** dsh's default model, if it has one and says so in time. */
  async model(): Promise<Json | undefined> {
    const late = Promise.withResolvers<undefined>();
    const timer = setTimeout(late.resolve, GRACE_MS);
    const model = await Promise.race([this.request("model/default").catch(() => undefined), late.promise]);
    clearTimeout(timer);
    return model;
  }

  async run(turn: Turn): Promise<void> {
    const { sessionId, signal } = turn;
    let timer: NodeJS.Timeout | undefined;
    const cancel = () => {
      timer = setTimeout(() => this.child.stop("SIGKILL"), GRACE_MS);
      this.request("session/cancel", { sessionId }).catch(() => {});
    };
    signal.addEventListener("abort", cancel);
    const keepPiAlive = setInterval(() => {}, GRACE_MS);
    this.turns.set(sessionId, turn);
    try {
      await (this.initialized ??= this.initialize(Boolean(turn.ui)));
      const { cwd, tools } = turn;
      const opened = await this.request("session/open", { sessionId, cwd, tools, sandbox: this.settings.sandbox });
      for (const warning of opened.warnings) turn.warn(warning);
      if (turn.continues && !opened.turns) turn.warn("This conversation is new to dsh, which sees it from here on.");
      if (signal.aborted) return;
      await this.request("session/prompt", { sessionId, contentBlocks: turn.content });
      let steers;
      do {
        steers = this.steers; // one that comes as the turn ends starts another
        await this.request("session/wait", { sessionId });
      } while (steers !== this.steers);
    } finally {
      clearInterval(keepPiAlive);
      clearTimeout(timer);
      signal.removeEventListener("abort", cancel);
      for (const [id, other] of this.turns) if (other === turn) this.turns.delete(id);
    }
  }

  /** Gives the running turn a message, and waits until dsh has it. False if there is no turn to take it. */
  async steer(sessionId: string, contentBlocks: Json[]): Promise<boolean> {
    const turn = this.turns.get(sessionId);
    if (!turn?.reply.started || turn.signal.aborted) return false;
    this.steers++;
    turn.reply.note("you", contentBlocks.map((block) => block.text ?? `(${block.type})`).join("\n"));
    await this.request("session/steer", { sessionId, contentBlocks }).catch((error) => turn.warn(error.message));
    return true;
  }

  /** Begins the turn's session as a copy of another, up to the end of one of its turns. */
  async fork(turn: Turn, from: string, upTo: number): Promise<void> {
    const keepPiAlive = setInterval(() => {}, GRACE_MS);
    try {
      await (this.initialized ??= this.initialize(Boolean(turn.ui)));
      // It fails if the copy exists already. If the original has gone, `run` warns that the conversation is new.
      await this.request("session/fork", { sessionId: turn.sessionId, from, turn: upTo }).catch(() => {});
    } finally {
      clearInterval(keepPiAlive);
    }
  }

  stop(): Promise<void> {
    this.gone ??= "dsh was stopped.";
    return this.child.stop();
  }

  private async initialize(dialogs: boolean): Promise<void> {
    const { dshBin, poolMax, poolIdleTtlMs } = this.settings;
    try {
      const { extensions } = await this.request("initialize", {
        capabilities: { deltas: true, warnings: true, commands: true, approvals: dialogs, questions: dialogs },
        pool: { maxAgents: poolMax, idleTtlMs: poolIdleTtlMs },
      });
      if (extensions?.name !== "dsh-py" || extensions.version !== PROTOCOL) {
        throw new Error(`${dshBin} is not the dsh that this extension is for. Set dshBin, or run: dsh pi install`);
      }
    } catch (error) {
      await this.stop();
      throw error;
    }
    const warnings = this.child.noise.trim();
    if (warnings) this.warn(warnings);
  }

  private request(method: string, params: Json = {}): Promise<Json> {
    if (this.gone) return Promise.reject(new Error(this.gone));
    const answer = Promise.withResolvers<Json>();
    this.waiting.set(++this.lastId, answer);
    this.send({ id: this.lastId, method, params });
    return answer.promise;
  }

  private send(message: Json): void {
    this.child.input.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  }

  private refuseAll(why: string): void {
    for (const answer of this.waiting.values()) answer.reject(new Error(why));
    this.waiting.clear();
  }

  private warn(message: string): void {
    for (const turn of new Set(this.turns.values())) turn.warn(message);
  }

  private hear({ id, method, params, result, error }: Json): void {
    if (method) return id === undefined ? this.notified(method, params) : this.asked(id, method, params);
    if (id === null) return this.refuseAll(error.message); // a line too long to have been read
    if (error) this.waiting.get(id)?.reject(new Error(error.message));
    else this.waiting.get(id)?.resolve(result);
    this.waiting.delete(id);
  }

  private notified(method: string, params: Json): void {
    const turn = this.turns.get(params.sessionId ?? params.parentSessionId);
    if (method === "warning") this.warn(params.message);
    else if (method === "request.cancelled") this.dialogs.get(params.id)?.abort();
    else if (!turn) return;
    else if (method === "subagent.started") this.turns.set(params.childSessionId, turn);
    else if (params.sessionId !== turn.sessionId) return;
    else if (method === "session.event") show(turn, params.event.type, params.event.data);
    else if (method === "session.item") showItem(turn, params.item);
    else if (method === "session.delta" && params.kind !== "tool-call") {
      turn.reply.write(params.kind === "text" ? "text" : "thinking", params.text);
    }
  }

  /** Pi shows one dialog at a time. Any result but a clear yes is a no. */
  private asked(id: string, method: string, params: Json): void {
    const [turn] = this.turns.values(); // and runs one turn at a time
    const withdrawn = new AbortController();
    this.dialogs.set(id, withdrawn);
    this.lastDialog = this.lastDialog.then(async () => {
      const dialog = turn?.ui && !withdrawn.signal.aborted && DIALOGS.get(method);
      const habits = { alwaysMenu: this.settings.approvals === "menu", allowed: this.allowed };
      const asking = { ui: turn?.ui!, signal: withdrawn.signal, ...habits };
      const result = dialog ? await dialog(params, asking).catch(() => ({})) : {};
      this.dialogs.delete(id);
      this.send({ id, result });
    });
  }
}

function show({ reply, sessionId }: Turn, type: string, data: Json): void {
  switch (type) {
    case "turn/start":
      return reply.turnStart(sessionId, data.turn);
    case "tool/call":
      return reply.toolCall(data.name, data.arguments);
    case "tool/result":
      return reply.toolResult(data.message.content.map((block: Json) => block.text ?? `(${block.type})`).join("\n"));
    case "step/end":
      return reply.stepEnd(data.usage);
    case "turn/end":
      return reply.turnEnd(data.reason, data.usage);
  }
}

function showItem({ reply, warn, ui }: Turn, { type, kind, text }: Json): void {
  if (type === "draft") ui?.setEditorText(text);
  else if (type === "table" || type === "diff") reply.notice("output", `\n\n${text.replace(/^/gm, "    ")}`);
  else if (kind === "warning") warn(text);
  else if (type === "notice") reply.notice(kind, text);
}
