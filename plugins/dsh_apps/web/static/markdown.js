// Builds elements from the server's flat list: a string is text, `[tag, detail]` opens an element, and `0` closes it.

import { h } from "./dom.js";
import { copyButton } from "./icons.js";

const PLAIN = new Set("p ul li blockquote hr br em strong s code thead tbody tr th td".split(" "));
const DEEPEST = 100;

export function markdown(pieces) {
  const open = [h("div")];
  for (const piece of pieces) {
    if (piece === 0) open.pop();
    else if (typeof piece === "string") open.at(-1).append(piece);
    else open.push(open.length > DEEPEST ? open.at(-1) : add(open.at(-1), ...piece));
  }
  return [...open[0].childNodes];
}

/** Gives the element that the children go in. */
function add(parent, tag, detail) {
  if (tag !== "pre") return parent.appendChild(element(tag, detail));
  const code = h("pre", { tabindex: 0 });
  const copy = copyButton("Copy the code", () => code.textContent.replace(/\n$/, ""));
  parent.append(h("div.code", { "data-language": detail }, code, copy));
  return code;
}

function element(tag, detail) {
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(detail)) {
    return h("a", { href: detail, title: detail, target: "_blank", rel: "noopener noreferrer" });
  }
  if (tag === "task") {
    const done = detail === "done";
    return h("li.task", {}, h("input", { type: "checkbox", disabled: true, checked: done, "aria-label": done ? "Done" : "To do" }));
  }
  if (/^h[1-6]$/.test(tag)) return h("h3", { "data-size": tag[1] }); // always just below the session's title
  if (tag === "colour") return h("span", { "data-colour": detail });
  if (tag === "table") return h("table", { tabindex: 0 });
  if (tag === "ol") return h("ol", { start: detail });
  if (PLAIN.has(tag)) return h(tag, { "data-align": detail.split(":")[1] });
  return h("span", { title: detail });
}
