// The pane beside the conversation. The server says which panels there are, and what is in the open one.

import { $, h, show } from "./dom.js";
import { ITEMS } from "./items.js";
import { ask, on, state } from "./link.js";

let open = "";
let drawn = []; // the JSON and the element of each part, so that one that has not changed stays as the user left it

export function openPanel(name) {
  if (name !== open) draw(state.panel?.name === name ? state.panel.parts : []);
  open = name;
  if (state.connected) ask("panel", { name });
  showTabs();
}

function showTabs() {
  const panels = state.panels ?? {};
  const tab = ([name, title]) => {
    const onclick = () => openPanel(name === open ? "" : name);
    return h("button.quiet", { "data-key": name, "aria-pressed": String(name === open), onclick }, title);
  };
  show($("tabs"), Object.entries(panels).map(tab));
  $("panel").hidden = !Object.hasOwn(panels, open);
  $("panel-title").textContent = panels[open] ?? "";
}

function draw(parts) {
  drawn = parts.map((part, index) => {
    const json = JSON.stringify(part);
    return drawn[index]?.json === json ? drawn[index] : { json, element: ITEMS[part.kind](part) };
  });
  const box = $("panel-parts");
  drawn.forEach(({ element }, index) => {
    if (!box.children[index]) box.append(element);
    else if (box.children[index] !== element) box.children[index].replaceWith(element);
  });
  [...box.children].slice(drawn.length).forEach((element) => element.remove());
}

function close() {
  const name = open;
  openPanel("");
  $("tabs").querySelector(`[data-key="${CSS.escape(name)}"]`)?.focus();
}

on("panels", showTabs);
on("panel", ({ panel }) => panel.name === open && draw(panel.parts));
on("chat", ({ chat }) => chat && open && openPanel(open));
on("sent", () => matchMedia("(max-width: 1100px)").matches && open && openPanel("")); // it covers the conversation

$("panel-refresh").onclick = () => openPanel(open);
$("panel-close").onclick = close;
$("panel").onkeydown = $("tabs").onkeydown = (event) => {
  if (event.key !== "Escape" || !open) return;
  event.preventDefault(); // the turn goes on
  close();
};
