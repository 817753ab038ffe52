// The list of nodes, one node, and the racks.

function nodeTable(label, nodes, panel, usual) {
  const use = (resource) => (node) => (fullness(node, panel, resource) === undefined ? "" : percent(fullness(node, panel, resource)));
  const devices = (node) => levelsOf(node, panel).filter(({ name }) => isDevice(name))
    .map(({ name, requested, allocatable }) => `${amount(name, requested)} of ${amount(name, allocatable)} ${name}`).join(", ");
  return longTable(label, "node", [
    ["Node", ({ name }) => linkTo("node", name, panel)],
    ["State", (node) => nodeBadges(node, panel)],
    ["Pods", ({ pods }) => number(pods), "number"],
    ["cpu", use("cpu"), "number"],
    ["memory", use("memory"), "number"],
    panel.resources.some(isDevice) && ["Devices", devices],
    panel.nodes.some((node) => node.pool) && ["Pool", ({ pool }) => pool],
    panel.nodes.some((node) => node.zone) && ["Zone", ({ zone }) => zone],
    panel.topologyLevels.length > 0 && ["Rack", domainName],
  ], nodes, usual);
}

const isInDomain = (node, name) => `${domainName(node)} / `.startsWith(`${name} / `);

views.nodes = {
  title: ({ domain }) => (domain ? `Nodes in ${domain}` : "Nodes"),
  content(route) {
    const { panel, show, domain } = route;
    const within = panel.nodes.filter((node) => !domain || isInDomain(node, domain));
    const filters = [
      { id: "", label: "all", applies: () => true },
      { id: "inUse", label: "in use", applies: (node) => node.inUse },
      { id: "idle", label: "with no workload", applies: (node) => !node.inUse },
      ...NODE_MARKS,
    ].map((filter) => ({ ...filter, nodes: within.filter((node) => filter.applies(node, panel)) }));
    const offered = filters.filter(({ id, nodes }) => nodes.length > 0 || id === (show ?? ""));
    const { nodes } = filters.find(({ id }) => id === show) ?? filters[0];
    return [
      h("div", { class: "controls" }, choice("Show", "show", offered.map(({ id, label, nodes }) => [id, `${label} (${number(nodes.length)})`]), route)),
      card("", nodes.length > 0 ? nodeTable("Nodes", nodes, panel) : quiet("There is no such node.")),
    ];
  },
};

const MARK_MEANINGS = {
  notReady: "Its kubelet is not ready, or cannot be reached.",
  overAllocated: "Its pods request more of a resource or a device than it has.",
  unreadable: "berth could not decode the node or one of its pods, so it places nothing here.",
  noPodSlot: "It runs as many pods as its kubelet allows, so no more fit, whatever else is free.",
  beingRemoved: "It is being deleted, or an autoscaler has begun to remove it.",
  cordoned: "It takes no new pod until it is uncordoned.",
  stranded: "It has free room that no pod can use, because another of its resources has run out or the piece is too small.",
};

const RESERVATION_KINDS = {
  nomination: "It is nominated here, and room is being made.",
  line: "It is at the front of the line, and gets the room as other pods end.",
  daemon: "The node lacks this DaemonSet's pod.",
  move: "It is being moved here.",
};

function nodeResources(node, panel) {
  const slots = { name: "pods", requested: node.pods, allocatable: node.maxPods };
  const free = ({ name, requested, allocatable, position }) => {
    if (requested > allocatable) return badge(`${amount(name, requested - allocatable)} over`, "bad");
    return [node.stranded?.includes(position) && [badge("stranded", "warning"), " "], amount(name, allocatable - requested)];
  };
  return table("Resources", [
    ["Resource", ({ name }) => name],
    ["", ({ requested, allocatable }) => bar(requested, allocatable, [], requested > allocatable ? "bad" : ""), "gauge"],
    ["requested", ({ name, requested }) => amount(name, requested), "number"],
    ["allocatable", ({ name, allocatable }) => amount(name, allocatable), "number"],
    ["free", free, "number"],
  ], [...levelsOf(node, panel), slots]);
}

function nodeDevices({ devices }, panel) {
  const use = ({ free, problem }) => [free === 1000 ? "free" : free === 0 ? "allocated" : `${percent(1 - free / 1000)} allocated`, problem && [" ", badge(problem, "warning")]];
  return devices.length > 0 && card("Devices", longTable("Devices", "device", [
    ["Device", ({ name }) => name],
    ["Driver", ({ driver }) => driver],
    ["State", use],
    ["Held by", ({ pods }) => separated(pods.map((pod) => linkTo("pod", pod, panel)))],
  ], devices.toSorted(byName), 32, ({ driver, name }) => `${driver}/${name}`));
}

