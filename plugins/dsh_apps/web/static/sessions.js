// The list of sessions, and the title of the one that is shown.

import { $, h, show } from "./dom.js";
import { when } from "./format.js";
import { iconButton } from "./icons.js";
import { ask, href, on, publish, state } from "./link.js";

const PAGE = 50;
const PAUSE_MS = 200;
let limit = PAGE;
let timer;

async function load() {
  if (!state.chat || !state.connected || state.off) return;
  const { result } = await ask("sessions", { search: $("search").value.trim(), limit: limit + 1 });
  if (result) publish({ sessions: result });
}

let listed;
on("chat running about", (frame) => {
  const key = JSON.stringify([state.running.map(({ id, title }) => [id, title]), state.about]);
  if (frame.chat || key !== listed) load();
  listed = key;
});
addEventListener("focus", load);

$("search").oninput = () => {
  limit = PAGE;
  clearTimeout(timer);
  timer = setTimeout(load, PAUSE_MS);
};
$("search").onkeydown = (event) => {
  if (event.key === "ArrowDown") $("sessions").querySelector("a")?.focus();
  else if (event.key === "Enter") $("sessions").querySelector("a")?.click();
  else return;
  event.preventDefault();
};

async function loadMore() {
  const first = limit;
  limit += PAGE;
  await load();
  $("sessions").querySelectorAll("a")[first]?.focus();
}

function entry({ id, title, updated }, isStop) {
  const run = state.running.find((other) => other.id === id);
  const activity = run && [h(`i.dot.${run.asking ? "warn" : "busy"}`), run.asking ? "Waiting for you" : "Running"];
  const link = {
    href: href({ session: id }),
    title,
    "data-key": id,
    tabindex: isStop ? 0 : -1,
    "aria-current": id === state.route.session && "page",
    onkeydown: ({ key }) => ({ F2: rename, Delete: remove })[key]?.(id, title),
  };
  return h(
    "div.session",
    {},
    h("a", link, h("span", {}, title || id), h("small", {}, activity || when(updated))),
    iconButton("pencil", "Rename", () => rename(id, title), { tabindex: -1 }),
    iconButton("bin", "Delete", () => remove(id, title), { tabindex: -1 }),
  );
}

on("sessions running route", () => {
  if (!state.sessions) return;
  const sessions = state.sessions.slice(0, limit);
  const stop = sessions.find(({ id }) => id === state.route.session) ?? sessions[0];
  const none = $("search").value.trim() ? "No title or message has those words." : "None in this folder yet.";
  show(
    $("sessions"),
    sessions.length ? sessions.map((session) => entry(session, session === stop)) : h("p.faint", {}, none),
    state.sessions.length > limit && h("button.quiet.more", { onclick: loadMore }, "Show older sessions"),
  );
});

on("choices", ({ choices }) => ($("folder").textContent = `Sessions in ${choices.folder}`));

// The session that is shown

on("sessions about route", () => {
  const id = state.route.session;
  const title = id ? state.sessions?.find((session) => session.id === id)?.title || state.about?.title || id : "";
  $("title").textContent = title || "New session";
  $("rename").hidden = $("delete").hidden = !id;
  publish({ title });
});
$("rename").onclick = () => rename(state.route.session, state.title);
$("delete").onclick = () => remove(state.route.session, state.title);

function confirmThen(act, heading, content, button) {
  const dialog = $("dialog");
  const onsubmit = async () => {
    await act();
    load();
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const parts = [h("h2", { id: "dialog-title" }, heading), content, h("div.controls", {}, cancel, button)];
  dialog.replaceChildren(h("form", { method: "dialog", onsubmit }, parts));
  dialog.showModal();
}

function rename(session, title) {
  const input = h("input", { type: "text", value: title, required: true, "aria-label": "Title" });
  confirmThen(() => ask("rename", { session, title: input.value }), "Rename this session", input, h("button.primary", {}, "Save"));
  input.select();
}

function remove(session, title) {
  const warning = h("p", {}, `“${title || session}” will be erased for good. Your files stay as they are.`);
  confirmThen(() => ask("delete", { session }), "Delete this session?", warning, h("button.primary.danger", {}, "Delete for good"));
}

// In a narrow window, the list is a drawer.

function setDrawer(open) {
  $("chat").classList.toggle("drawer", open);
  $("drawer").ariaExpanded = String(open);
}
$("drawer").onclick = () => {
  setDrawer(true);
  $("new").focus();
};
$("search").onclick = () => {
  setDrawer(true);
  $("search").focus();
};
$("scrim").onclick = () => setDrawer(false);
$("sidebar").onclick = ({ target }) => target.closest("a") && setDrawer(false);
$("sidebar").onkeydown = (event) => {
  if (event.key !== "Escape") return;
  event.preventDefault(); // the turn goes on
  $("search").value = "";
  load();
  setDrawer(false);
  $("message").focus();
};
