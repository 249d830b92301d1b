// One row: its state and why, what it offers and needs, and each value with its source.

import { h, show } from "./dom.js";
import { dependants, explanation, filter, find, isTroubled, isWanted, meets, oldInstances, place, rowLink, selected, TONES } from "./inspector_rows.js";
import { state } from "./link.js";

export const detail = h("section", { id: "detail", "aria-label": "Selected row", tabindex: 0 });
let drawnFor;

export function drawDetail() {
  const row = selected();
  const hadFocus = detail.contains(document.activeElement);
  detail.classList.toggle("open", Boolean(row));
  show(detail, row ? [header(row), causes(row), facts(row), values(row)] : overview());
  if (drawnFor !== row?.id) {
    detail.scrollTop = 0;
    if (row) detail.firstChild.scrollIntoView({ block: "nearest" }); // in a narrow window, the panes are in one column
  }
  drawnFor = row?.id;
  // A link to another row goes with the page that it was on, so the focus moves to the new one.
  if (hadFocus && !detail.contains(document.activeElement)) detail.focus({ preventScroll: true });
}

function overview() {
  const summary = (row) => h("p.trouble", {}, stateTag(row), rowLink(row.id, "trouble"), h("span", {}, row.causes[0]?.message.split("\n")[0]));
  const troubled = state.rows.filter(isTroubled);
  return troubled.length ? troubled.map(summary) : h("p.faint", {}, "Select a row to see what it adds, and where each of its values comes from.");
}

const stateTag = (row, ...more) => h(`span.tag.${TONES[row.state] ?? ""}`, {}, row.state, more);

function header(row) {
  const isWell = row.state === "active";
  return h(
    "header",
    {},
    h("h2", {}, row.id),
    stateTag(row, isWell && ` since generation ${row.generation}`),
    row.name && row.name !== row.id && h("code", {}, row.name),
    place(row.where) || h("span.where", {}, "added in code"),
  );
}

function causes(row) {
  return h(`div.causes.${TONES[row.state] ?? ""}`, {}, row.causes.map(({ where, message }) => explanation(where, message)));
}

function facts(row) {
  const chip = (word) => h(`span.chip.${filter.value.trim() && isWanted(word) ? "found" : ""}`, {}, word);
  const need = (name) => {
    const provider = row.providers.map(find).find((other) => other && meets(other, name));
    return provider ? rowLink(provider.id, `need ${name}`, name) : h("span.chip.absent", { title: "Nothing provides it" }, name);
  };
  const lists = [
    ["Provides", row.provides.map(chip)],
    ...Object.entries(row.contributions).map(([point, keys]) => [["Adds to ", h("code", {}, point)], keys.map(chip)]),
    ["Listens to", row.events.map(chip)],
    ["Injects", row.inject.map(need)],
    ["Uses", row.uses.map(need)],
    ["Needed by", dependants(row).map((other) => rowLink(other.id, "dependant"))],
    ["Contains", state.rows.filter((other) => other.parent === row.id).map((other) => rowLink(other.id, "member"))],
    ["Effects", row.effects.map(chip)],
    ["Old one held by", oldInstances(row.id).flatMap((old) => old.holders.map((holder) => h("span.tag.warn", {}, holder)))],
  ];
  const fact = ([label, chips]) => chips.length > 0 && [h("dt", {}, label), h("dd", {}, chips)];
  return h("dl", {}, lists.map(fact));
}

function values(row) {
  if (!row.values.length && !row.defaults.length) return !row.group && h("p.faint", {}, "It has no config.");
  const lines = [row.values.map((entry) => value(entry, "")), row.defaults.map((entry) => value(entry, "default"))];
  return h("table", { "aria-label": "Config" }, h("tbody", {}, lines));
}

function value({ key, text, where, source, about, overrides }, kind) {
  return h(
    `tr.${kind}`,
    {},
    h("th", { scope: "row" }, key.replace(/^config\./, "")),
    h(
      "td",
      {},
      h("code", {}, text),
      overrides && h("small", {}, "in place of ", h("del", {}, overrides.text), " (", place(overrides.where) || overrides.source, ")"),
      about && h("small", {}, about),
    ),
    h("td", {}, source && h("span.source", {}, source), place(where)),
  );
}
