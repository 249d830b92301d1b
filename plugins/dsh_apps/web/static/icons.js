// Icons, and the buttons that have nothing else on them.

import { h, svg, toast } from "./dom.js";

const PATHS = {
  again: "M13 8a5 5 0 1 1-1.6-3.7M12 1.8v3H9",
  bin: "M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9",
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8H3",
  cross: "M4 4l8 8M12 4l-8 8",
  down: "M8 3v10M4 9l4 4 4-4",
  image: "M2.5 3h11v10h-11zM2.5 11l3.5-3.5 3 3 1.5-1.5 3 3M10.5 6h.01",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  pencil: "M3 13l.6-3 7.2-7.2 2.4 2.4L6 12.4zM9.3 4.3l2.4 2.4",
  plus: "M8 3v10M3 8h10",
  theme: "M8 2.5a5.5 5.5 0 0 0 0 11 5.5 5.5 0 0 0 0-11v11M9.5 3v10M11 3.6v8.8M12.3 5v6",
  tick: "M3 8.5l3.5 3.5L13 4.5",
  undo: "M5.5 3l-3 3 3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
};
const TICK_MS = 1500;

export const icon = (name) => svg("svg.glyph", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));

export function iconButton(name, label, onclick, attributes = {}) {
  return h("button.icon", { type: "button", "aria-label": label, title: label, onclick, ...attributes }, icon(name));
}

/** `text()` gives what to copy. */
export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    try {
      await navigator.clipboard.writeText(text());
    } catch {
      return toast("The browser does not let this page copy. Select the text instead.");
    }
    button.replaceChildren(icon("tick"));
    setTimeout(() => button.replaceChildren(icon("copy")), TICK_MS);
  });
  button.classList.add("copy");
  return button;
}

for (const element of document.querySelectorAll("[data-icon]")) {
  element.prepend(icon(element.dataset.icon));
  element.title ||= element.ariaLabel;
}
