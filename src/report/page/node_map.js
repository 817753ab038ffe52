// The map: one tile for each node, coloured by how full it is and marked with what else there is to know.

// Less than this part of a node's cpu or memory is stranded on most full nodes, and gets no mark.
const STRANDED_WORTH_A_MARK = 0.1;
const AUTOMATIC_TAINT = /^node\.kubernetes\.io\/(unschedulable|not-ready|unreachable)[:=]/;

function isStranded(node, panel, resource) {
  return (node.stranded ?? []).some((position) => {
    const [name, [requested, allocatable]] = [panel.resources[position], node.levels[position]];
    return (!resource || resource === name) && (isDevice(name) || allocatable - requested >= STRANDED_WORTH_A_MARK * allocatable);
  });
}

const fault = (id, label, kind) => ({ id, label, kind, applies: (node) => node.faults?.includes(id) });

// The most serious first. `label` follows "node is" or "nodes are".
const NODE_MARKS = [
  fault("notReady", "not ready", "bad"),
  fault("overAllocated", "over-allocated", "bad"),
  fault("unreadable", "unreadable", "bad"),
  fault("noPodSlot", "out of pod slots", "warning"),
  fault("beingRemoved", "being removed", "warning"),
  { id: "cordoned", label: "cordoned", kind: "warning", applies: (node) => node.cordoned },
  { id: "stranded", label: "partly stranded", kind: "warning", applies: isStranded },
  { id: "tainted", label: "tainted", applies: (node) => node.taints?.some((taint) => !AUTOMATIC_TAINT.test(taint)) },
  { id: "reserved", label: "reserved", applies: (node) => node.reserved > 0 },
  { id: "added", label: "added", kind: "good", applies: (node, panel) => panel.added.has(node.name) },
  { id: "freed", label: "freed", kind: "good", applies: (node, panel) => panel.freed.has(node.name) },
];

const marksOf = (node, panel, resource) => NODE_MARKS.filter((mark) => mark.applies(node, panel, resource));
const nodeBadges = (node, panel) => marksOf(node, panel).flatMap(({ label, kind }) => [badge(label, kind), " "]);

// Each resource that the node has or is asked for.
function levelsOf(node, panel) {
  const levels = node.levels.map(([requested, allocatable], position) => ({ name: panel.resources[position], requested, allocatable, position }));
  return levels.filter(({ requested, allocatable }) => requested + allocatable > 0);
}

// How full a node is in a resource, or else in its fullest. It is undefined if the node has none of it.
function fullness(node, panel, resource) {
  const levels = resource ? [node.levels[panel.resources.indexOf(resource)] ?? [0, 0]] : node.levels;
  let fullest;
  for (const [requested, allocatable] of levels) {
    if (allocatable > 0) fullest = Math.max(fullest ?? 0, requested / allocatable);
  }
  return fullest;
}

function shadeOf(node, full) {
  if (full === undefined) return "lacking";
  return node.inUse ? `shade${Math.min(4, Math.floor(5 * full))}` : "idle";
}

// The node of each panel's map that the Tab key goes to.
const currentTile = new Map();

function tile(node, panel, { resource, size, tabStop }) {
  const [full, marks] = [fullness(node, panel, resource), marksOf(node, panel, resource)];
  const shade = shadeOf(node, full);
  const state = { lacking: `no ${resource ?? "resources"}`, idle: "no workload" }[shade] ?? `${percent(full)} requested`;
  const text = size > 30 && !node.faults?.includes("notReady") && ({ lacking: "–", idle: "" }[shade] ?? percent(full));
  return h("a", {
    key: node.name,
    about: { node, panel },
    class: ["node", shade, ...marks.map(({ id }) => id)].join(" "),
    href: address("node", { name: node.name }, panel),
    "aria-label": [`${node.name}: ${state}`, ...marks.map(({ label }) => label)].join(", "),
    tabindex: node.name === tabStop ? 0 : -1,
  }, text ? [text] : []);
}

function grouped(items, nameOf) {
  return [...Map.groupBy(items, (item) => nameOf(item) ?? "")].sort(([a], [b]) => naturally(a, b));
}

// A level whose label the node lacks is "(none)".
const domainName = (node) => (node.domains?.some(Boolean) ? node.domains.map((name) => name ?? "(none)").join(" / ") : "(none)");

