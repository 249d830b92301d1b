// The timeline: each generation and what began it, and each refusal, fault and warning.

import { count, h, show } from "./dom.js";
import { spelt } from "./format.js";
import { explanation, place, rowLink } from "./inspector_rows.js";
import { ask, href, on, settle, state } from "./link.js";

const COMMITS = ["start", "reload", "change", "amendment"];
const MOST_NAMED = 30;
const EXCERPT_LENGTH = 120;
const SETTLE_MILLISECONDS = 700;

const timeline = h("ol", { id: "timeline", tabindex: 0 });
const reload = h("button", { title: "Read the YAML and changed code again", onclick: () => ask("reload") }, "Reload");
export const timelinePane = h(
  "section.history",
  { "aria-label": "Generations" },
  h("div.heading", {}, h("h2", {}, "Generations"), reload),
  timeline,
);

// Changes that have only just appeared cannot be accepted: the click was meant for what was there before.
let settling;
on("review", () => {
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    drawTimeline();
  }, SETTLE_MILLISECONDS);
});

export function drawTimeline() {
  // An amendment has the time at which it was noticed, so its generation places it.
  const reports = [...(state.amendments ?? []), ...state.history].sort((a, b) => a.generation - b.generation);
  const beginnings = reports.filter((report, index) => COMMITS.includes(report.kind) && report.generation !== reports[index - 1]?.generation);
  const latestTry = state.history.findLast((report) => !["warning", "fault"].includes(report.kind));
  const entry = (report) => {
    if (report.kind === "refused") return item(report, "bad", "Edit refused", refusal(report, report === latestTry));
    if (report.kind === "fault") return item(report, "bad", "Fault", fault(report));
    if (report.kind === "warning") return item(report, "", "Warning", h("pre", {}, report.message));
    if (!beginnings.includes(report)) return item(report, "", "Reloaded", commit(report, "No row restarted."));
    return generation(report, beginnings);
  };
  const hadFocus = timeline.contains(document.activeElement);
  show(timeline, reports.toReversed().map(entry));
  if (hadFocus && !timeline.contains(document.activeElement)) timeline.focus({ preventScroll: true });
  if (state.route.report) queueMicrotask(reveal);
}

/** Go to the entry that the address names, then forget it, so that the same link works again. */
function reveal() {
  const wanted = [...timeline.children].find((entry) => entry.dataset.key === state.route.report);
  if (!wanted) return;
  settle({ report: "" });
  const entry = [...timeline.children].find((other) => other.dataset.key === wanted.dataset.key);
  entry.focus({ preventScroll: true });
  entry.scrollIntoView({ block: "nearest" });
}

function item({ time }, tone, title, body, tag) {
  const clock = new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });
  const header = h("header", {}, h("h3", {}, title), tag && h(`span.tag.${tone}`, {}, tag), h("time", {}, clock));
  return h(`li.${tone}`, { "data-key": time, tabindex: -1 }, header, body);
}

function generation(report, beginnings) {
  const index = beginnings.indexOf(report);
  // The oldest that is remembered also answers for those before it.
  const held = holding(index ? report.generation : 0, beginnings[index + 1]?.generation ?? Infinity, report.time);
  const body = [
    report.kind === "amendment" ? amendment(report) : commit(report, "Rows moved, and none restarted."),
    held.length > 0 && h("div.holders", {}, held),
  ];
  const title = `Generation ${report.generation}`;
  if (report.generation === state.generation) return item(report, "good", title, body, "serving");
  return held.length ? item(report, "warn", title, body, "draining") : item(report, "", title, body);
}

function named(verb, chips) {
  const more = chips.length - MOST_NAMED;
  return chips.length > 0 && h("p", {}, h("span.verb", {}, verb), chips.slice(0, MOST_NAMED), more > 0 && `and ${more} more`);
}

function commit({ kind, time, seconds, started, stopped, changes }, otherwise) {
  const took = `${Math.round(seconds * 1000)} ms`;
  if (kind === "start") return h("p", {}, `Started ${count(started.length, "row")} in ${took}.`);
  const verbs = {
    restarted: started.filter((id) => stopped.includes(id)),
    started: started.filter((id) => !stopped.includes(id)),
    stopped: stopped.filter((id) => !started.includes(id)),
  };
  return [
    Object.entries(verbs).map(([verb, ids]) => named(verb, ids.map((id) => rowLink(id, `${time} ${verb}`)))),
    changes.map(edit),
    h("p", {}, started.length || stopped.length ? `It took ${took}.` : otherwise),
  ];
}

