// Calls through pi-ai. For each line `API STREAMS PROMPT`, prints CPU seconds and each answer's hash.
import { createHash } from "node:crypto";
import { createInterface } from "node:readline";
import { stream } from "@earendil-works/pi-ai/compat";

async function ask(api, prompt) {
  const model = {
    id: "bench", name: "bench", api, provider: "bench", baseUrl: process.argv[2], reasoning: false, input: ["text"],
    cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }, contextWindow: 262144, maxTokens: 32768,
  };
  const events = stream(model, { messages: [{ role: "user", content: prompt, timestamp: 0 }] }, { apiKey: "bench-key" });
  const seen = [];
  for await (const event of events) if (event.type === "text_delta") seen.push(event.delta);
  const reply = await events.result();
  if (reply.errorMessage) throw new Error(reply.errorMessage);
  return seen.join("") || JSON.stringify(reply.content.find((block) => block.type === "toolCall").arguments);
}

for await (const line of createInterface({ input: process.stdin })) {
  const [api, streams, ...prompt] = line.split(" ");
  const began = process.cpuUsage();
  const answers = await Promise.all(Array.from({ length: +streams }, () => ask(api, prompt.join(" "))));
  const { user, system } = process.cpuUsage(began);
  console.log([(user + system) / 1e6, ...answers.map((text) => createHash("sha256").update(text).digest("hex"))].join(" "));
}
