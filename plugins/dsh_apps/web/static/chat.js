// The chat view: sessions, the transcript and the composer.

import { asking, Call, diff } from "./cards.js";
import { $, h, markdown, show } from "./dom.js";
import { ask, href, on, publish, settle, state } from "./link.js";

const message = $("message");
let wanted; // the session that the server was last asked for
let calls = new Map();
let sessionModel;

// Sessions

async function load(command) {
  const { error, result } = await ask(command);
  if (!error) publish({ [command]: result });
}

on("chat route", async (frame) => {
  const session = state.route.session ?? "";
  $("new").href = href({ view: "", session: "" });
  if (!state.chat || !state.connected || (session === wanted && !frame.chat)) return; // `chat` comes with each connection
  wanted = session;
  if ((await ask("open", { session })).error && session) settle({ session: "" });
  if (!session) message.focus();
});

let listed;
on("chat running", (frame) => {
  const key = JSON.stringify(state.running.map(({ id, title }) => [id, title]));
  if (state.chat && (frame.chat || key !== listed)) load("sessions");
  listed = key;
});
on("chat generation", () => state.chat && load("choices"));
addEventListener("focus", () => state.chat && state.connected && ["sessions", "choices"].forEach(load));

function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { hour: "numeric", minute: "2-digit" } : { month: "short", day: "numeric" });
}

on("sessions running route", () => {
  const sessions = state.sessions ?? [];
  const stop = sessions.find(({ id }) => id === state.route.session) ?? sessions[0];
  const entry = ({ id, title, updated }) => {
    const run = state.running.find((other) => other.id === id);
    return h(
      "a",
      { href: href({ session: id }), "data-key": id, tabindex: id === stop.id ? 0 : -1, "aria-current": id === state.route.session && "page" },
      h("span", {}, title || id),
      run ? h(`i.dot.${run.asking ? "warn" : "busy"}`, { title: run.asking ? "Waiting for you" : "Running" }) : h("small", {}, when(updated)),
    );
  };
  show($("sessions"), sessions.length ? sessions.map(entry) : h("p.faint", {}, "None in this folder yet."));
});

// The transcript

const folded = (label, content, open) => h("details.aside", { open }, h("summary", {}, label), content);
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const size = (usage) => ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"].reduce((sum, key) => sum + (usage?.[key] ?? 0), 0);
const priced = (usage) => `${short(size(usage))} tokens${usage.cost >= 0.00005 ? ` · $${usage.cost.toFixed(usage.cost < 1 ? 4 : 2)}` : ""}`;

const ITEMS = {
  user: ({ text }) => h("div.user", {}, text),
  text: ({ pieces }) => h("div.prose", {}, markdown(pieces)),
  reasoning: ({ pieces }) => folded("Reasoning", h("div.prose", {}, markdown(pieces))),
  context: ({ label, text }) => folded(`Added to the context: ${label}`, h("pre", {}, text)),
  note: ({ text }) => h("p.note", {}, text),
  error: ({ code, text }) => h("div.error", {}, h("b", {}, code), text),
  output: ({ text }) => h("pre.output", {}, text),
  table: ({ rows }) => h("div.prose", {}, h("table", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))))),
  diff: ({ text }) => diff(text.replace(/\n$/, "").split("\n")),
  plan: ({ active }) => void ($("plan").checked = active),
  end: ({ usage }) => size(usage) > 0 && h("p.spent", {}, priced(usage)),
};

/** Any other item is news of a call. Gives its card, if that is new. */
function updateCall(item) {
  const known = calls.has(item.id);
  if (!known) calls.set(item.id, new Call(item));
  calls.get(item.id)[item.kind](item);
  return !known && calls.get(item.id).element;
}

on("session", () => {
  calls = new Map();
  $("plan").checked = false;
  $("items").replaceChildren();
  following = true;
});

on("session items", ({ items = [] }) => {
  for (const item of items) {
    const element = (ITEMS[item.kind] ?? updateCall)(item);
    if (element) $("items").append(element);
  }
  $("welcome").hidden = Boolean(state.session[0] || $("items").firstChild);
});

on("spent", ({ spent: { usage, context, window } }) => {
  const share = window && context ? ` · ${Math.ceil((100 * context) / window)}% of context` : "";
  $("usage").textContent = size(usage) ? priced(usage) + share : "";
});

on("signals", ({ signals }) => {
  for (const { session, draft } of signals) {
    if (session !== undefined) settle({ session: (wanted = session) });
    if (draft !== undefined) message.value = draft;
  }
});

