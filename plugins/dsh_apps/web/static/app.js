// The frame around the two views: the bar, the theme, warnings and keys.

import "./chat.js";
import "./inspector.js";
import { $, h, show, toast } from "./dom.js";
import { href, on, start, state } from "./link.js";

on("route chat", () => {
  if (state.chat === undefined) return;
  const view = state.chat && state.route.view !== "inspector" ? "chat" : "inspector";
  const arrived = $(view).hidden;
  for (const name of ["chat", "inspector"]) {
    $(name).hidden = name !== view;
    $(`to-${name}`).href = href({ view: name === "chat" ? "" : name });
    $(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  $("to-chat").hidden = !state.chat;
  if (arrived) $(view === "chat" ? "message" : "filter").focus();
});

on("generation draining history route", () => {
  if (!state.generation) return;
  const why = { href: href({ view: "inspector" }), title: "See why in the inspector" };
  const refused = state.history.findLast((report) => !["warning", "fault"].includes(report.kind))?.kind === "refused";
  show(
    $("health"),
    refused && h("a.tag.bad", why, "edit refused"),
    state.draining.length > 0 && h("a.tag.warn", why, `${state.draining.length} draining`),
    h("span.serving", {}, h("i.dot.good"), `generation ${state.generation}`),
  );
});

on("running", () => {
  const asking = state.running.some((run) => run.asking);
  $("activity").hidden = !state.running.length;
  $("activity").className = `dot ${asking ? "warn" : "busy"}`;
  document.title = asking ? "Waiting for you · dsh" : "dsh";
});

on("warnings", ({ warnings }) => {
  const key = `warned ${localStorage.getItem("token")}`; // numbers start again with each run of dsh
  for (const { number, text } of warnings) {
    if (number > Number(sessionStorage.getItem(key))) {
      toast(text);
      sessionStorage.setItem(key, number);
    }
  }
});

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
$("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", (root.dataset.theme = next === system ? "" : next));
};

// A list is one stop for Tab, and the arrow keys move inside it.
const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, Home: -Infinity, End: Infinity };
addEventListener("keydown", (event) => {
  const list = event.target.closest(".list");
  const shortcut = event.altKey && !event.ctrlKey && { Digit1: "to-chat", Digit2: "to-inspector", KeyN: "new" }[event.code];
  if (shortcut) {
    $(shortcut).click();
  } else if (list && event.key in STEPS && !event.altKey) {
    const stops = [...list.querySelectorAll("[data-key]")];
    stops[Math.max(0, Math.min(stops.length - 1, stops.indexOf(event.target) + STEPS[event.key]))].focus();
  } else {
    return;
  }
  event.preventDefault();
});

start();