function nodeReservations({ reservations }, panel) {
  return reservations.length > 0 && card("Reservations", longTable("Reservations", "reservation", [
    ["Room is kept for", ({ pod, exists }) => (exists ? linkTo("pod", pod, panel) : pod)],
    ["Why", ({ kind }) => RESERVATION_KINDS[kind], "prose"],
    ["Requests", ({ requests }) => amounts(requests)],
    ["Expected start", ({ expectedStart }) => expectedStart && timestamp(expectedStart)],
  ], reservations));
}

views.node = {
  title: ({ name }) => `Node ${name}`,
  load: ({ panel, name = "" }) => Promise.all([source.node(panel, name), source.pods(panel, "node", name, limitOf("Pods", 250))]),
  content({ panel, name }, [details, pods]) {
    const node = panel.byName.get(name);
    if (!node || !details) return card("", quiet("There is no node of this name."));
    const meanings = marksOf(node, panel).filter(({ id }) => MARK_MEANINGS[id]);
    const labels = Object.entries(details.labels).sort(([a], [b]) => naturally(a, b));
    return [
      h("div", { class: "pair" },
        card("State",
          meanings.length > 0 && h("ul", { class: "problems" }, meanings.map(({ id, label, kind }) => h("li", { key: id, class: kind }, h("b", {}, `${capitalised(label)}. `), MARK_MEANINGS[id]))),
          facts([
            ["Pool", node.pool],
            ["Zone", node.zone],
            ["Rack", node.domains?.some(Boolean) && link("nodes", { domain: domainName(node) }, panel, domainName(node))],
            ["Taints", node.taints?.map((taint) => h("div", { key: taint }, taint)) ?? "none"],
          ]),
          labels.length > 0 && h("details", {}, h("summary", {}, counted(labels.length, "label")), facts(labels.map(([key, value]) => [key, value || '""'])))),
        card("Resources", nodeResources(node, panel))),
      nodeDevices(details, panel),
      nodeReservations(details, panel),
      card("Pods", pods.total > 0 ? podTable("Pods", pods, panel, { showsNode: false }) : quiet("No pod runs here.")),
      details.explanation && card("Could it be emptied?", printed(details.explanation)),
    ];
  },
};

// A row for each domain, with those of the next level after it.
function domainRows(nodes, depth, path = []) {
  if (path.length === depth) return [];
  return grouped(nodes, (node) => node.domains[path.length] ?? "(none)").flatMap(([name, members]) => [
    { id: [...path, name].join(" / "), name, depth: path.length, nodes: members },
    ...(members.some((node) => node.domains.some(Boolean)) ? domainRows(members, depth, [...path, name]) : []),
  ]);
}

const indented = (depth, content) => h("span", { class: depth ? "nested" : null, style: `--depth:${depth}` }, content);

views.racks = {
  title: () => "Racks",
  content({ panel }) {
    const levels = panel.topologyLevels;
    if (levels.length === 0) return card("", quiet("No profile has Coscheduling's topologyLevels, or an auction with a rack label."));
    const isUsable = (node) => !node.cordoned && !node.faults;
    const devices = panel.resources.filter(isDevice);
    const column = (resource) => {
      const position = panel.resources.indexOf(resource);
      const sum = (nodes, part) => nodes.reduce((total, node) => total + part(...node.levels[position]), 0);
      const [all, free] = [({ nodes }) => sum(nodes, (_, has) => has), ({ nodes }) => sum(nodes.filter(isUsable), (asked, has) => Math.max(0, has - asked))];
      return [[`Free ${resource}`, (row) => `${amount(resource, free(row))} of ${amount(resource, all(row))}`, "number"], ["", (row) => bar(all(row) - free(row), all(row)), "gauge"]];
    };
    const count = (test) => ({ nodes }) => number(nodes.filter(test).length);
    const resources = devices.length > 0 ? devices : panel.resources.filter((name) => name === "cpu");
    const shown = resources.slice(0, limitOf("resources", 4));
    return card("", quiet(`By the labels ${levels.join(", then ")}. Room on a node that is cordoned or has a fault does not count as free.`), longTable("Racks", "domain", [
      ["Domain", ({ id, name, depth }) => indented(depth, link("nodes", { domain: id }, panel, name))],
      ["Nodes", count(() => true), "number"],
      ["Wholly free", count((node) => isUsable(node) && !node.inUse), "number"],
      ["Reserved", count((node) => node.reserved > 0), "number"],
      ["Unusable", count((node) => !isUsable(node)), "number"],
      ...shown.flatMap(column),
    ], domainRows(panel.nodes, levels.length), 250), rest("resources", shown.length, resources.length, "kind of device", "kinds of device"));
  },
};