function edit({ row, key, old, new: now }) {
  const sides = [old && h("del", {}, excerpt(old, now)), now && h("ins", {}, excerpt(now, old))];
  const change = old === now ? h("em", {}, "changed (the value is hidden)") : sides;
  return h("p.edit", {}, h("span", {}, `${row}: ${key.replace(/^config\./, "")}`), change);
}

/** A long `text` is cut down to the part where it first differs from `other`. */
function excerpt(text, other) {
  if (text.length <= EXCERPT_LENGTH) return text;
  let same = 0;
  while (same < text.length && text[same] === other?.[same]) same++;
  const start = Math.max(0, same - EXCERPT_LENGTH / 4);
  const end = start + EXCERPT_LENGTH;
  return `${start ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`;
}

function amendment({ time, added, removed }) {
  const ids = new Set([...added, ...removed].map(([id]) => id));
  if (!ids.size) return h("p", {}, "A running row renewed what it contributes.");
  const keys = (offers, id) => offers.filter(([row]) => row === id).map(([, point, key]) => h("span.chip", { title: point }, key));
  return [...ids].map((id) => [
    h("p", {}, rowLink(id, time), "changed what it contributes."),
    named("added", keys(added, id)),
    named("removed", keys(removed, id)),
  ]);
}

function fault({ time, row, raisedAt, message }) {
  const [, where, rest = message] = (row && message.match(/^(.+?:\d+): (.*)/s)) || [];
  return explanation(raisedAt || where, rest, row && rowLink(row, time), raisedAt && place(where));
}

function refusal({ time, generation, problems }, isLatest) {
  const problem = ({ where, raisedAt, row, stage, message }, index) =>
    explanation(raisedAt || where, message, row && rowLink(row, `${time} ${index}`), raisedAt && place(where), where && h("span.verb", {}, stage));
  return [
    problems.map(problem),
    h("p", {}, `Nothing changed. Generation ${generation} kept serving.`),
    isLatest && state.review?.length > 0 && review(state.review),
  ];
}

function review(changes) {
  const line = (text) => h({ "+": "ins", "-": "del" }[text[0]] ?? "span", {}, spelt(text.replace(/\r$/, "")));
  const file = ({ path, lines, version, masked }) =>
    h(
      "div.held",
      {},
      h("p", {}, h("span.where", {}, spelt(path))),
      lines.length > 0 && h("pre", {}, lines.map(line)),
      !version && h("p", {}, "It is too large to show, or cannot be read. Review it in an editor, then save it."),
      version && !lines.length && h("p", {}, "It was written to, and its lines are the same."),
      masked && h("p", {}, "*** stands for a secret."),
    );
  // The button itself carries the versions, so it can only ever accept the ones that are drawn above it.
  const versions = changes.map((change) => change.version);
  const accept = ({ currentTarget }) => ask("reload", { approve: true, shown: JSON.parse(currentTarget.dataset.shown) });
  const attributes = { "data-shown": JSON.stringify(versions), disabled: Boolean(settling), onclick: accept };
  return [changes.map(file), versions.every(Boolean) && h("button", attributes, "Accept those changes and reload")];
}

/** What still holds the generations from `first` up to `next`. A hold pins an instance, so it goes with its first. */
function holding(first, next, time) {
  const within = (number) => number >= first && number < next;
  const holders = new Map();
  for (const old of state.draining) {
    for (const holder of old.holders) {
      const leased = holder.match(/lease on generation (\d+)\)$/)?.[1];
      if (within(Number(leased ?? old.generation))) holders.set(holder, new Set(holders.get(holder)).add(old.id));
    }
  }
  const answers = state.running.filter((run) => run.generation && run.generation < state.generation && within(run.generation));
  const answer = ({ id, title }) => {
    const link = h("a", { href: href({ view: "", session: id }), "data-key": `answer ${id}` }, title || id);
    return h("p", {}, h("i.dot.busy"), "An answer still streams on this generation: ", link);
  };
  const keeper = ([holder, ids]) => h("p", {}, `${holder} keeps the old `, [...ids].map((id) => rowLink(id, `${time} ${holder}`)));
  return [...answers.map(answer), ...[...holders].map(keeper)];
}
