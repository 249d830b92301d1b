// What the inspector's panes share: finding and filtering rows, and the ways to show a row or a place.

import { h } from "./dom.js";
import { href, state } from "./link.js";

export const TONES = { active: "good", degraded: "warn", failed: "bad", loading: "busy", pending: "warn", draining: "warn" };

export const filter = h("input", { id: "filter", type: "search", placeholder: "Filter rows, services, tools", "aria-label": "Filter rows" });

let index = { rows: null, byId: null };

export function find(id) {
  if (index.rows !== state.rows) index = { rows: state.rows, byId: new Map(state.rows.map((row) => [row.id, row])) };
  return index.byId.get(id);
}

export const selected = () => find(state.route.row);
export const oldInstances = (id) => state.draining.filter((old) => old.id === id);
export const dependants = (row) => state.rows.filter((other) => other !== row && other.providers.includes(row.id));
export const meets = (provider, need) => provider.provides.includes(need.replace(/\?$/, ""));
export const isTroubled = (row) => ["failed", "degraded", "pending"].includes(row.state);

export function isWanted(word) {
  const wanted = filter.value.trim().toLowerCase();
  return word.toLowerCase().includes(wanted);
}

/** The word by which `row` passes the filter, if it does. */
export function match(row) {
  const contributed = Object.values(row.contributions).flat();
  return [row.id, row.name, ...row.provides, ...contributed, ...row.events, row.state].find(isWanted);
}

/** A link to a row. `place` tells it from other links to that row, so that it keeps the focus when redrawn. */
export function rowLink(id, place, label = id) {
  if (!find(id)) return h("span.chip", {}, label);
  return h("a.chip", { href: href({ row: id }), "data-key": `${place} ${id}`, title: label !== id && `from ${id}` }, label);
}

/** What makes an element of a list select `row`. Only the list's `stop` is reached by Tab. */
export function selecting(row, stop) {
  const chosen = row === selected();
  return {
    href: href({ row: chosen ? "" : row.id }),
    "data-key": row.id,
    tabindex: row === stop ? 0 : -1,
    "aria-current": chosen && "true",
  };
}

export const tabStop = (rows) => (rows.includes(selected()) ? selected() : rows[0]);

/** `file:line`. Outside the working folder, the file's folders are left for the tooltip. */
export function place(where) {
  return where && h("span.where", { title: where }, where.replace(/^~?\/.*\/([^/]+\/[^/]+)$/, "…/$1"));
}

/** An error: the line to open, what went wrong, and then any traceback. */
export function explanation(where, message, ...footer) {
  const [summary, traceback] = message.split(/\n(?= {2}File ")(.*)/s);
  return h(
    "div.problem",
    {},
    where && h("p", {}, place(where)),
    h("div", {}, summary),
    traceback && h("pre", {}, traceback.replace(/^ {2}/gm, "")),
    footer.some(Boolean) && h("p.footer", {}, footer),
  );
}
