// The inspector view: the tree, its graph, one row in detail, and the timeline of generations.

import { $, count, h, show, svg } from "./dom.js";
import { components, HEIGHT, place } from "./layout.js";
import { ask, href, on, state } from "./link.js";

const COMMITS = ["start", "reload", "change"];
const TONES = { active: "good", failed: "bad", loading: "busy", pending: "warn", draining: "warn" };
const find = (id) => state.rows.find((row) => row.id === id);
const draining = (id) => state.draining.filter((old) => old.id === id);
const matches = (row) => [row.id, row.name, ...row.provides].join(" ").toLowerCase().includes($("filter").value.toLowerCase());
const linkTo = (id) => (find(id) ? h("a.chip", { href: href({ row: id }), "data-key": id }, id) : h("span.chip", {}, id));
const meets = (provider, need) => provider.provides.includes(need.replace(/\?$/, ""));

/** `file:line`. Outside the working folder the file's folders are left for the tooltip. */
const source = (where) => h("span.where", { title: where }, where.replace(/^~?\/.*\/([^/]+\/[^/]+)$/, "…/$1") || "set in code");

/** What makes an element select `row`. The selected one, or else the `first`, is its list's stop for Tab. */
function selecting(row, first, among) {
  const chosen = row.id === state.route.row;
  const stop = among.some((other) => other.id === state.route.row) ? chosen : first;
  return { href: href({ row: chosen ? "" : row.id }), "data-key": row.id, tabindex: stop ? 0 : -1, "aria-current": chosen && "true" };
}

function drawTree() {
  const parents = (row) => (find(row.parent) ? [find(row.parent), ...parents(find(row.parent))] : []);
  const wanted = new Set(state.rows.filter(matches).flatMap((row) => [row, ...parents(row)]));
  const rows = state.rows.filter((row) => wanted.has(row));
  const entry = (row, index) =>
    h(
      `a.${row.group ? "group" : ""}.${row.state}`,
      selecting(row, index === 0, rows),
      parents(row).map(() => h("i.indent")),
      !row.group && h(`i.dot.${TONES[row.state] ?? ""}`),
      h("span", {}, row.id),
      draining(row.id).length > 0 && h("small.tag.warn", {}, "draining"),
      !["active", "group"].includes(row.state) && h("small", {}, row.state),
    );
  show($("tree"), rows.length ? rows.map(entry) : h("p.faint", {}, "No row matches."));
}

function curve(points) {
  const half = (points[0].y < points[1].y ? HEIGHT : -HEIGHT) / 2;
  const steps = points.slice(1).map((to, index) => {
    const from = points[index];
    // Each end leans towards the other, so that edges which share a row do not share a point.
    const lean = (node, other) => node.x + Math.max(-node.width / 3, Math.min(node.width / 3, (other.x - node.x) / 5)) + (node.width && half < 0 ? 10 : 0);
    const [x1, y1, x2, y2] = [lean(from, to), from.y + half, lean(to, from), to.y - half * (to.width ? 1.3 : 1)];
    const path = `${index ? "L" : "M"}${x1},${y1} C${x1},${(y1 + y2) / 2} ${x2},${(y1 + y2) / 2} ${x2},${y2}`;
    return [path, `M${x2 - 3.5},${y2 - half / 7} h7 l-3.5,${half / 2.3} z`];
  });
  return [svg("path.line", { d: steps.map(([path]) => path).join(" ") }), svg("path.head", { d: steps.at(-1)[1] })];
}

