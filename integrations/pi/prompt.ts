/** Which part of Pi's conversation is news to dsh. */

import { convertToLlm } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";

/**
 * `messages`, with the news joined into one marked message at the end: what the user has written since the last
 * answer, then the output of their `!commands`. `unanswered` holds the times at which they wrote.
 *
 * This has to happen before Pi hands the messages to a provider. By then commands and extensions' asides have the role
 * `user` too, and their times do not tell them apart, since several can fall in one millisecond.
 */
export function withPrompt(messages: Json[], unanswered: number[]): Json[] {
  const recent = messages.slice(messages.findLastIndex((message) => message.role === "assistant") + 1);
  const ofRole = (role: string) => recent.filter((message) => message.role === role);
  const written = ofRole("user")
    .filter((message) => unanswered.includes(message.timestamp))
    .slice(0, unanswered.length);
  const request = written.length ? written : ofRole("custom"); // an extension can start a turn too
  if (!request.length) return messages;

  const news = [...request, ...ofRole("bashExecution")];
  const content = convertToLlm(news as any).flatMap(blocks);
  const prompt = { role: "user", content, timestamp: request[0].timestamp, forDsh: true };
  return [...messages.filter((message) => !news.includes(message)), prompt];
}

/** The content to send, as Pi's settings and other extensions have left it. */
export function promptIn(messages: Json[]): Json[] {
  const prompt = messages.findLast((message) => message.forDsh) ?? messages.findLast((message) => message.role === "user");
  return prompt ? blocks(prompt) : [];
}

function blocks({ content }: Json): Json[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}
