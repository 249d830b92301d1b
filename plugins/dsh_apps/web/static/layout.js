// Places one connected graph in layers, each row above those that it needs.

const GAP = 14;
const LAYER = 62;
export const HEIGHT = 28;

/** Split `nodes` into the groups that `edges` connect, largest first. */
export function components(nodes, edges) {
  const groups = new Map(nodes.map((node) => [node, [node]]));
  for (const { from, to } of edges) {
    const [kept, merged] = [groups.get(from), groups.get(to)];
    if (kept === merged) continue;
    for (const node of merged) groups.set(node, kept).get(node).push(node);
  }
  return [...new Set(groups.values())].sort((a, b) => b.length - a.length);
}

/** Give each node (`{width}`) an `x` and `y`, and each edge (`{from, to}`) the `points` that it passes through. */
export function place(nodes, edges) {
  // `uses` may form cycles. An edge that closes one is laid out as if it pointed the other way.
  const finished = [];
  const seen = new Set();
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    edges.filter((edge) => edge.from === node).forEach((edge) => visit(edge.to));
    node.rank = finished.push(node);
  };
  [...nodes].reverse().forEach(visit);
  const links = edges.map((edge) => (edge.from.rank > edge.to.rank ? [edge.from, edge.to, edge] : [edge.to, edge.from, edge]));

  for (const node of finished.toReversed()) {
    node.layer = Math.max(0, ...links.filter(([, lower]) => lower === node).map(([upper]) => upper.layer + 1));
  }
  for (const node of finished) {
    const below = links.filter(([upper]) => upper === node).map(([, lower]) => lower.layer - 1);
    if (below.length && !links.some(([, lower]) => lower === node)) node.layer = Math.min(...below);
  }

  // An edge that skips layers gets a narrow stand-in on each, which keeps it clear of the rows there.
  const layers = [];
  const add = (node) => ((layers[node.layer] ??= []).push(Object.assign(node, { x: 0, near: [] })), node);
  nodes.forEach(add);
  for (const [upper, lower, edge] of links) {
    const chain = [upper];
    while (chain.at(-1).layer + 1 < lower.layer) chain.push(add({ width: 0, layer: chain.at(-1).layer + 1 }));
    chain.push(lower);
    chain.slice(1).forEach((node, index) => (node.near.push(chain[index]), chain[index].near.push(node)));
    edge.points = upper === edge.from ? chain : chain.reverse();
  }

  for (let pass = 0; pass < 40; pass++) {
    for (const layer of pass % 2 ? layers.toReversed() : layers) {
      for (const node of layer) {
        const side = pass < 8 ? node.near.filter((other) => other.layer < node.layer === (pass % 2 === 0)) : node.near;
        node.wish = side.length ? side.reduce((sum, other) => sum + other.x, 0) / side.length : node.x;
      }
      spread(layer.sort((a, b) => a.wish - b.wish));
    }
  }

  const all = layers.flat();
  const left = Math.min(...all.map((node) => node.x - node.width / 2));
  for (const node of all) Object.assign(node, { x: node.x - left, y: node.layer * LAYER + HEIGHT / 2 });
  return { width: Math.max(...all.map((node) => node.x + node.width / 2)), height: (layers.length - 1) * LAYER + HEIGHT };
}

/** Put each node at its wish. Neighbours that would overlap move as one block, to the mean of their wishes. */
function spread(layer) {
  const blocks = [];
  let offset = 0;
  for (const node of layer) {
    node.x = offset + node.width / 2;
    offset += node.width + GAP;
    let block = { nodes: [node], shift: node.wish - node.x };
    while (blocks.length && blocks.at(-1).shift >= block.shift) {
      const nodes = [...blocks.pop().nodes, ...block.nodes];
      block = { nodes, shift: nodes.reduce((sum, other) => sum + other.wish - other.x, 0) / nodes.length };
    }
    blocks.push(block);
  }
  for (const { nodes, shift } of blocks) for (const node of nodes) node.x += shift;
}
