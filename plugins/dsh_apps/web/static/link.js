// The connection to the server, and the page's address.

import { toast, unpressed } from "./dom.js";

const MESSAGE_BYTES = 2 ** 20;
const RETRY_MS = 500;
const listeners = [];
const pending = new Map();
let socket;
let serial = 0;
let offered; // the token from the address, which may be an old one
let refused = new Set(); // the tokens that have failed since the page last waited

/** The latest value of each topic that the server sends. */
export const state = { rows: [], draining: [], history: [], running: [], asks: [], draft: [], output: [] };

/**
 * Call `listener(frame)` for each frame that has any of `topics`. Two are the page's own:
 * `route`, and `link`, which is `open`, `lost`, `outdated` (dsh has a new token) or `refused`.
 */
export function on(topics, listener) {
  listeners.push([topics.split(" "), listener]);
}

export function publish(frame) {
  Object.assign(state, frame);
  for (const [topics, listener] of listeners) if (topics.some((topic) => topic in frame)) listener(frame);
}

/** Resolves to `{result}`, or to `{error}` once the user has been told. With `lost`, it may have been carried out. */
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
  if (reply.error && !reply.lost) toast(reply.error);
  return reply;
}

/** The address of this page with some of its keys, such as `view` and `session`, changed. */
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
  if (/^[\w-]+$/.test(token)) offered = token;
  settle(route);
}

/** A token is stored only once it has worked, so an old link cannot displace a good one. */
function untriedToken() {
  const known = [offered, sessionStorage.getItem("token"), localStorage.getItem("token")];
  return known.find((token) => token && !refused.has(token));
}

function connect() {
  const token = untriedToken() ?? "none";
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/socket`, ["dsh", token]);
  socket.onopen = () => {
    sessionStorage.setItem("token", token);
    localStorage.setItem("token", token);
    refused = new Set();
    publish({ connected: true, link: "open" });
  };
  socket.onmessage = async ({ data }) => {
    await unpressed;
    const { reply, ...frame } = JSON.parse(data);
    pending.get(reply?.id)?.(reply);
    pending.delete(reply?.id);
    publish(frame);
  };
  socket.onclose = () => unpressed.then(() => (state.connected ? dropped() : failed(token)));
}

function dropped() {
  publish({ connected: false, link: "lost" });
  for (const resolve of pending.values()) resolve({ error: "The connection to dsh was lost.", lost: true });
  pending.clear();
  setTimeout(connect, RETRY_MS / 2);
}

async function failed(token) {
  refused.add(token);
  if (untriedToken()) return connect();
  const answers = (await fetch("icon.svg").catch(() => null))?.ok; // a browser does not say why a socket failed
  const refusal = state.generation ? "outdated" : "refused";
  publish({ link: answers ? refusal : "lost" });
  refused = new Set();
  setTimeout(connect, answers ? 2 * RETRY_MS : RETRY_MS);
}

export function start() {
  addEventListener("popstate", readAddress); // `hashchange` comes later, when a key or a frame may have got in first
  readAddress();
  connect();
}
