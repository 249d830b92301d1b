// The dependency graph: all of it as the server laid it out, or the neighbourhood of the selected row.

import { h, show, svg } from "./dom.js";
import { dependants, find, match, meets, oldInstances, selected, selecting, tabStop } from "./inspector_rows.js";
import { Viewport } from "./inspector_viewport.js";
import { href, state } from "./link.js";

const HEIGHT = 26;
const PITCH = 34;
const GUTTER = 44;
const MARGIN = 10;
const MOST_IN_A_COLUMN = 7;
const LEAST_READABLE_SCALE = 0.72;
const widthOf = (id) => id.length * 7.25 + 22;

const canvas = h("div.canvas");
const frame = h("div.list", { id: "graph", role: "group", "aria-label": "Dependency graph" }, canvas);
const viewport = new Viewport(frame, canvas);
const scope = h("div.scope");
const key = (kind, label) => h("span", {}, h(`i.${kind}`), label);
const legend = h("div.legend", {}, key("inject", "injects"), key("uses", "uses"), key("fresh", "new"), key("old", "draining"));

// The controls follow the graph, so that Tab goes from a row in the tree straight to that row here.
export const graphPane = h(
  "section.graph",
  { "aria-label": "Dependencies" },
  frame,
  h("div.heading", {}, h("h2", {}, "Dependencies"), scope, viewport.controls),
  legend,
);
let drawn = {};

export function drawGraph() {
  const rows = state.rows.filter((row) => !row.group && row.state !== "disabled");
  const chosen = rows.includes(selected()) && selected();
  const hasNeighbours = chosen && chosen.providers.length + dependants(chosen).length > 0;
  const isNear = hasNeighbours && state.route.graph !== "all";
  show(canvas, isNear ? neighbourhood(chosen) : whole(rows));
  show(scope, hasNeighbours && [scopeLink("", "Neighbours", isNear), scopeLink("all", "All rows", !isNear)]);

  // The user's zoom lasts until there is another picture to look at. It is measured once the view is shown.
  const picture = `${state.route.view} ${rows.length > 0} ${isNear ? chosen.id : ""}`;
  if (drawn.picture !== picture) queueMicrotask(resetZoom);
  if (drawn.picture !== picture || drawn.id !== chosen.id) queueMicrotask(centreSelection);
  drawn = { picture, id: chosen.id };
}

function resetZoom() {
  viewport.zoom(1, 0, 0);
  viewport.fit(LEAST_READABLE_SCALE);
}

function centreSelection() {
  const current = canvas.querySelector("[aria-current]");
  if (current) viewport.centre(current);
}

function scopeLink(graph, label, current) {
  return h("a", { href: href({ graph }), "data-key": label, "aria-current": current && "true" }, label);
}

function whole(rows) {
  const figures = state.figures ?? [];
  const linked = figures.flatMap((figure) => Object.keys(figure.nodes).map(find));
  const loose = rows.filter((row) => !linked.includes(row));
  const stop = tabStop([...linked, ...loose]);
  const chip = (row) => h(`a.node.${marks(row)}`, selecting(row, stop), row.id);
  return [
    h("div.figures", {}, figures.map((figure) => laidOut(figure, stop))),
    loose.length > 0 && h("div.loose", {}, h("p", {}, "No declared dependency"), loose.map(chip)),
  ];
}

/** A figure gives each row, and each point that a long edge goes through, as `[column, y]`. */
function laidOut({ nodes, edges }, stop) {
  const widths = [];
  for (const [id, [column]] of Object.entries(nodes)) widths[column] = Math.max(widths[column] ?? 0, widthOf(id));
  const left = (column) => widths.slice(0, column).reduce((sum, width) => sum + width, column * GUTTER);
  const slot = ([column, y]) => ({ x: left(column), y, width: widths[column] ?? 0 });
  const boxes = new Map(Object.entries(nodes).map(([id, at]) => [id, { row: find(id), ...slot(at) }]));
  const routes = edges.map(({ from, to, through }) => [boxes.get(from), ...through.map(slot), boxes.get(to)]);
  return drawing([...boxes.values()], routes, stop);
}