on("draft", ({ draft }) => {
  const kinds = draft.map(({ kind }) => kind).join();
  if (kinds !== $("draft").dataset.kinds) {
    $("draft").replaceChildren(...draft.map(({ kind }) => ITEMS[kind]({ pieces: [] })));
    $("draft").querySelector("details:last-child")?.setAttribute("open", "");
    $("draft").dataset.kinds = kinds;
  }
  $("draft").querySelectorAll(".prose").forEach((prose, index) => show(prose, markdown(draft[index].pieces)));
});

function elapsed() {
  const seconds = Math.floor(Date.now() / 1000 - state.turn.since);
  return seconds < 60 ? `${Math.max(seconds, 0)}s` : `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
}
setInterval(() => state.turn && ($("elapsed").textContent = elapsed()), 1000);

on("turn asks output", () => {
  const { turn, asks, output = [] } = state;
  show(
    $("turn"),
    output.map(({ text }) => h("pre.output", {}, text.trimEnd().split("\n").slice(-12).join("\n"))),
    turn?.waiting.map((text) => h("div.user.waiting", { title: "The model sees this at its next step" }, text)),
    turn && h("p.doing", {}, h(`i.dot.${asks.length ? "warn" : "busy"}`), asks.length ? "Waiting for you" : turn.doing, h("span", { id: "elapsed" }, elapsed())),
  );
  $("stop").hidden = !turn;
  $("plan").disabled = Boolean(turn);
  message.placeholder = turn ? "Steer the running turn" : "Ask, or describe a change";
});

on("asks", ({ asks: [first] }) => {
  if ((first?.id ?? "") === $("asks").dataset.id) return;
  const hadFocus = $("asks").contains(document.activeElement);
  $("asks").dataset.id = first?.id ?? "";
  $("asks").replaceChildren(...(first ? [asking(first)] : []));
  if (hadFocus) message.focus(); // never onto a button: a key meant for something else must not approve a call
});

let following = true;
let lastTop = 0;
$("scroll").onscroll = ({ target: box }) => {
  if (box.scrollHeight - box.scrollTop - box.clientHeight < 40) following = true;
  else if (box.scrollTop < lastTop) following = false;
  lastTop = box.scrollTop;
};
const follow = () => following && $("scroll").scrollTo(0, $("scroll").scrollHeight);
on("items draft turn asks output", follow);
new ResizeObserver(follow).observe($("scroll"));

// The composer

function listModels() {
  const { models = [], model } = state.choices ?? {};
  const chosen = (models.includes(sessionModel) && sessionModel) || model;
  const names = [...new Set([...models, model].filter(Boolean))];
  show($("model"), names.length ? names.map((name) => h("option", {}, name)) : h("option", { value: true }, "No model"));
  $("model").value = chosen || names[0] || "";
}

$("model").onchange = () => (sessionModel = $("model").value);
on("model", ({ model }) => (sessionModel = model));
on("choices session model", listModels);
on("choices", ({ choices }) => {
  $("folder").textContent = `Sessions in ${choices.folder}`;
  $("problem").textContent = choices.problem;
});

function suggest() {
  const known = Object.entries({ ...state.choices?.commands, ...state.choices?.skills });
  const found = known.filter(([name]) => message.value && `/${name}`.startsWith(message.value));
  const choose = (name) => {
    message.value = `/${name} `;
    message.focus();
    suggest();
  };
  show($("skills"), found.map(([name, about]) => h("button.quiet", { type: "button", "data-key": name, onclick: () => choose(name) }, h("b", {}, `/${name}`), h("span", {}, about))));
  $("skills").hidden = !found.length;
  sessionStorage.setItem("unsent", message.value.slice(0, 2 ** 20));
}

message.value = sessionStorage.getItem("unsent") ?? "";
message.oninput = suggest;
message.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) $("composer").requestSubmit();
  else if (event.key === "ArrowUp" && !$("skills").hidden) $("skills").lastChild.focus();
  else return;
  event.preventDefault();
};

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = message.value;
  if (!text.trim()) return;
  message.value = "";
  following = true;
  const { error } = await ask("send", { text, model: $("model").value, plan: $("plan").checked });
  if (error) message.value = text + message.value;
  suggest();
};

$("stop").onclick = () => (ask("stop"), message.focus());
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && state.turn && !$("chat").hidden) ask("stop");
});