function drawGraph() {
  const rows = state.rows.filter((row) => !row.group && row.state !== "disabled");
  const nodes = new Map(rows.map((row) => [row.id, { row, width: row.id.length * 7.25 + 22 }]));
  const edges = rows.flatMap((row) =>
    row.providers.filter((id) => nodes.has(id) && id !== row.id).map((id) => {
      const kind = row.inject.some((need) => meets(find(id), need)) ? "inject" : "uses";
      return { from: nodes.get(row.id), to: nodes.get(id), kind };
    }),
  );
  const chosen = nodes.get(state.route.row);
  const touches = (edge) => edge.from === chosen || edge.to === chosen;
  const latest = state.history.findLast((report) => report.started.length && report.kind !== "start");
  const marks = ({ row }) =>
    [row.state, draining(row.id).length && "held", latest?.started.includes(row.id) && "fresh", !matches(row) && "dim"].filter(Boolean).join(".");

  const groups = components([...nodes.values()], edges);
  const figure = (members) => {
    const own = edges.filter((edge) => members.includes(edge.from));
    const { width, height } = place(members, own);
    const box = (node) => {
      const shape = { x: node.x - node.width / 2, y: node.y - HEIGHT / 2, width: node.width, height: HEIGHT, rx: 7 };
      return svg(
        `a.node.${marks(node)}`,
        selecting(node.row, node === groups[0][0], rows),
        draining(node.row.id).length > 0 && svg("rect.ghost", { ...shape, x: shape.x + 5, y: shape.y - 5 }),
        svg("rect", shape),
        svg("text", { x: node.x, y: node.y }, node.row.id),
      );
    };
    const lines = own.map((edge) => svg(`g.edge.${edge.kind}.${touches(edge) ? "lit" : ""}`, {}, curve(edge.points)));
    return svg("svg", { width: width + 16, height: height + 16, viewBox: `-8 -8 ${width + 16} ${height + 16}` }, lines, members.map(box));
  };
  const loose = groups.filter((members) => members.length === 1).flat();
  const chip = (node) => h(`a.node.${marks(node)}`, selecting(node.row, node === groups[0][0], rows), node.row.id);
  show(
    $("graph"),
    h("div.figures", {}, groups.filter((members) => members.length > 1).map(figure)),
    loose.length > 0 && h("div.loose", {}, h("h3", {}, "No declared dependency"), loose.map(chip)),
  );
}

function drawDetail() {
  const row = find(state.route.row);
  if (!row) return show($("detail"), h("p.faint", {}, "Select a row to see its config, and the file and line of each value."));
  const need = (name) => {
    const provider = row.providers.map(find).find((other) => other && meets(other, name));
    return provider ? h("a.chip", { href: href({ row: provider.id }), title: `from ${provider.id}` }, name) : h("span.chip.absent", { title: "Nothing provides it" }, name);
  };
  const facts = {
    Provides: row.provides.map((name) => h("span.chip", {}, name)),
    Injects: row.inject.map(need),
    Uses: row.uses.map(need),
    "Needed by": state.rows.filter((other) => other.providers.includes(row.id)).map((other) => linkTo(other.id)),
    Contains: state.rows.filter((other) => other.parent === row.id).map((other) => linkTo(other.id)),
    Effects: row.effects.map((label) => h("span.chip", {}, label)),
    "Old one held by": draining(row.id).flatMap((old) => old.holders.map((holder) => h("span.tag.warn", {}, holder))),
  };
  const value = ({ key, text, where }) => h("tr", {}, h("th", { scope: "row" }, key.replace(/^config\./, "")), h("td", {}, text), h("td", {}, source(where)));
  show(
    $("detail"),
    h(
      "header",
      {},
      h("h3", {}, row.id),
      h(`span.tag.${TONES[row.state] ?? ""}`, {}, row.state, row.generation > 0 && ` since generation ${row.generation}`),
      row.name !== row.id && h("code", {}, row.name),
      source(row.where),
    ),
    h("dl", {}, Object.entries(facts).map(([label, chips]) => chips.length > 0 && h("div", {}, h("dt", {}, label), h("dd", {}, chips)))),
    row.values.length ? h("table", { "aria-label": "Config" }, row.values.map(value)) : h("p.faint", {}, "No config is set."),
  );
}