/** The rows that need `row` on its left, and those that it needs on its right. */
function neighbourhood(row) {
  const needed = row.providers.map(find).filter((other) => other && other !== row);
  const needing = dependants(row).filter((other) => !needed.includes(other));
  const before = block(needing, 0);
  const centre = { row, x: needing.length ? before.width + GUTTER : 0, y: 0, width: widthOf(row.id) };
  const after = block(needed, centre.x + centre.width + GUTTER);
  const mutual = after.ends.filter((end) => end.row?.providers.includes(row.id));
  const routes = [...[...before.ends, ...mutual].map((end) => [end, centre]), ...after.ends.map((end) => [centre, end])];
  const pens = [before, after].flatMap(({ ends }) => ends.filter((end) => !end.row));
  return h("div.figures.near", {}, drawing([...before.boxes, centre, ...after.boxes], routes, row, pens));
}

/** `rows` from `x` on, around y = 0. Too many for one column go in a pen, at which a single edge ends. */
function block(rows, x) {
  const columns = Math.min(3, Math.ceil(rows.length / MOST_IN_A_COLUMN));
  const depth = Math.ceil(rows.length / columns);
  const width = Math.max(0, ...rows.map((row) => widthOf(row.id)));
  const padding = columns > 1 ? MARGIN : 0;
  const boxes = rows.map((row, index) => ({
    row,
    x: x + padding + Math.floor(index / depth) * (width + MARGIN),
    y: ((index % depth) - (depth - 1) / 2) * PITCH,
    width,
  }));
  if (columns <= 1) return { boxes, width, ends: boxes };
  const pen = { x, y: 0, width: columns * (width + MARGIN) + MARGIN, height: depth * PITCH + MARGIN };
  return { boxes, width: pen.width, ends: [pen] };
}

/** Each of these has its left edge at `x` and its middle at `y`. */
function drawing(boxes, routes, stop, pens = []) {
  const all = [...boxes, ...routes.flat()];
  const reach = (box) => (box.height ?? HEIGHT) / 2 + MARGIN;
  const top = Math.min(...all.map((box) => box.y - reach(box)));
  const height = Math.max(...all.map((box) => box.y + reach(box))) - top;
  const width = Math.max(...all.map((box) => box.x + box.width)) + 2 * MARGIN;
  return svg(
    "svg",
    { width, height, viewBox: `${-MARGIN} ${top} ${width} ${height}` },
    pens.map((pen) => svg("rect.pen", outline(pen))),
    routes.toSorted((a, b) => isLit(a) - isLit(b)).map(edge),
    boxes.map((box) => node(box, stop)),
  );
}

const outline = ({ x, y, width, height = HEIGHT }) => ({ x, y: y - height / 2, width, height, rx: 7 });
const isLit = (route) => route.some((box) => box.row && box.row === selected());

function edge(route) {
  const [from, to] = [route[0], route.at(-1)];
  const forward = from.x < to.x;
  const exit = (box) => (forward ? box.x + box.width : box.x);
  const entry = (box) => (forward ? box.x : box.x + box.width);
  const tip = forward ? 7 : -7;
  let [x, y] = [exit(from), from.y];
  let path = `M${x},${y}`;
  for (const box of route.slice(1)) {
    const end = entry(box) - (box === to ? tip : 0);
    const middle = (x + end) / 2;
    path += ` C${middle},${y} ${middle},${box.y} ${end},${box.y}`;
    [x, y] = [box === to ? end : exit(box), box.y];
    path += ` H${x}`;
  }
  const onlyUses = from.row && to.row && !from.row.inject.some((need) => meets(to.row, need));
  return svg(
    `g.edge.${onlyUses ? "uses" : "inject"}.${isLit(route) ? "lit" : ""}`,
    {},
    svg("path.line", { d: path }),
    svg("path.head", { d: `M${x},${y - 3.5} v7 l${tip},-3.5 z` }),
  );
}

function node(box, stop) {
  const { row } = box;
  return svg(
    `a.node.${marks(row)}`,
    selecting(row, stop),
    oldInstances(row.id).length > 0 && svg("rect.ghost", outline({ ...box, x: box.x + 4, y: box.y - 4 })),
    svg("rect", outline(box)),
    svg("text", { x: box.x + box.width / 2, y: box.y }, row.id),
  );
}

function marks(row) {
  const latest = state.history.findLast((report) => report.started.length && report.kind !== "start");
  const marked = { held: oldInstances(row.id).length, fresh: latest?.started.includes(row.id), dim: !match(row) };
  return [row.state, ...Object.keys(marked).filter((name) => marked[name])].join(".");
}
