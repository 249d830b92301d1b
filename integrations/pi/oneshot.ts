/** Oneshot mode: a `dsh --profile headless` process for each turn. */

import { Child, type Json } from "./child.ts";
import type { Turn } from "./reply.ts";
import type { Settings } from "./settings.ts";

export async function oneshot(settings: Settings, turn: Turn): Promise<void> {
  if (turn.content.some((block) => block.type !== "text")) throw new Error("Images need pool mode.");
  const sandbox = settings.sandbox ? ["--sandbox", settings.sandbox] : [];
  const tools = ["--tools", turn.tools?.join() ?? "*"];
  const args = ["--profile", "headless", "--json", "--session-id", turn.sessionId, ...sandbox, ...tools, "-"];
  let ended = false;
  const child = new Child(settings.dshBin, args, turn.cwd, (event) => {
    ended ||= event.type === "final";
    show(turn, event);
  });
  const cancel = () => child.stop();
  turn.signal.addEventListener("abort", cancel);
  let late = false;
  const timer = setTimeout(() => ((late = true), cancel()), settings.timeoutMs);
  // As input, the task can be of any length, is never read as an option, and stays out of the process list.
  child.input.end(turn.content.map((block) => block.text).join("\n\n"));
  const how = await child.ended;
  turn.signal.removeEventListener("abort", cancel);
  clearTimeout(timer);
  const completed = turn.reply.reason?.kind === "completed";
  if (late && !completed) throw new Error(`The turn was stopped after ${settings.timeoutMs} ms (timeoutMs).`);
  if (!turn.reply.reason && !ended) throw new Error(how);
  if (completed && child.noise.trim()) turn.warn(child.noise.trim());
}

function show({ reply, sessionId }: Turn, event: Json): void {
  switch (event.phase ?? event.type) {
    case "text_delta":
      return reply.write("text", event.text);
    case "thinking_delta":
      return reply.write("thinking", event.text);
    case "tool_call":
      return reply.toolCall(event.tool, JSON.stringify(event.input));
    case "tool_result":
      return reply.toolResult(event.result);
    case "notice":
      return event.kind === "warning" ? undefined : reply.notice(event.kind, event.text); // warnings are in the noise
    case "turn_start":
      return reply.turnStart(sessionId, event.turn);
    case "step_end":
      return reply.stepEnd(event.usage);
    case "turn_end":
      return reply.turnEnd(event.reason, event.usage);
  }
}
