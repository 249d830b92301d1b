// The list that completes `/commands` and `@files`. The focus stays in the box while it is open.

import { $, h } from "./dom.js";
import { saveDraft } from "./drafts.js";
import { ask, state } from "./link.js";

const MENTION = /(?<!\S)@(?:"([^"\n]*)|([^\s"]*))$/;
const PAUSE_MS = 80;
const box = $("message");
const list = $("suggestions");
let offers = []; // each has a `label`, perhaps an `about`, and the `text` to put in the place of what was `typed`
let active = -1;
let timer;

const beforeCaret = () => box.value.slice(0, box.selectionStart);

function offer(found) {
  offers = found;
  const option = ({ label, about }, index) => {
    const attributes = { id: `offer-${index}`, role: "option", onclick: () => pick(index) };
    return h("div", attributes, h("b", {}, label), h("span", {}, about));
  };
  list.replaceChildren(...offers.map(option));
  list.hidden = !offers.length;
  highlight(-1);
}

export function closeSuggestions() {
  clearTimeout(timer);
  offer([]);
}

function highlight(index) {
  active = index;
  [...list.children].forEach((option, at) => (option.ariaSelected = String(at === index)));
  list.children[index]?.scrollIntoView({ block: "nearest" });
  if (index < 0) box.removeAttribute("aria-activedescendant");
  else box.setAttribute("aria-activedescendant", `offer-${index}`);
}

function pick(index) {
  const { typed, text } = offers[index];
  box.setRangeText(text, box.selectionStart - typed.length, box.selectionStart, "end");
  box.focus();
  saveDraft({ text: box.value });
  suggest();
}

function commands(typed) {
  const known = Object.entries({ ...state.choices?.commands, ...state.choices?.skills });
  const fitting = known.filter(([name]) => `/${name}`.startsWith(typed));
  return fitting.map(([name, about]) => ({ label: `/${name}`, about, typed, text: `/${name} ` }));
}

async function offerFiles([typed, quoted, bare]) {
  const asked = beforeCaret();
  const { result = [] } = await ask("files", { typed: quoted ?? bare });
  const mention = (path) => {
    const quote = path.includes(" ") ? '"' : "";
    return path.endsWith("/") ? `@${quote}${path}` : `@${quote}${path}${quote} `;
  };
  if (beforeCaret() === asked) offer(result.map((path) => ({ label: path, typed, text: mention(path) })));
}

export function suggest() {
  closeSuggestions();
  const text = beforeCaret();
  const mention = text.slice(-1000).match(MENTION);
  if (/^\/\S*$/.test(text)) offer(commands(text));
  else if (mention && state.connected) timer = setTimeout(offerFiles, PAUSE_MS, mention);
}

/** Whether the key was meant for the list, which has then obeyed it. */
export function takesKey({ key, shiftKey }) {
  if (offers.length && !beforeCaret().endsWith(offers[0].typed)) closeSuggestions(); // the caret has moved
  if (!offers.length || shiftKey) return false;
  const unfinishedCommand = box.value === offers[0].typed && box.value[0] === "/" && !offers.some(({ label }) => label === box.value);
  if (key === "ArrowDown") highlight((active + 1) % offers.length);
  else if (key === "ArrowUp") highlight((active > 0 ? active : offers.length) - 1);
  else if (key === "Tab" || (key === "Enter" && (active >= 0 || unfinishedCommand))) pick(Math.max(active, 0));
  else if (key === "Escape") closeSuggestions();
  else return false;
  return true;
}

list.onmousedown = (event) => event.preventDefault();
box.onblur = closeSuggestions;