function commit({ started, stopped, changes, kind }) {
  const verbs = {
    restarted: started.filter((id) => stopped.includes(id)),
    started: started.filter((id) => !stopped.includes(id)),
    stopped: stopped.filter((id) => !started.includes(id)),
  };
  if (kind === "start") return h("p", {}, `Started ${count(started.length, "row")}.`);
  const edit = ({ row, key, old, new: now }) =>
    h("p.edit", {}, h("span", {}, `${row}: ${key.replace(/^config\./, "")}`), old && h("del", {}, old), now && h("ins", {}, now));
  return [
    Object.entries(verbs).map(([verb, ids]) => ids.length > 0 && h("p", {}, h("span.verb", {}, verb), ids.map(linkTo))),
    !started.length && !stopped.length && h("p", {}, "No row restarted."),
    changes.map(edit),
  ];
}

function refusal({ generation, problems }, latest) {
  const held = latest && problems.some(({ where, message }) => !where && message.includes("needs your approval"));
  const problem = ({ where, stage, message }) => {
    const [summary, frames] = message.split(/\n(?=  File ")(.*)/s);
    return h("div.problem", {}, where && h("p", {}, source(where), h("span.verb", {}, stage)), h("div", {}, summary), frames && h("pre", {}, frames.replace(/^  /gm, "")));
  };
  return [
    problems.map(problem),
    h("p", {}, `Nothing changed. Generation ${generation} kept serving.`),
    held && h("button", { onclick: () => ask("reload", { approve: true }) }, "Accept those changes and reload"),
  ];
}

/** What still holds the generations from `first` up to `next`. A hold pins an instance, so it goes with its first. */
function holding(first, next) {
  const within = (number) => number >= first && number < next;
  const holders = new Map();
  for (const old of state.draining) {
    for (const holder of old.holders) {
      if (within(Number(holder.match(/lease on generation (\d+)\)$/)?.[1] ?? old.generation))) {
        holders.set(holder, [...(holders.get(holder) ?? []), old.id]);
      }
    }
  }
  const answers = state.running.filter((run) => run.generation && run.generation < state.generation && within(run.generation));
  return [
    ...answers.map(({ id, title }) => h("p", {}, h("i.dot.busy"), "An answer still streams on this generation: ", h("a", { href: href({ view: "", session: id }) }, title || id))),
    ...[...holders].map(([holder, ids]) => h("p", {}, `${holder} keeps the old `, [...new Set(ids)].map(linkTo))),
  ];
}

function drawTimeline() {
  let next = Infinity;
  const entry = (report, index) => {
    const { kind, generation, time, seconds } = report;
    const clock = new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });
    const head = (title, tag, extra = "") => h("header", {}, h("h3", {}, title), tag, h("time", {}, clock + extra));
    if (kind === "refused") return h("li.bad", {}, head("Edit refused"), refusal(report, next === Infinity));
    if (kind === "fault") return h("li.bad", {}, head("Fault"), h("pre", {}, report.message));
    if (kind === "warning") return h("li", {}, head("Warning"), h("pre", {}, report.message));
    // The oldest commit that is remembered also answers for those before it.
    const oldest = !state.history.slice(0, -index - 1).some((other) => COMMITS.includes(other.kind));
    if (!oldest && !report.started.length && !report.stopped.length) return h("li", {}, head("Reloaded"), commit(report));
    const held = holding(oldest ? 0 : generation, next);
    const [tone, label] = next === Infinity ? ["good", "serving"] : held.length ? ["warn", "draining"] : [""];
    next = generation;
    const title = head(`Generation ${generation}`, label && h(`span.tag.${tone}`, {}, label), ` · ${Math.round(seconds * 1000)} ms`);
    return h(`li.${tone}`, {}, title, commit(report), held.length > 0 && h("div.holders", {}, held));
  };
  show($("timeline"), state.history.toReversed().map(entry));
}

function draw() {
  drawTree();
  drawGraph();
  drawDetail();
}

on("rows draining history route", draw);
on("rows draining history running generation route", drawTimeline);
on("route", () => {
  for (const pane of ["tree", "graph", "detail"]) $(pane).querySelector("[aria-current], header")?.scrollIntoView({ block: "nearest" });
});
$("filter").oninput = draw;
$("reload").onclick = () => ask("reload");
