// The connection to the server, and the page's address.

import { $, toast } from "./dom.js";

const MESSAGE_BYTES = 2 ** 20;
const listeners = [];
const pending = new Map();
let socket;
let serial = 0;

/** The latest value of each topic that the server sends. */
export const state = { rows: [], draining: [], history: [], running: [], asks: [], draft: [] };

/** Call `listener(frame)` for each frame that has any of `topics`. `route` is the page's own. */
export function on(topics, listener) {
  listeners.push([topics.split(" "), listener]);
}

export function publish(frame) {
  Object.assign(state, frame);
  for (const [topics, listener] of listeners) if (topics.some((topic) => topic in frame)) listener(frame);
}

/** Resolves to `{result}`, or to `{error}` once the user has been told. */
export async function ask(command, values = {}) {
  const id = ++serial;
  const text = JSON.stringify({ id, do: command, ...values }, (_, value) => value?.toWellFormed?.() ?? value);
  const reply = await new Promise((resolve) => {
    if (!state.connected) return resolve({ error: "The page is not connected to dsh." });
    if (new Blob([text]).size >= MESSAGE_BYTES) {
      return resolve({ error: "The message is over 1 MiB. Save it as a file, and name that instead." });
    }
    pending.set(id, resolve);
    socket.send(text);
  });
  if (reply.error) toast(reply.error);
  return reply;
}

/** The address of this page with some of `view`, `session` and `row` changed. */
export function href(changes) {
  return `#${new URLSearchParams(Object.entries({ ...state.route, ...changes }).filter(([, value]) => value))}`;
}

/** Change the address without adding to the history. */
export function settle(changes) {
  history.replaceState(null, "", location.pathname + href(changes).replace(/^#$/, ""));
  readAddress();
}

function readAddress() {
  const { token, ...route } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!token) return publish({ route });
  if (/^[\w-]+$/.test(token)) localStorage.setItem("token", token);
  settle(route);
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/socket`, ["dsh", localStorage.getItem("token") ?? "none"]);
  socket.onopen = () => (state.connected = $("offline").hidden = true);
  socket.onmessage = ({ data }) => {
    const { reply, ...frame } = JSON.parse(data);
    pending.get(reply?.id)?.(reply);
    pending.delete(reply?.id);
    publish(frame);
  };
  socket.onclose = async () => {
    const opened = state.connected;
    state.connected = false;
    for (const resolve of pending.values()) resolve({ error: "The connection to dsh was lost." });
    pending.clear();
    const refused = !opened && (await fetch("icon.svg").catch(() => null))?.ok;
    $("offline").textContent = refused
      ? "dsh refused this page. Open the address that it printed, which has the token. If you did, close some other dsh pages."
      : "Not connected to dsh. Trying again…";
    $("offline").hidden = false;
    setTimeout(connect, opened ? 200 : 500);
  };
}

export function start() {
  addEventListener("hashchange", readAddress);
  readAddress();
  connect();
}