function nodeMap(panel, route, size) {
  const { resource, order, group } = route;
  const rank = new Map(order === "use" ? panel.nodes.map((node) => [node, node.inUse ? (fullness(node, panel, resource) ?? -2) : -1]) : []);
  const nodes = order === "use" ? panel.nodes.toSorted((a, b) => rank.get(b) - rank.get(a)) : panel.nodes;
  const inner = group === "rack" ? domainName : (node) => node.zone;
  const pools = grouped(nodes, (node) => node.pool).map(([name, members]) => [name, members, grouped(members, inner)]);
  if (pools.length === 0) return quiet("There are no nodes.");
  const tabStop = panel.byName.has(currentTile.get(panel.index)) ? currentTile.get(panel.index) : pools[0][2][0][1][0].name;
  const zone = ([name, members]) =>
    h("div", { class: "zone", key: name }, h("span", {}, name), h("div", { class: "nodes" }, members.map((node) => tile(node, panel, { resource, size, tabStop }))));
  const pool = ([name, members, zones]) => [
    h("h3", { key: name }, `${name || "Nodes"} `, h("span", {}, `${number(members.filter((node) => node.inUse).length)} of ${number(members.length)} in use`)),
    h("div", { class: "zones", key: name }, zones.map(zone)),
  ];
  const style = `--size:${size}px;--gap:${size > 12 ? 3 : 1}px`;
  return h("div", { class: size > 12 ? "map" : "map small", style, role: "group", "aria-label": "Nodes. The arrow keys move between them.", onkeydown: moveOnMap }, pools.map(pool));
}

function legend(panels, resource) {
  const key = (classes, text) => h("span", { key: text }, classes.map((name) => h("i", { class: `node ${name}` })), text);
  const anyNode = (test) => panels.some((panel) => panel.nodes.some((node) => test(node, panel, resource)));
  return h("p", { class: "legend" },
    key(["idle"], "no workload"),
    key(["shade0", "shade1", "shade2", "shade3", "shade4"], "0 to 100% requested"),
    resource && anyNode((node, panel) => fullness(node, panel, resource) === undefined) && key(["lacking"], `has no ${resource}`),
    NODE_MARKS.filter((mark) => anyNode(mark.applies)).map(({ id, label }) => key([id === "freed" ? "idle freed" : `shade1 ${id}`], label)));
}

// The tile in the next row, above for a `step` of -1 or below for 1, that is nearest to this one's column.
function tileInNextRow(tiles, index, step) {
  const from = tiles[index].getBoundingClientRect();
  let best, leastDistance = Infinity;
  for (let other = index + step; tiles[other]; other += step) {
    const box = tiles[other].getBoundingClientRect();
    const [down, across] = [step * (box.top - from.top), Math.abs(box.left - from.left)];
    if (down > 0 && down + 3 * across < leastDistance) [best, leastDistance] = [tiles[other], down + 3 * across];
    if (best && across === 0) break;
  }
  return best;
}

function moveOnMap(event) {
  const tiles = [...event.currentTarget.querySelectorAll(".node")];
  const index = tiles.indexOf(event.target);
  const find = {
    ArrowLeft: () => tiles[index - 1],
    ArrowRight: () => tiles[index + 1],
    ArrowUp: () => tileInNextRow(tiles, index, -1),
    ArrowDown: () => tileInNextRow(tiles, index, 1),
    Home: () => tiles[0],
    End: () => tiles.at(-1),
  }[event.key];
  if (!find || index < 0 || event.altKey || event.metaKey) return;
  event.preventDefault();
  find()?.focus();
}

// Makes the tile that has the focus its map's one stop for the Tab key.
function followFocus({ target }) {
  const about = described.get(target)?.about;
  if (!about) return;
  currentTile.set(about.panel.index, about.node.name);
  for (const element of [...target.closest(".map").querySelectorAll("[tabindex='0']"), target]) {
    setAttributes(element, { ...described.get(element), tabindex: element === target ? 0 : -1 });
  }
}

function showTip({ target }) {
  const [tip, about] = [byId("tip"), described.get(target)?.about];
  tip.hidden = !about;
  if (!about) return;
  const { node, panel } = about;
  const level = ({ name, requested, allocatable }) => [name, `${amount(name, requested)} of ${amount(name, allocatable)}`];
  const place = [node.pool, node.zone, counted(node.pods, "pod")].filter(Boolean).join(" · ");
  patch(tip, [h("b", {}, node.name), " ", nodeBadges(node, panel), quiet(place), facts(levelsOf(node, panel).map(level))]);
  const box = target.getBoundingClientRect();
  const fitsBelow = box.bottom + 8 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${fitsBelow ? box.bottom + 8 : box.top - tip.offsetHeight - 8}px`;
}
