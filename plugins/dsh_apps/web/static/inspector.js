// The inspector view: the tree, its graph, one row in detail, and the timeline of generations.

import { $, h } from "./dom.js";
import { detail, drawDetail } from "./inspector_detail.js";
import { drawGraph, graphPane } from "./inspector_graph.js";
import { filter } from "./inspector_rows.js";
import { drawTimeline, timelinePane } from "./inspector_timeline.js";
import { drawTree, tree } from "./inspector_tree.js";
import { on } from "./link.js";

$("inspector").replaceChildren(
  h("aside", { "aria-label": "Rows" }, filter, tree),
  h("div.stage", {}, graphPane, detail),
  timelinePane,
);

on("rows draining route", drawTree);
on("rows figures draining history route", drawGraph);
on("rows draining route", drawDetail);
on("rows draining history amendments review running generation route", drawTimeline);

filter.oninput = () => {
  drawTree();
  drawGraph();
  drawDetail();
};
