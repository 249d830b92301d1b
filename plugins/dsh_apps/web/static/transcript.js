// The conversation: what has happened, what is streaming, and what can be done next.

import { Call, liveOutput } from "./calls.js";
import { $, h, show } from "./dom.js";
import { duration } from "./format.js";
import { icon } from "./icons.js";
import { ITEMS } from "./items.js";
import { on, state } from "./link.js";
import { markdown } from "./markdown.js";
import { send } from "./outbox.js";

const NEAR_THE_END = 40;
let calls = new Map(); // by id
let delegations = new Map(); // by a subagent's session, the call that started it
let ending; // why the last turn ended
let following = true;
let shownId;
let placeToKeep; // how far the user had scrolled, while the same session is being sent again

function updateCall(item) {
  if (!calls.has(item.id)) {
    const call = new Call(item);
    calls.set(item.id, call);
    if (delegations.has(item.caller)) delegations.get(item.caller).addStep(call);
    else $("items").append(call.element);
  }
  calls.get(item.id)[item.kind](item);
  if (item.kind === "child") delegations.set(item.session, calls.get(item.id));
}

on("session", ({ session: [id] }) => {
  following ||= id !== shownId;
  placeToKeep = following ? undefined : $("scroll").scrollTop;
  shownId = id;
  calls = new Map();
  delegations = new Map();
  ending = undefined;
  $("items").replaceChildren();
});

on("session items", ({ items = [] }) => {
  for (const item of items) {
    const element = item.kind in ITEMS ? ITEMS[item.kind](item) : updateCall(item);
    if (element) $("items").append(element);
    if (item.kind === "end") ending = item.reason;
  }
  $("welcome").hidden = Boolean(state.session[0] || $("items").firstChild);
});

on("choices", ({ choices }) => ($("problem").textContent = choices.problem));

on("draft", ({ draft }) => {
  const kinds = draft.map(({ kind }) => kind).join();
  if (kinds !== $("draft").dataset.kinds) {
    $("draft").replaceChildren(...draft.map(({ kind }) => ITEMS[kind]({ pieces: [] })));
    $("draft").querySelector("details:last-child")?.setAttribute("open", "");
    $("draft").dataset.kinds = kinds;
  }
  $("draft").querySelectorAll(".prose").forEach((prose, index) => show(prose, markdown(draft[index].pieces)));
});

// Below the last item

const elapsed = () => duration(Date.now() / 1000 - state.turn.since);
setInterval(() => state.turn && $("elapsed")?.replaceChildren(elapsed()), 1000);

function doing() {
  const waits = state.asks.length > 0;
  const dot = h(`i.dot.${waits ? "warn" : "busy"}`);
  return h("p.doing", {}, dot, waits ? "Waiting for you" : state.turn.doing, h("span", { id: "elapsed" }, elapsed()));
}

function nextSteps() {
  const button = (style, glyph, label, line) => {
    const onclick = ({ detail: clicks }) => {
      if (clicks < 2) send(line);
      $("message").focus();
    };
    return h(`button.${style}`, { title: line, onclick }, icon(glyph), label);
  };
  const finished = ending === "completed";
  return h(
    "div.next",
    {},
    button(finished ? "quiet" : "", "again", ending === "error" || finished ? "Retry" : "Continue", "/retry"),
    button("quiet", "undo", "Undo", "/rewind 1"),
  );
}

on("session items turn asks output unconfirmed link about", () => {
  const { turn, output, unconfirmed = [] } = state;
  for (const { id, text } of output) calls.get(id)?.printed(text);
  const waiting = (text, title) => h("div.user.waiting", { title }, text);
  show(
    $("turn"),
    output.filter(({ id }) => !calls.has(id)).map(({ text }) => liveOutput(text)),
    turn?.waiting.map((text) => waiting(text, "The model sees this at its next step")),
    !state.connected && unconfirmed.map(({ text }) => waiting(text, "This is sent once the page connects again")),
    turn ? doing() : ending && !state.about?.parent && nextSteps(),
  );
});

// The view follows the end of the conversation, until the user scrolls away from it.

let lastTop = 0;
$("scroll").onscroll = ({ target: box }) => {
  if (box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_THE_END) following = true;
  else if (box.scrollTop < lastTop) following = false;
  lastTop = box.scrollTop;
  $("latest").hidden = following;
};

function follow() {
  if (placeToKeep !== undefined) {
    following = false;
    $("scroll").scrollTo(0, placeToKeep);
    if (!state.behind) placeToKeep = undefined;
  }
  if (following) $("scroll").scrollTo(0, $("scroll").scrollHeight);
  $("latest").hidden = following;
}

function goToTheEnd() {
  following = true;
  follow();
}

on("session items behind draft turn asks output", follow);
on("sent", goToTheEnd);
$("latest").onclick = goToTheEnd;
$("items").addEventListener("load", follow, true); // an image has taken its room
new ResizeObserver(follow).observe($("scroll"));
