// What a simulation or the running berth has changed: savings, evictions, moves, and a replay's course.

// `{}` stands for the pod that the eviction was for.
const EVICTION_CAUSES = {
  priority: "Preempted by {}, which has a higher priority.",
  reclaim: "Its queue had borrowed the room, and {} reclaimed it.",
  override: "{} reclaimed the room for a guarantee, and had waited too long for a disruption budget.",
  backfill: "It was backfilled onto room that is reserved for {}.",
  release: "The rest of its gang could not be placed in time.",
  move: "It was moved to another node.",
  orphan: "It had been moved, and its ReplicaSet has since been deleted.",
};

const timeColumn = (items) =>
  (isLive && ["When", ({ at }) => timestamp(at)]) || (items[0]?.seconds !== undefined && ["After", ({ seconds }) => duration(seconds), "number"]);
const changeKey = ({ pod, node, step, at, seconds }) => [pod, node, step, at, seconds].join(" ");

function evictionTable(evictions, panel) {
  const why = ({ cause, by, why }) => {
    const [before, after] = EVICTION_CAUSES[cause].split("{}");
    return [badge(cause), " ", before, after !== undefined && [linkTo("pod", by, panel), after], why && ` ${why}`];
  };
  const columns = [["Pod", ({ pod }) => linkTo("pod", pod, panel)], timeColumn(evictions), ["From", ({ node }) => linkTo("node", node, panel)], ["Why", why, "prose"]];
  return longTable("Evictions", "eviction", columns, evictions, 25, changeKey);
}

function moveTable(moves, panel) {
  const node = (heading, field) => [heading, (move) => linkTo("node", move[field], panel)];
  return longTable("Moves", "move", [["Pod", ({ pod }) => linkTo("pod", pod, panel)], timeColumn(moves), node("From", "from"), node("To", "to")], moves, 25, changeKey);
}

function changeCard(title, { kept, total }, show, panel) {
  const dropped = total > kept.length && quiet(`berth keeps the latest ${number(kept.length)} of the ${number(total)} since it started.`);
  return card(title, kept.length > 0 ? show(kept, panel) : quiet("None."), dropped);
}

function chart(label, values, stepSeconds, show) {
  const most = Math.max(...values);
  const height = (value) => (100 - (96 * value) / (most || 1)).toFixed(1);
  const outline = values.map((value, index) => `V${height(value)}H${index + 1}`).join("");
  const length = duration(stepSeconds * values.length);
  const description = `${label} over ${length}: up to ${show(most)}, after ${duration(stepSeconds * values.indexOf(most))}`;
  return h("figure", { key: label },
    h("figcaption", {}, `${label} `, h("span", {}, `up to ${show(most)}`)),
    h("svg", { viewBox: `0 0 ${values.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": description }, h("path", { d: `M0 100${outline}V100Z` })),
    h("p", { class: "axis" }, h("span", {}, "start"), h("span", {}, duration((stepSeconds * values.length) / 2)), h("span", {}, length)));
}

function timelineCharts(panel) {
  const timeline = panel.changes?.timeline;
  if (!timeline) return null;
  const count = (value) => number(Math.ceil(value));
  const requested = Object.entries(timeline.requested).sort(([a], [b]) => isDevice(b) - isDevice(a));
  const series = [
    ["Nodes in use", timeline.nodesUsed, count],
    ["Pods waiting", timeline.podsWaiting, count],
    ["Pods running", timeline.podsRunning, count],
    ...requested.map(([name, values]) => [`${name} requested`, values, (value) => amount(name, Math.round(value))]),
  ];
  const charts = (shown) => h("div", { class: "charts" }, shown.map(([label, values, show]) => chart(label, values, timeline.stepSeconds, show)));
  return [
    h("h3", {}, "Over time ", h("span", {}, `means of ${duration(Math.max(1, timeline.stepSeconds))} each`)),
    limited(`charts ${panel.index}`, series, "chart", charts, 6),
  ];
}

function simulatedSavings(panel) {
  const { before, after, unit, coresBefore, coresAfter, byType } = panel.changes.cost;
  const columns = [
    ["Type", ({ type }) => type],
    ["Freed", ({ nodesFreed }) => number(nodesFreed), "number"],
    ["Opened", ({ nodesOpened }) => number(nodesOpened), "number"],
    ["Cores saved", ({ cores }) => number(cores), "number"],
    [`Saved ${costUnit(unit)}`, ({ saving }) => cost(saving, unit), "number"],
  ];
  return card("Cost of the nodes in use",
    h("div", { class: "figures" },
      before > 0 && figure(cost(before, unit), "before"),
      figure(cost(after, unit), before > 0 ? "after" : costUnit(unit)),
      before > 0 && figure(cost(Math.abs(before - after), unit), `${before < after ? "more" : "saved"} ${costUnit(unit)}`),
      figure(before > 0 ? `${number(coresBefore)} to ${number(coresAfter)}` : number(coresAfter), "cores")),
    before > 0 && byType.length > 0 && longTable("Savings", "type", columns, byType, 25, ({ type }) => type));
}

function simulatedChanges(panel) {
  const { pinned, moves, cost: { unit } } = panel.changes;
  const nodeCard = (title, names) => names.size > 0 && card(title, nodeTable(title, panel.nodes.filter((node) => names.has(node.name)), panel, 25));
  const pinnedColumns = [
    ["Node", ({ node }) => linkTo("node", node, panel)],
    [`Could save ${costUnit(unit)}`, ({ saving }) => saving > 0 && cost(saving, unit), "number"],
    ["It stays because", ({ reason }) => reason, "prose"],
  ];
  return [
    simulatedSavings(panel),
    changeCard("Evictions", panel.evictions, evictionTable, panel),
    moves && changeCard("Moves", panel.moves, moveTable, panel),
    nodeCard("Nodes added", panel.added),
    nodeCard("Nodes freed", panel.freed),
    pinned?.length > 0 && card("Nodes that stay", longTable("Nodes that stay", "node", pinnedColumns, pinned, 25, ({ node }) => node)),
  ];
}

function liveChanges(panel) {
  const { costs: { unit, inUse, empty }, nodesEmptied, nodeSteps, isLeader } = panel.changes;
  const stepColumns = [["Node", ({ node }) => linkTo("node", node, panel)], timeColumn(), ["What", ({ step, why }) => [badge(step), " ", why], "prose"]];
  return [
    quiet(isLeader ? "These are the changes that this berth has made since it started." : "This replica is on standby. Only the leader evicts and moves pods, so open its page to see those."),
    card(`Cost ${costUnit(unit)}`, h("div", { class: "figures" },
      figure(cost(inUse, unit), "the nodes in use", address("nodes", { show: "inUse" })),
      figure(cost(empty, unit), "saved if the nodes with no workload were removed", address("nodes", { show: "idle" })),
      figure(number(nodesEmptied), `${nodesEmptied === 1 ? "node" : "nodes"} emptied by moves`))),
    changeCard("Evictions", panel.evictions, evictionTable, panel),
    changeCard("Moves", panel.moves, moveTable, panel),
    nodeSteps.total > 0 && changeCard("Emptying nodes", nodeSteps, (steps) => longTable("Emptying nodes", "step", stepColumns, steps, 25, changeKey)),
  ];
}

views.changes = {
  title: () => "Changes",
  content({ panel }) {
    if (!panel.changes) return card("", quiet("This is the cluster before the simulation, so nothing has changed."));
    return isLive ? liveChanges(panel) : simulatedChanges(panel);
  },
};
