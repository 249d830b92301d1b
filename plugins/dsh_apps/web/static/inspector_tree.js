// The list of rows, each inside its group.

import { h, show } from "./dom.js";
import { find, match, oldInstances, selected, selecting, tabStop, TONES } from "./inspector_rows.js";
import { state } from "./link.js";

export const tree = h("nav.list", { id: "tree", "aria-label": "Plugin tree" });
let revealed;

export function drawTree() {
  const wanted = new Set(state.rows.filter(match).flatMap((row) => [row, ...parents(row)]));
  const rows = state.rows.filter((row) => wanted.has(row));
  const stop = tabStop(rows);
  show(tree, rows.length ? rows.map((row) => entry(row, stop)) : h("p.faint", {}, "No row matches."));
  if (revealed !== selected()?.id) {
    revealed = selected()?.id;
    queueMicrotask(() => tree.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" }));
  }
}

function parents(row) {
  const parent = find(row.parent);
  return parent ? [parent, ...parents(parent)] : [];
}

function entry(row, stop) {
  const word = match(row);
  const tone = TONES[row.state] ?? "";
  return h(
    `a.${row.group ? "group" : ""}.${row.state}`,
    selecting(row, stop),
    parents(row).map(() => h("i.indent")),
    !row.group && h(`i.dot.${tone}`),
    h("span", {}, row.id),
    word && ![row.id, row.state].includes(word) && h("small.found", {}, word),
    oldInstances(row.id).length > 0 && h("small.tag.warn", {}, "draining"),
    !["active", "group"].includes(row.state) && h(tone ? `small.tag.${tone}` : "small", {}, row.state),
  );
}
