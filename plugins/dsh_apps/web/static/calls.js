// The card of a tool call, with its live output and the steps of any subagent that it starts.

import { fileDiff } from "./diff.js";
import { count, h, show } from "./dom.js";
import { plain, spelt } from "./format.js";
import { href } from "./link.js";

const LIVE_LINES = 10;

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

export function fields(values) {
  const field = ([name, text]) => [h("dt", {}, spelt(name)), h("dd", {}, spelt(text))];
  const entries = Object.entries(values);
  return entries.length > 0 && h("dl.fields", {}, entries.map(field));
}

export function images(urls = []) {
  const zoom = ({ currentTarget: button }) => (button.ariaPressed = String(button.ariaPressed !== "true"));
  const picture = (src) => h("button", { "aria-pressed": "false", title: "Zoom", onclick: zoom }, h("img", { src, alt: "An image" }));
  return urls.length > 0 && h("div.images", {}, urls.map(picture));
}

/** The last lines that a running command has printed. A progress bar shows only its latest state. */
export function liveOutput(text) {
  const lines = plain(text).trimEnd().split(/\r?\n/).slice(-LIVE_LINES);
  return h("pre.live", {}, lines.map((line) => line.split("\r").at(-1)).join("\n"));
}

function todos(list) {
  return h("ul.todos", {}, list.map((todo) => h("li", { "data-status": String(todo?.status) }, String(todo?.content))));
}

export class Call {
  constructor({ name, subject, arguments: values }) {
    const list = parse(values.todos);
    const isTodos = Array.isArray(list);
    this.dot = h("i.dot");
    this.status = h("span.status");
    this.body = h("div.body", { tabindex: 0 }, isTodos ? todos(list) : fields(values));
    this.below = h("div.below");
    const summary = h("summary", {}, this.dot, h("b", {}, name), h("code", {}, spelt(subject)), this.status);
    this.details = h("details", { open: isTodos }, summary, this.body);
    this.element = h("div.call", {}, this.details, this.below);
  }

  started() {
    this.dot.className = "dot busy";
  }

  printed(text) {
    show(this.below, text.trim() && liveOutput(text));
  }

  child({ session }) {
    this.body.append(h("p", {}, h("a", { href: href({ session }) }, "Open the subagent's session")));
  }

  addStep(call) {
    this.steps ??= this.element.appendChild(h("details.steps", { open: true }, h("summary")));
    this.steps.append(call.element);
    this.steps.firstChild.textContent = count(this.steps.children.length - 1, "step");
  }

  result({ text, status, failed, rendered, diff, images: urls }) {
    this.dot.className = `dot ${failed ? "bad" : status === "done" ? "good" : "warn"}`;
    if (this.steps) this.steps.open = false;
    if (status !== "done") show(this.status, h(failed ? "span.removed" : "span", {}, status.replace("-", " ")));
    show(this.below, rendered && text && h("pre.live", {}, text), images(urls));
    if (diff) {
      const { totals, body, short } = fileDiff(diff);
      show(this.status, totals);
      show(this.body, body);
      this.details.open = short;
    } else if (text && !rendered) {
      this.body.append(h("pre", {}, plain(text)));
    }
  }
}
