// Tool calls, diffs, approvals and questions.

import { h, markdown, show } from "./dom.js";
import { ask, href } from "./link.js";

const SAME = "This session will not ask again for this tool with the same command, path or address";

function parse(text) {
  try {
    return { ...JSON.parse(text) };
  } catch {
    return { arguments: text };
  }
}

/** Text with its invisible and direction-changing characters spelt out, so that it reads as it runs. */
const spelt = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function fields(values) {
  const text = (value) => spelt(typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const entries = Object.entries(values);
  return entries.length > 0 && h("dl.fields", {}, entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, text(value))]));
}

export function diff(lines) {
  let old, now;
  const row = (line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
    const kind = { "+": "added", "-": "removed", " ": "same" }[line[0]] ?? "hunk";
    const numbers = [["same", "removed"].includes(kind) && old++, ["same", "added"].includes(kind) && now++];
    return h(`div.${kind}`, { "data-line": numbers[1] || numbers[0] || "" }, line);
  };
  return h("div.diff", {}, lines.map(row));
}

export class Call {
  constructor({ name, subject, depth, arguments: text }) {
    const values = parse(text);
    const todos = Array.isArray(values.todos) && values.todos.map((todo) => h("li", { "data-status": String(todo?.status) }, String(todo?.content)));
    this.status = h("span.status");
    this.body = h("div.body", {}, todos ? h("ul.todos", {}, todos) : fields(values));
    const summary = h("summary", {}, h("i.dot"), h("b", {}, name), h("code", {}, subject), this.status);
    this.element = h("details.call", { open: Boolean(todos), "data-nested": depth > 0 }, summary, this.body);
  }

  started() {
    this.element.querySelector(".dot").className = "dot busy";
  }

  child({ session }) {
    this.body.append(h("p", {}, h("a", { href: href({ session }) }, "Open the subagent's session")));
  }

  result({ text, status, failed, diff: patch }) {
    this.element.querySelector(".dot").className = `dot ${failed ? "bad" : status === "done" ? "good" : "warn"}`;
    if (status !== "done") show(this.status, h(failed ? "span.removed" : "span", {}, status.replace("-", " ")));
    if (!patch) return this.body.append(h("pre", {}, text));
    const lines = patch.replace(/^--- .*\n\+\+\+ .*\n/, "").replace(/\n$/, "").split("\n");
    const total = (sign) => lines.filter((line) => line[0] === sign).length;
    show(this.status, h("span.added", {}, `+${total("+")}`), h("span.removed", {}, `−${total("-")}`));
    show(this.body, diff(lines));
    this.element.open = true;
  }
}

export function asking({ id, approval, questions, choice }) {
  const answer = (value, reason = "") => ask("answer", { ask: id, answer: value, reason });
  if (choice) return choosing(choice, answer);
  return approval ? approving(approval, answer) : questioning(questions, answer);
}

function approving({ tool, subject, reason, escalation, plan, cwd, prefix, folder, arguments: values }, answer) {
  const marked = (sign, text) => spelt(text).replace(/\n$/, "").split("\n").map((line) => sign + line);
  const { old_string: old, new_string: now, ...others } = values;
  const edit = typeof old === "string" && typeof now === "string";
  const rest = Object.entries(edit ? others : values).filter(([, value]) => ![subject, reason, escalation].includes(value));
  const why = h("input", { type: "text", "aria-label": "Reason for denying", placeholder: "If you deny it, why?" });
  const button = (label, value, style = "") => h(`button.${style}`, { onclick: () => answer(value, why.value), title: value === "session" && SAME }, label);
  return h(
    "section.ask",
    { "aria-label": "Approval" },
    h("h3", {}, plan ? reason : `Allow ${tool}?`, escalation && h("span.tag.warn", {}, `asks for ${escalation}`)),
    h(
      "div.body",
      {},
      plan
        ? h("div.prose", {}, markdown(plan))
        : [
            reason && h("p", {}, spelt(reason)),
            subject && h("pre", {}, spelt(subject)),
            edit && diff([...marked("-", old), ...marked("+", now)]),
            fields({ ...(cwd && { folder: cwd }), ...Object.fromEntries(rest) }),
          ],
    ),
    h(
      "div.controls",
      {},
      h("span.faint", {}, h("kbd", {}, "Shift Tab"), " to answer"),
      why,
      button("Deny", "deny"),
      prefix && button(`Allow “${spelt(prefix)} …” for session`, "prefix"),
      folder && button(`Allow ${spelt(folder)} for session`, "folder"),
      !plan && button("Allow for session", "session"),
      button(plan ? "Approve" : "Allow once", "once", "primary"),
    ),
  );
}

function choosing({ title, options }, answer) {
  const option = (label, index) => h("button.quiet", { onclick: () => answer(index) }, label);
  return h(
    "section.ask",
    { "aria-label": "Menu" },
    h("h3", {}, title),
    h("div.body.list", {}, options.map(option)),
    h("div.controls", {}, h("button", { onclick: () => answer(null) }, "Cancel")),
  );
}

function questioning(questions, answer) {
  const field = ({ question, options, multi_select: several }, name) =>
    h(
      "fieldset",
      {},
      h("legend", {}, question),
      options.map((value) => h("label", {}, h("input", { type: several ? "checkbox" : "radio", name, value }), value)),
      h("input", { type: "text", name, "aria-label": "Your own answer", placeholder: "Your own answer" }),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    const data = new FormData(event.target);
    answer(questions.map((_, name) => data.getAll(name).filter(Boolean).join(", ")));
  };
  return h("form.ask", { "aria-label": "Question", onsubmit }, h("div.body", {}, questions.map(field)), h("div.controls", {}, h("button.primary", {}, "Answer")));
}
