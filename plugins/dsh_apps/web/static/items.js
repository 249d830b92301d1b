// The elements for what is in a transcript or a panel, by kind. Tool calls have a module of their own.

import { images } from "./calls.js";
import { diffCards } from "./diff.js";
import { h } from "./dom.js";
import { duration, plain, priced } from "./format.js";
import { copyButton } from "./icons.js";
import { markdown } from "./markdown.js";
import { send } from "./outbox.js";

const folded = (label, content) => h("details.aside", {}, h("summary", {}, label), content);
const tableRow = (cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));

function spent({ usage, seconds }) {
  const facts = [seconds >= 1 && duration(seconds), priced(usage)].filter(Boolean);
  return facts.length > 0 && h("p.spent", {}, facts.join(" · "));
}

function action({ label, line }) {
  return h("button", { title: line, onclick: ({ detail: clicks }) => clicks < 2 && send(line) }, label);
}

export const ITEMS = {
  user: ({ text, images: urls }) => h(`div.user.${/^[/!]/.test(text) ? "command" : ""}`, {}, images(urls), text),
  text: ({ pieces, source }) => h("div.prose", {}, markdown(pieces), source && copyButton("Copy the answer", () => source)),
  reasoning: ({ pieces }) => folded("Reasoning", h("div.prose", {}, markdown(pieces))),
  context: ({ label, text }) => folded(`Added to the context: ${label}`, h("pre", {}, text)),
  note: ({ text, warning }) => h(`p.note.${warning ? "warn" : ""}`, {}, text),
  error: ({ code, text }) => h("div.error", {}, code && h("b", {}, code), text),
  output: ({ text }) => h("pre.output", { tabindex: 0 }, plain(text).replace(/^\n+/, "")),
  table: ({ rows }) => h("div.prose", {}, h("table.listing", { tabindex: 0 }, rows.map(tableRow))),
  diff: ({ text }) => diffCards(text),
  action,
  plan: () => null, // the composer's box shows it
  end: spent,
};
