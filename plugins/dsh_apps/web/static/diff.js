// Unified diffs.

import { h } from "./dom.js";
import { spelt } from "./format.js";

const KINDS = { "+": "added", "-": "removed", " ": "same" };
const OPEN_LINES = 300; // a longer diff starts folded
const linesOf = (text) => text.replace(/\r?\n$/, "").split(/\r?\n/);

/** Lines that start with their sign. Those after a hunk's header are numbered. */
export function diffLines(lines) {
  let old, now;
  const row = (line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
    const kind = KINDS[line[0]] ?? "hunk";
    const number = { removed: old, added: now, same: now }[kind];
    if (kind === "removed" || kind === "same") old++;
    if (kind === "added" || kind === "same") now++;
    return h(`div.${kind}`, { "data-line": number || "" }, spelt(line));
  };
  return h("div.diff", {}, lines.map(row));
}

/** One file's diff: its `totals`, its `body`, and whether it is `short` enough to show unasked. */
export function fileDiff(text) {
  const all = linesOf(text);
  const firstHunk = all.findIndex((line) => line.startsWith("@@"));
  const lines = firstHunk < 0 ? all.slice(1) : all.slice(firstHunk);
  const ofCutDiff = lines.at(-1)?.match(/^\\ More lines follow\. In all: \+(\d+) -(\d+)/);
  const counted = (sign) => lines.filter((line) => line[0] === sign).length;
  const [added, removed] = ofCutDiff ? ofCutDiff.slice(1) : [counted("+"), counted("-")];
  return {
    totals: [h("span.added", {}, `+${added}`), " ", h("span.removed", {}, `−${removed}`)],
    body: diffLines(lines),
    short: lines.length <= OPEN_LINES,
  };
}

function pathIn(text) {
  const named = text.match(/^\+\+\+ "?b\/(.*?)"?\t?$/m) ?? text.match(/^--- "?a\/(.*?)"?\t?$/m) ?? text.match(/^diff --git .* "?b\/(.*?)"?$/m);
  return named?.[1] ?? "Changes";
}

/** A card for each file. */
export function diffCards(text) {
  const card = (file) => {
    const { totals, body, short } = fileDiff(file);
    const summary = h("summary", {}, h("code.path", {}, spelt(pathIn(file))), h("span.status", {}, totals));
    return h("div.call", {}, h("details", { open: short }, summary, h("div.body", { tabindex: 0 }, body)));
  };
  return h("div.files", {}, text.split(/(?<=\n)(?=diff --git )/).map(card));
}
