/** The SDK server's requests, as Pi's dialogs. */

import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";
import { asText, brief } from "./reply.ts";

const OTHER = "Something else";

/** What is remembered from one dialog to the next. */
export interface Asking {
  ui: ExtensionUIContext;
  signal: AbortSignal;
  alwaysMenu: boolean;
  /** The calls that the user has allowed once. */
  allowed: Set<string>;
}

type Dialog = (params: Json, asking: Asking) => Promise<Json>;

/** A yes or no is the quickest to give. A call that comes again gets the menu, which can allow it for the session. */
const approve: Dialog = async (request, { ui, signal, alwaysMenu, allowed }) => {
  const { escalation, subject, reason, prefix, folder } = request;
  const rest = Object.entries(request.arguments).filter(([, value]) => ![escalation, subject, reason].includes(value));
  const lines = [
    escalation && `Sandbox: ${escalation}, for this call only`,
    subject,
    ...rest.map(([name, value]) => `${name}: ${brief(JSON.stringify(value))}`),
    reason && `Reason given: ${reason}`,
  ];
  const [title, detail] = [`Allow dsh to use ${request.tool}?`, asText(lines.filter(Boolean).join("\n"))];
  const call = JSON.stringify([request.sessionId, request.tool, subject]);
  if (!alwaysMenu && !allowed.has(call)) {
    const yes = await ui.confirm(title, detail, { signal });
    if (yes) allowed.add(call);
    return { answer: yes ? "once" : "deny" };
  }

  const answers = new Map([
    ["Allow once", "once"],
    ["Allow this same call for the session", "session"],
  ]);
  if (prefix) answers.set(asText(`Allow commands that start with "${prefix}" for the session`), "prefix");
  if (folder) answers.set(asText(`Allow the folder ${folder} for the session`), "folder");
  answers.set("Deny", "deny").set("Deny, and say why", "explain");
  const answer = answers.get((await ui.select(`${title}\n${detail}`, [...answers.keys()], { signal })) ?? "Deny");
  if (answer !== "explain") return { answer };
  return { answer: "deny", reason: await ui.input("Why? The model is told.", undefined, { signal }) };
};

const ask: Dialog = async ({ questions }, { ui, signal }) => {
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
