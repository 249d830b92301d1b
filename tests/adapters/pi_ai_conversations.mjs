// Holds one tool conversation for each case on standard input, with the real pi-ai, against a loopback server.
// Usage: node pi_ai_conversations.mjs PI_AI_FOLDER
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const realFetch = globalThis.fetch;
globalThis.fetch = (target, options) => {
  const { hostname } = new URL(target.url ?? target);
  if (hostname !== "127.0.0.1") throw new Error(`only loopback may be reached, not ${hostname}`);
  return realFetch(target, options);
};

const all = await import(pathToFileURL(`${process.argv[2]}/dist/providers/all.js`));
const { cases, system, prompt, tool, result, key, session } = JSON.parse(readFileSync(0, "utf8"));
const models = all.builtinModels();

for (const { provider, id, effort, steps, root } of cases) {
  const listed = all.getBuiltinModel(provider, id);
  const address = listed.baseUrl.replace("https://", "").replace(/[{}]/g, "");
  const model = { ...listed, baseUrl: `${root}/${address}` };
  const options = { apiKey: key, sessionId: session, maxRetries: 0, reasoning: effort === "off" ? undefined : effort };
  const messages = [{ role: "user", content: prompt, timestamp: 0 }];
  for (let step = 0; step < steps; step++) {
    const answer = await models.completeSimple(model, { systemPrompt: system, messages, tools: [tool] }, options);
    if (answer.errorMessage) throw new Error(`${provider}/${id}, step ${step}: ${answer.errorMessage}`);
    messages.push(answer);
    for (const call of answer.content.filter((block) => block.type === "toolCall")) {
      const content = [{ type: "text", text: result }];
      messages.push({ role: "toolResult", toolCallId: call.id, toolName: call.name, content, isError: false, timestamp: 0 });
    }
  }
}
process.exit(0);
