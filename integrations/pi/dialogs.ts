/** The SDK server's requests, as Pi's dialogs. */

import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";
import { asText } from "./reply.ts";

type Dialog = (ui: ExtensionUIContext, params: Json, signal: AbortSignal) => Promise<Json>;

const OTHER = "Something else";

const approve: Dialog = async (ui, request, signal) => {
  const lines = [
    request.escalation && `Sandbox: ${request.escalation}, for this call only`,
    request.subject || JSON.stringify(request.arguments),
    request.reason && `Reason given: ${request.reason}`,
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
