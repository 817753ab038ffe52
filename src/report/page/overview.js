// The first view: each panel's figures, what is wrong there, and its map.

const pendingCount = (panel) => panel.waits.reduce((sum, wait) => sum + wait.count, 0);

function headlineFigures(panel) {
  const { summary, changes } = panel;
  const [pending, toChanges] = [pendingCount(panel), address("changes", {}, panel)];
  const ifAny = (count, noun, verb) => count > 0 && figure(number(count), `${noun}${count === 1 ? "" : "s"} ${verb}`, toChanges);
  return h("div", { class: "figures" },
    figure(`${number(summary.nodesUsed)} of ${number(summary.nodes)}`, changes?.timeline ? "nodes in use at the peak" : "nodes in use", address("nodes", {}, panel)),
    figure(number(summary.pods), summary.pods === 1 ? "pod" : "pods"),
    figure(number(pending), changes?.timeline ? "never placed" : "pending", address("pending", {}, panel), pending > 0),
    ifAny(panel.freed.size, "node", "freed"),
    ifAny(panel.added.size, "node", "added"),
    ifAny(panel.evictions.total, "pod", "evicted"),
    ifAny(panel.moves.total, "pod", "moved"),
    changes?.cost?.monthlySaving > 0 && figure(twoDecimals.format(changes.cost.monthlySaving), "saved a month", toChanges));
}

function problems(panel) {
  const item = (key, kind, ...content) => h("li", { key, class: kind }, content);
  const ofNodes = NODE_MARKS.filter(({ kind }) => kind === "bad" || kind === "warning").map(({ id, label, kind, applies }) => {
    const nodes = panel.nodes.filter((node) => applies(node, panel));
    if (nodes.length === 1) return item(id, kind, linkTo("node", nodes[0].name, panel), ` is ${label}.`);
    return nodes.length > 0 && item(id, kind, link("nodes", { show: id }, panel, counted(nodes.length, "node")), ` are ${label}.`);
  });
  const ofPods = panel.waits.map(({ reason, count, pods }) => {
    const subject = count === 1 ? linkTo("pod", pods[0], panel) : link("pending", { message: reason }, panel, counted(count, "pod"));
    return item(reason, "warning", subject, count === 1 ? " is pending: " : " are pending: ", reason);
  });
  const ofQueues = panel.queues.filter((queue) => queue.problem ?? queue.warning).map(({ name, problem, warning }) =>
    item(`queue ${name}`, problem ? "bad" : "warning", "The queue ", linkTo("queue", name, panel), problem ? ` is not ready: ${problem}.` : ` works, but ${warning}.`));
  const all = [...ofNodes.slice(0, 3), ...ofQueues, ...ofPods, ...ofNodes.slice(3)].filter(Boolean);
  if (all.length === 0) return quiet("No pod is pending, and no node or queue has a fault.");
  return limited(`problems ${panel.index}`, all, "finding", (shown) => h("ul", { class: "problems" }, shown), 8);
}

function resourceUse(panel) {
  return longTable(`Resources, ${panel.title}`, "resource", [
    ["On the nodes in use", ({ name }) => name],
    ["", ({ utilization }) => bar(utilization, 1), "gauge"],
    ["requested", ({ utilization }) => percent(utilization), "number"],
    ["stranded", ({ name, stranded }) => amount(name, stranded), "number"],
  ], panel.summary.resources, 8);
}

function spread(panel) {
  const { workloads, onOneNode, inOneZone, exposed } = panel.summary.spread;
  const columns = [["Workload", ({ workload }) => workload], ["All its pods are in", ({ node, zone }) => (node ? linkTo("node", node, panel) : `the zone ${zone}`)]];
  return workloads > 0 && [
    h("h3", { key: "spread" }, "Spread"),
    h("p", { key: "spread" }, `Of ${counted(workloads, "replicated workload")}, ${number(onOneNode)} ${onOneNode === 1 ? "is" : "are"} all on one node, and ${number(inOneZone)} all in one zone.`),
    exposed.length > 0 && longTable(`Exposed workloads, ${panel.title}`, "workload", columns, exposed, 5, ({ workload }) => workload),
  ];
}

function placedBy(panel) {
  const columns = [
    ["Placed by", ({ scheduler }) => scheduler || "default-scheduler"],
    ["pods", ({ pods }) => number(pods), "number"],
    ["nodes", ({ nodes }) => number(nodes), "number"],
  ];
  return panel.schedulers.length > 1 && longTable(`Schedulers, ${panel.title}`, "scheduler", columns, panel.schedulers, 8, ({ scheduler }) => scheduler);
}

function mapControls(route) {
  const { panels } = route;
  const resources = [...new Set(panels.flatMap((panel) => panel.resources))];
  return h("div", { class: "controls" },
    choice("Colour by", "resource", [["", "fullest resource"], ...resources.map((name) => [name, name])], route),
    choice("Order by", "order", [["", "name"], ["use", "use"]], route),
    panels[0].topologyLevels.length > 0 && choice("Group by", "group", [["", "zone"], ["rack", "rack"]], route),
    legend(panels, route.resource));
}

views.overview = {
  title: () => "Overview",
  showsAllPanels: true,
  content(route) {
    const { panels, notes } = route;
    const most = Math.max(...panels.map((panel) => panel.nodes.length));
    const size = most <= 60 ? 42 : most <= 400 ? 20 : most <= 2000 ? 12 : 8;
    const section = (panel) => h("section", { class: "card panel", key: panel.index },
      h("div", { class: "headline" }, h("h2", { class: isLive && "unseen" }, panel.title), headlineFigures(panel)),
      h("div", { class: "cluster" }, nodeMap(panel, route, size), timelineCharts(panel)),
      h("div", { class: "findings" }, h("h3", {}, "Needs attention"), problems(panel), resourceUse(panel), placedBy(panel), spread(panel)));
    return [
      mapControls(route),
      h("div", { class: panels.length > 1 ? "panels" : "panels alone" }, panels.map(section)),
      notes.length > 0 && card("Notes", h("ul", {}, notes.map((note) => h("li", {}, note)))),
    ];
  },
};
