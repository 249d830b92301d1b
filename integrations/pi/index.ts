/** The provider `dsh`: Pi is the screen, and dsh is the agent. */

import { createHash } from "node:crypto";
import type { Api, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";
import { oneshot } from "./oneshot.ts";
import { promptIn, withPrompt } from "./prompt.ts";
import { asText, forPi, Reply, type Turn } from "./reply.ts";
import { Server } from "./server.ts";
import { readSettings, type Settings } from "./settings.ts";
import { toolsFor } from "./tools.ts";

/** Pi loads its extensions afresh for each session, and the process is to outlast that. */
const kept: { server?: Server; model?: Json } = ((globalThis as any)[Symbol.for("dsh.pi")] ??= {});

async function serverFor(settings: Settings): Promise<Server> {
  if (kept.server?.gone || JSON.stringify(kept.server?.settings) !== JSON.stringify(settings)) await stopServer();
  return (kept.server ??= new Server(settings));
}

async function stopServer(): Promise<void> {
  const server = kept.server;
  kept.server = undefined;
  await server?.stop();
}

export default async function (pi: ExtensionAPI) {
  let ctx: ExtensionContext | undefined;
  /** When each message was written that the user has sent since the last answer. */
  let unanswered: number[] = [];
  const ours = (current: ExtensionContext) => current.model?.provider === "dsh";

  try {
    const settings = readSettings();
    kept.model ??= (await (await serverFor(settings)).model()) ?? {};
    if (settings.mode === "oneshot") void stopServer();
  } catch {} // Pi must still start. A turn reads the settings again, and reports the fault.
  const model = kept.model ?? {};

  pi.registerProvider("dsh", {
    api: "dsh-exec",
    baseUrl: "dsh-exec://local",
    apiKey: "unused",
    models: [
      {
        id: model.model ?? "dsh-harness",
        name: model.model ? `${model.provider}/${model.model} (dsh)` : "dsh",
        reasoning: false, // dsh's own configuration sets the effort
        input: model.vision === false ? ["text"] : ["text", "image"],
        cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
        contextWindow: model.contextWindow ?? 1_000_000,
        maxTokens: model.maxTokens ?? 8192,
      },
    ],
    streamSimple(model, context, options) {
      const reply = new Reply(model);
      relay(reply, model, context.messages, options ?? {}).then(
        (reason) => reply.end(reason),
        (error) => {
          if (options?.signal?.aborted) return reply.end("aborted");
          reply.note("dsh", error.message, "text");
          if (ctx?.mode === "print") console.error(asText(error.message)); // which prints no text of a failed turn
          reply.end("error");
        },
      );
      return reply.stream;
    },
  });

  async function relay(reply: Reply, model: Model<Api>, messages: Json[], options: SimpleStreamOptions) {
    // Summaries and other extensions' requests come here too, looking like prompts, and must not start an agent.
    if (!ctx || options.sessionId !== ctx.sessionManager.getSessionId()) {
      throw new Error("dsh takes only the turns of the current conversation. Use another model for this.");
    }
    const settings = readSettings();
    const payload = { content: promptIn(messages) };
    const { content } = ((await options.onPayload?.(payload, model)) ?? payload) as typeof payload;
    const ui = ctx.hasUI ? ctx.ui : undefined;
    const turn: Turn = {
      sessionId: sessionId(ctx),
      cwd: ctx.cwd,
      content,
      tools: toolsFor(pi),
      continues: messages.some((message) => message.role === "assistant" && message.stopReason !== "error"),
      reply,
      signal: options.signal ?? new AbortController().signal,
      ui,
      warn: (message) => (ui ? ui.notify(asText(forPi(message)), "warning") : console.error(asText(forPi(message)))),
    };
    const [from, upTo] = lastPlace(messages);
    if (from && from !== turn.sessionId) await (await serverFor(settings)).fork(turn, from, upTo);
    const server = settings.mode === "pool" ? await serverFor(settings) : await stopServer();
    turn.signal.throwIfAborted();
    await (server ? server.run(turn) : oneshot(settings, turn));

    if (reply.failure) throw new Error(reply.failure);
    if (!reply.reason) turn.signal.throwIfAborted();
    const { kind, error } = reply.reason ?? { kind: "completed" }; // a command need not start a turn
    if (kind === "completed") return "stop";
    if (kind === "max-tokens") return "length";
    if (error) throw new Error(`${error.code}: ${error.message}`);
    throw new Error(kind === "blocked" ? "The provider's content filter stopped the answer." : "dsh stopped the turn.");
  }

  // Pi would hold a steering message until the answer ends, and dsh's whole turn is one answer.
  pi.on("input", async ({ text, images = [], streamingBehavior }, current) => {
    if (streamingBehavior !== "steer" || !ours(current)) return;
    if (await kept.server?.steer(sessionId(current), [{ type: "text", text }, ...images])) return { action: "handled" };
  });
  pi.registerCommand("dsh", {
    description: "Run a command of dsh whose name Pi has taken, as in /dsh compact",
    handler: async (line, current) => {
      if (ours(current)) pi.sendUserMessage(`/${line.trim() || "help"}`, { deliverAs: "followUp" });
      else current.ui.notify("Choose the provider dsh first, with /model.", "warning");
    },
  });

  pi.on("session_start", async (event, current) => {
    ctx = current;
    if (event.reason === "startup" && !ours(current)) void stopServer();
  });
  pi.on("session_shutdown", async (event) => {
    ctx = undefined;
    if (event.reason !== "quit" && event.reason !== "reload") return;
    kept.model = undefined;
    await stopServer();
  });
  pi.on("message_end", ({ message }) => {
    if (message.role === "user") unanswered.push(message.timestamp);
    else if (message.role === "assistant") unanswered = [];
  });
  pi.on("context", ({ messages }, current) => {
    if (ours(current)) return { messages: withPrompt(messages, unanswered) as any };
  });

  // dsh keeps and compacts the history. Pi would also send the prompt again after compacting.
  pi.on("session_before_compact", (event, current) => {
    if (!ours(current)) return;
    if (event.reason === "manual") current.ui.notify("dsh compacts its own history when it needs to, or with /dsh compact.", "info");
    return { cancel: true };
  });
  pi.on("session_before_tree", (event, current) => {
    if (!ours(current)) return;
    current.ui.notify("dsh still remembers the branch that you are leaving. /new starts afresh.", "warning");
    if (event.preparation.userWantsSummary) return { summary: { summary: "dsh's session log holds this branch." } };
  });
}

/** A Pi session's id is unique only in its project, and a dsh session's is unique everywhere. */
function sessionId({ sessionManager, cwd }: ExtensionContext): string {
  const project = createHash("sha256").update(sessionManager.getHeader()?.cwd ?? cwd);
  return `pi-${sessionManager.getSessionId()}-${project.digest("hex").slice(0, 8)}`;
}

/** The dsh session and turn that the conversation's last answer came from. After a fork, that is another session. */
function lastPlace(messages: Json[]): [string, number] {
  const answer = messages.findLast((message) => message.provider === "dsh" && message.responseId);
  const [, id = "", turn = 0] = answer?.responseId.match(/^(.*)#(\d+)$/) ?? [];
  return [id, Number(turn)];
}
