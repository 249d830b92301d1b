// The frame around the two views: the bar, the theme, warnings and keys.

import "./chat.js";
import "./inspector.js";
import { $, h, show, toast } from "./dom.js";
import { href, on, start, state } from "./link.js";

const TROUBLES = {
  lost: "Not connected to dsh, so this page may be out of date. If dsh has ended, start it and open the address that it prints.",
  outdated: "dsh has restarted, so this page is out of date. Open the address that it printed, which has its new token.",
  refused: "dsh refused this page. Open the address that it printed, which has the token. If you did, close some other dsh pages.",
};
const trouble = () => TROUBLES[state.link] ?? state.off;
const currentView = () => (state.chat && state.route.view !== "inspector" ? "chat" : "inspector");

on("route chat", () => {
  if (state.chat === undefined) return;
  const view = currentView();
  const arrived = $(view).hidden;
  for (const name of ["chat", "inspector"]) {
    $(name).hidden = name !== view;
    $(`to-${name}`).href = href({ view: name === "chat" ? "" : name });
    $(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  const chatHasGone = !state.chat && !$("to-chat").hidden;
  if (chatHasGone) toast("The chat is off, since its row is not running. It returns when the row is enabled.");
  $("to-chat").hidden = !state.chat;
  if (arrived) $(view === "chat" ? "message" : "filter").focus();
});

on("link off", () => {
  document.body.classList.toggle("stale", Boolean(trouble()));
  $("offline").hidden = !trouble();
  show($("offline"), trouble());
});

on("generation draining history route link off", () => {
  if (!state.generation) return;
  if (trouble()) return show($("health"), h("span.serving", {}, h("i.dot"), "out of date"));
  const latest = state.history.findLast((report) => !["warning", "fault"].includes(report.kind));
  const why = (keys) => ({ href: href({ view: "inspector", ...keys }), title: "See why in the inspector" });
  show(
    $("health"),
    latest?.kind === "refused" && h("a.tag.bad", why({ row: "", report: latest.time }), "edit refused"),
    state.draining.length > 0 && h("a.tag.warn", why(), `${state.draining.length} draining`),
    h("span.serving", {}, h("i.dot.good"), `generation ${state.generation}`),
  );
});

on("running title route", () => {
  const asking = state.running.some((run) => run.asking);
  $("activity").hidden = !state.running.length;
  $("activity").className = `dot ${asking ? "warn" : "busy"}`;
  const subject = asking ? "Waiting for you" : currentView() === "chat" && state.title;
  document.title = subject ? `${subject} · dsh` : "dsh";
});

on("warnings", ({ warnings }) => {
  const key = `warned ${sessionStorage.getItem("token")}`; // numbers start again with each run of dsh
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
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
};

const SHORTCUTS = { Digit1: "to-chat", Digit2: "to-inspector", KeyN: "new", KeyK: "search" };
// A list is one stop for Tab, and the arrow keys move inside it.
const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, Home: -Infinity, End: Infinity };

/** On many of a Mac's layouts, Option types the likes of `@` and `|`. */
const typesASymbol = ({ key }) => navigator.platform.startsWith("Mac") && /^[@#|~]$/.test(key);

addEventListener("keydown", (event) => {
  const list = event.target.closest(".list");
  if (event.altKey && !event.ctrlKey && event.code in SHORTCUTS && !typesASymbol(event)) {
    $(SHORTCUTS[event.code]).click();
  } else if (list && event.key in STEPS && !event.altKey) {
    const stops = [...list.querySelectorAll("[data-key]")];
    const next = stops.indexOf(event.target) + STEPS[event.key];
    stops[Math.max(0, Math.min(stops.length - 1, next))]?.focus();
  } else {
    return;
  }
  event.preventDefault();
});

start();
