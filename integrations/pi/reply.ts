/** A dsh turn, and the one assistant message that Pi expects. */

import { type Api, type AssistantMessage, createAssistantMessageEventStream, type Model } from "@earendil-works/pi-ai";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";

/** Pi sends a prompt again if its error reads like a passing fault or an overflow, so the cause is not put here. */
const FAILED = "dsh did not finish the turn.";
const SHOWN = 2000;

/** `text` with control characters spelled out, so that it cannot redraw a terminal. */
export const asText = (text: string) =>
  text
    .replaceAll("\r\n", "\n")
    .replace(/[\0-\x08\x0b-\x1f\x7f-\x9f]/g, (code) => `\\x${code.charCodeAt(0).toString(16).padStart(2, "0")}`);

export const brief = (text: string) =>
  text.length > SHOWN ? `${text.slice(0, SHOWN).toWellFormed()}… (${text.length - SHOWN} more characters)` : text;

/** What either mode is given to run. */
export interface Turn {
  /** dsh's, not Pi's. */
  sessionId: string;
  cwd: string;
  /** Text and image blocks, which Pi and the SDK server write alike. */
  content: Json[];
  /** Whether Pi shows earlier answers in this conversation. */
  continues: boolean;
  reply: Reply;
  /** Set by the user, or by the time limit. */
  signal: AbortSignal;
  /** Missing where Pi has no dialogs. */
  ui?: ExtensionUIContext;
  warn(message: string): void;
}

export class Reply {
  readonly stream = createAssistantMessageEventStream();
  /** The `reason` of dsh's `turn/end`. */
  reason?: Json;
  private readonly message: AssistantMessage;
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
    this.note("tool result", brief(text));
  }

  stepEnd(usage: Json = {}): void {
    this.close();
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
