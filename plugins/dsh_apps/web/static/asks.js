// Approvals, questions and menus, one at a time.

import { fields } from "./calls.js";
import { diffLines } from "./diff.js";
import { $, h } from "./dom.js";
import { spelt } from "./format.js";
import { ask, on, state } from "./link.js";
import { markdown } from "./markdown.js";

const SAME = "This session will not ask again for this tool with the same command, path or address";
const ARMING_MS = 500;
const box = $("asks");

on("asks", ({ asks: [first] }) => {
  if ((first?.id ?? "") === box.dataset.id) return;
  box.dataset.id = first?.id ?? "";
  const hadFocus = box.contains(document.activeElement);
  box.replaceChildren(...(first ? [card(first)] : []));
  if (hadFocus) $("message").focus(); // never onto a button: a key meant for something else must not approve a call
});

// A menu opens while the focus is in the message box, so its keys work from there too.
addEventListener("keydown", (event) => {
  const menu = box.querySelector(".menu");
  if (!menu?.checkVisibility() || $("dialog").open || event.defaultPrevented || event.isComposing) return;
  const inEmptyBox = event.target === $("message") && !event.target.value;
  if (event.key === "Escape") menu.querySelector(".cancel").click();
  else if (event.key === "ArrowDown" && inEmptyBox) menu.querySelector(".list button")?.focus();
  else return;
  event.preventDefault(); // the turn goes on
});

/** A click that was meant for what lay here a moment ago, or the second of a double click, must not answer this card. */
function card({ id, approval, questions, choice }) {
  let answering = false;
  const answer = async (value, reason = "") => {
    if (answering) return;
    answering = true;
    if ((await ask("answer", { ask: id, answer: value, reason })).error) answering = false;
  };
  let element;
  if (approval) element = approving(approval, answer);
  else if (choice) element = choosing(choice, answer);
  else element = questioning(questions, answer);
  element.classList.add("arming");
  setTimeout(() => element.classList.remove("arming"), ARMING_MS);
  const ignoreRepeat = (event) => event.detail > 1 && event.target.closest("button") && event.stopPropagation();
  element.addEventListener("click", ignoreRepeat, true);
  return element;
}

/** A body that scrolls, and a notice that shows for as long as its end is out of sight. */
function scrolling(...children) {
  const body = h("div.body", { tabindex: 0 }, children);
  const notice = h("p.unseen", { hidden: true }, "There is more below. Scroll to read it all.");
  body.onscroll = () => (notice.hidden = body.scrollHeight - body.scrollTop - body.clientHeight < 2);
  new ResizeObserver(body.onscroll).observe(body);
  return h("div.scrolling", {}, body, notice);
}

function callToApprove({ subject, reason, escalation, cwd, opens, arguments: values }) {
  const marked = (sign, text) => text.replace(/\n$/, "").split("\n").map((line) => sign + line);
  const { old_string: old, new_string: now, ...others } = values;
  const isEdit = typeof old === "string" && typeof now === "string";
  const shownAbove = ([name, value]) => (subject && value === subject) || value === escalation || (name === "justification" && value === reason);
  const rest = Object.entries(isEdit ? others : values).filter((entry) => !shownAbove(entry));
  return [
    reason && h("p", {}, spelt(reason)),
    subject && h("pre", {}, spelt(subject)),
    isEdit && diffLines([...marked("-", old), ...marked("+", now)]),
    fields({ ...Object.fromEntries(rest), ...(cwd && { "runs in": cwd }), ...(opens && { "writes in": opens }) }),
  ];
}

function approving(request, answer) {
  const { tool, reason, escalation, plan, prefix, folder, session_id: session } = request;
  const why = h("input", { type: "text", "aria-label": "Reason for denying", placeholder: "If you deny it, why?" });
  why.onkeydown = (event) => event.key === "Enter" && !event.isComposing && why.value && answer("deny", why.value);
  const button = (label, value, style = "") => {
    return h(`button.${style}`, { onclick: () => answer(value, why.value), title: value === "session" && SAME }, label);
  };
  return h(
    "section.ask",
    { "aria-label": "Approval" },
    h(
      "h3",
      {},
      plan ? reason : `Allow ${tool}?`,
      session !== state.session[0] && h("span.tag", {}, "for a subagent"),
      escalation && h("span.tag.warn", {}, `asks for ${escalation}`),
      h("span.hint", {}, h("kbd", {}, "Shift Tab"), " to answer"),
    ),
    scrolling(plan ? h("div.prose", {}, markdown(plan)) : callToApprove(request)),
    h(
      "div.controls",
      {},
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
  const option = (label, index) => {
    const attributes = { "data-key": index, tabindex: index === 0 ? 0 : -1, title: label, onclick: () => answer(index) };
    return h("button.quiet", attributes, label);
  };
  return h(
    "section.ask.menu",
    { "aria-label": "Menu" },
    h("h3", {}, title, h("span.hint", {}, h("kbd", {}, "Down"), " to choose"), h("button.cancel", { onclick: () => answer(null) }, "Cancel")),
    h("div.body.list", {}, options.map(option)),
  );
}

/** Where only one answer is wanted, typing one clears the option that was picked, and the other way round. */
function question({ question: text, options, multi_select: several }, name) {
  const own = h("input", { type: "text", name, "aria-label": "Your own answer", placeholder: "Your own answer" });
  const inputs = options.map((value) => h("input", { type: several ? "checkbox" : "radio", name, value }));
  if (!several) {
    own.oninput = () => inputs.forEach((input) => (input.checked = false));
    for (const input of inputs) input.onchange = () => (own.value = "");
  }
  return h("fieldset", {}, h("legend", {}, text), inputs.map((input) => h("label", {}, input, input.value)), own);
}

function questioning(questions, answer) {
  const fieldsets = questions.map(question);
  const answers = () => {
    const data = new FormData(form);
    return questions.map((_, name) => data.getAll(name).filter((value) => value.trim()).join(", "));
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const open = fieldsets[answers().indexOf("")];
    if (open) open.querySelector("input").focus();
    else answer(answers());
  };
  const skip = h("button", { type: "button", onclick: () => answer(answers()) }, questions.length > 1 ? "Skip the rest" : "Skip");
  const controls = h("div.controls", {}, skip, h("button.primary", {}, "Answer"));
  const form = h("form.ask", { "aria-label": "Question", onsubmit }, scrolling(fieldsets), controls);
  return form;
}
