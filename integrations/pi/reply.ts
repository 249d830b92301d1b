/** A dsh turn, and the one assistant message that Pi expects. */

import { type Api, type AssistantMessage, createAssistantMessageEventStream, type Model } from "@earendil-works/pi-ai";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";

/** Pi sends a prompt again if its error reads like a passing fault or an overflow, so the cause is not put here. */
const FAILED = "dsh did not finish the turn.";
const SHOWN = 2000;

const hex = (character: string) => character.charCodeAt(0).toString(16).padStart(2, "0");

/** `text` with controls and direction overrides spelled out, so that it cannot redraw a terminal or reorder a line. */
export const asText = (text: string) =>
  text
    .replaceAll("\r\n", "\n")
    .replace(/[\0-\x08\x0b-\x1f\x7f-\x9f]/g, (control) => `\\x${hex(control)}`)
    .replace(/[\u202a-\u202e\u2066-\u2069]/g, (override) => `\\u${hex(override)}`);

export const brief = (text: string) =>
  text.length > SHOWN ? `${text.slice(0, SHOWN).toWellFormed()}… (${text.length - SHOWN} more characters)` : text;

/** dsh's advice names its own flag, which a user of Pi cannot pass. */
export const forPi = (text: string) => text.replace(/--sandbox (\S+), or DSH_PERMISSION_MODE=\1/g, "PI_DSH_SANDBOX=$1");

/** What either mode is given to run. */
export interface Turn {
  /** dsh's, not Pi's. */
  sessionId: string;
  cwd: string;
  /** Text and image blocks, which Pi and the SDK server write alike. */
  content: Json[];
  /** The names of the only tools that the agent gets, or null for all. */
  tools: string[] | null;
  /** Whether Pi shows earlier answers in this conversation. */
  continues: boolean;
  reply: Reply;
  /** Set by the user. */
  signal: AbortSignal;
  /** Missing where Pi has no dialogs. */
  ui?: ExtensionUIContext;
  warn(message: string): void;
}

export class Reply {
  readonly stream = createAssistantMessageEventStream();
  /** The `reason` of dsh's `turn/end`. */
  reason?: Json;
  /** Why a command failed. */
  failure?: string;
  private readonly message: AssistantMessage;
  /** The first block of the request that is streaming. */
  private stepStart = 0;
  private open?: { kind: "text" | "thinking"; block: Json; contentIndex: number };

  constructor(model: Model<Api>) {
    const zero = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
    this.message = {
      role: "assistant",
      content: [],
      api: model.api,
      provider: model.provider,
      model: model.id,
      timestamp: Date.now(),
      stopReason: "pending",
      usage: { ...zero, totalTokens: 0, cost: { ...zero, total: 0 } },
    };
    this.push({ type: "start" });
  }

  get started(): boolean {
    return Boolean(this.message.responseId);
  }

  write(kind: "text" | "thinking", delta: string): void {
    if (this.open?.kind !== kind) {
      this.close();
      const block: any = { type: kind, [kind]: "" };
      this.open = { kind, block, contentIndex: this.message.content.push(block) - 1 };
      this.push({ type: `${kind}_start`, contentIndex: this.open.contentIndex });
    }
    this.open.block[kind] += delta;
    this.push({ type: `${kind}_delta`, contentIndex: this.open.contentIndex, delta });
  }

  /** A block of its own. Tool activity is shown this way, since Pi would try to run a real tool call. */
  note(label: string, text: string, kind: "text" | "thinking" = "thinking"): void {
    this.close();
    this.write(kind, `[${label}] ${asText(text)}`);
    this.close();
  }

  toolCall(name: string, input: string): void {
    this.note("tool", `${name} ${brief(input)}`);
  }

  toolResult(text: string): void {
    this.note("tool result", brief(forPi(text)));
  }

  /** What a command shows is the answer. dsh's other words are an aside. */
  notice(kind: string, text: string): void {
    if (kind === "error") this.failure = text;
    else if (kind === "output") this.note("dsh", text, "text");
    else if (kind === "abandoned") this.abandon(text);
    else this.note("dsh", text);
  }

  /** Marks this answer with its place in dsh's log, so that a clone of the conversation can start from there. */
  turnStart(sessionId: string, turn: number): void {
    this.message.responseId = `${sessionId}#${turn}`;
  }

  stepEnd(usage: Json = {}): void {
    this.close();
    this.stepStart = this.message.content.length;
    // Pi reads this as the size of the context, which a sum over the steps would overstate.
    const prompt = (usage.inputTokens ?? 0) + (usage.cacheReadTokens ?? 0) + (usage.cacheWriteTokens ?? 0);
    if (prompt) this.message.usage.totalTokens = prompt;
  }

  turnEnd(reason: Json, usage: Json = {}): void {
    this.reason = reason;
    Object.assign(this.message.usage, {
      input: usage.inputTokens ?? 0,
      output: usage.outputTokens ?? 0,
      cacheRead: usage.cacheReadTokens ?? 0,
      cacheWrite: usage.cacheWriteTokens ?? 0,
    });
    this.message.usage.cost.total = usage.cost ?? 0;
  }

  end(reason: "stop" | "length" | "aborted" | "error"): void {
    this.close();
    const message = this.message;
    message.stopReason = reason;
    if (reason === "stop" || reason === "length") {
      this.stream.push({ type: "done", reason, message });
    } else {
      message.errorMessage = reason === "error" ? FAILED : "The turn was aborted.";
      this.stream.push({ type: "error", reason, error: message });
    }
    this.stream.end();
  }

  /** Text that is no part of the answer becomes thinking, so that Pi prints the answer once. */
  private abandon(why: string): void {
    this.close();
    const { content } = this.message;
    content.forEach((block, index) => {
      if (index >= this.stepStart && block.type === "text") content[index] = { type: "thinking", thinking: block.text };
    });
    this.note("dsh", why);
  }

  private close(): void {
    if (!this.open) return;
    const { kind, block, contentIndex } = this.open;
    this.open = undefined;
    this.push({ type: `${kind}_end`, contentIndex, content: block[kind] });
  }

  private push(event: Json): void {
    this.stream.push({ ...event, partial: this.message } as any);
  }
}
