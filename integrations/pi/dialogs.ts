/** The SDK server's requests, as Pi's dialogs. */

import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";
import { asText, brief } from "./reply.ts";

type Dialog = (ui: ExtensionUIContext, params: Json, signal: AbortSignal) => Promise<Json>;

const OTHER = "Something else";

const approve: Dialog = async (ui, request, signal) => {
  const { escalation, subject, reason } = request;
  const rest = Object.entries(request.arguments).filter(([, value]) => ![escalation, subject, reason].includes(value));
  const lines = [
    escalation && `Sandbox: ${escalation}, for this call only`,
    subject,
    ...rest.map(([name, value]) => `${name}: ${brief(JSON.stringify(value))}`),
    reason && `Reason given: ${reason}`,
  ];
  const yes = await ui.confirm(`Allow dsh to use ${request.tool}?`, asText(lines.filter(Boolean).join("\n")), { signal });
  return { answer: yes ? "once" : "deny" };
};

const ask: Dialog = async (ui, { questions }, signal) => {
  const answers = [];
  for (const { question, options, multiSelect } of questions) {
    const [title, labels] = [asText(question), options.map(asText)];
    const pick = labels.length && !multiSelect;
    let answer = pick ? await ui.select(title, [...labels, OTHER], { signal }) : OTHER;
    if (answer === OTHER) {
      const hint = multiSelect && labels.length ? `\nAny of: ${labels.join(", ")}` : "";
      answer = await ui.input(title + hint, undefined, { signal });
    }
    if (answer === undefined) return {};
    answers.push(answer);
  }
  return { answers };
};

export const DIALOGS = new Map([
  ["approval/request", approve],
  ["question/request", ask],
]);
