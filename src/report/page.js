"use strict";
// Everything from the cluster goes in as text nodes, never as markup.

const REFRESH_MS = 5000;
const MAX_REASONS = 50;
const byId = (id) => document.getElementById(id);
const tiles = new WeakMap();
const opened = new Set();
let data = JSON.parse(byId("data").textContent);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) element.append(child);
  return element;
}

const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
const percent = (fraction) => `${Math.round(100 * fraction)}%`;

function amount(resource, value) {
  if (resource === "cpu" || resource.startsWith("deviceclass.resource.kubernetes.io/")) return number(value / 1000, 2);
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource)) return number(value);
  const power = Math.min(5, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return number(value / 1024 ** power, 1) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
}

function table(heading, rows) {
  const row = (tag, cells) => make("tr", "", cells.map((cell) => make(tag, "", cell)));
  return make("table", "", row("th", heading), rows.map((cells) => row("td", cells)));
}

// How full a node is in the chosen resource, or else in its fullest.
function use(node, names) {
  const chosen = byId("resource").value;
  const levels = node.levels.filter(([, has], index) => has > 0 && (chosen === "" || chosen === names[index]));
  return Math.max(0, ...levels.map(([asked, has]) => asked / has));
}

function tile(node, names, roomy) {
  const full = use(node, names);
  const element = make("i", "node", roomy && node.inUse ? percent(full) : "");
  element.classList.add(full > 1 ? "over" : !node.inUse ? "idle" : full > 0.55 ? "deep" : "pale");
  element.classList.toggle("cordoned", node.cordoned);
  element.style.setProperty("--use", percent(Math.min(full, 1)));
  if (roomy) {
    element.tabIndex = 0;
    element.setAttribute("aria-label", `${node.name}: ${percent(full)}`);
  }
  tiles.set(element, { node, names });
  return element;
}

function grouped(nodes, key) {
  const groups = new Map();
  for (const node of nodes) {
    const name = node[key] ?? "";
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(node);
  }
  return [...groups].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
}

function heatMap(nodes, names, size) {
  const map = make("div", "map");
  map.style.setProperty("--size", `${size}px`);
  map.style.setProperty("--gap", size > 12 ? "3px" : "1px");
  if (byId("order").value === "use") {
    const rank = new Map(nodes.map((node) => [node, node.inUse ? use(node, names) : -1]));
    nodes.sort((a, b) => rank.get(b) - rank.get(a));
  }
  for (const [pool, members] of grouped(nodes, "pool")) {
    const inUse = members.filter((node) => node.inUse).length;
    map.append(make("h3", "", `${pool || "Nodes"} `, make("span", "", `${number(inUse)} of ${number(members.length)} in use`)));
    const zone = ([name, there]) =>
      make("div", "zone", make("span", "", name), make("div", "nodes", there.map((node) => tile(node, names, size > 30))));
    map.append(make("div", "zones", grouped(members, "zone").map(zone)));
  }
  if (nodes.length === 0) map.append(make("h3", "", "No nodes to show"));
  return map;
}

function folded(key, className, title, body) {
  const details = make("details", className, make("summary", "", title), body);
  // A refresh must not close what the reader has opened.
  details.open = opened.has(key);
  details.addEventListener("toggle", () => (details.open ? opened.add(key) : opened.delete(key)));
  return details;
}

function waits(panel) {
  const list = panel.waits.slice(0, MAX_REASONS).map(({ reason, count, pods }) => {
    const more = count > pods.length ? ` and ${number(count - pods.length)} more` : "";
    const title = [make("b", "", `${number(count)} ${count === 1 ? "pod" : "pods"}: `), reason];
    return folded(`${panel.title}\n${reason}`, "wait", title, make("p", "pods", pods.join(", ") + more));
  });
  if (panel.waits.length > MAX_REASONS) list.push(make("p", "wait", `and ${number(panel.waits.length - MAX_REASONS)} more reasons`));
  return list.length ? [make("h3", "", "Pending"), ...list] : [];
}

function tenants({ queues, gangs }) {
  const amounts = (all) => Object.entries(all).map(([name, quantity]) => `${name} ${quantity}`).join(", ") || "-";
  const cells = (name, pool, has) => [name, pool, percent(has.share), ...[has.used, has.drivers, has.reserved, has.pending, has.headroom].map(amounts)];
  const rows = (name, { pools }) => Object.entries(pools).map(([pool, has]) => cells(name, pool, has));
  const heading = ["", "pool", "share", "used", "drivers", "reserved", "pending", "headroom"];
  const queue = (it) => {
    const shares = Object.entries(it.pools).map(([pool, has]) => `${percent(has.share)} of ${pool}`).join(", ");
    const title = [it.parent ? `${it.parent} › ` : "", make("b", "", it.name), `: ${shares}`];
    const remark = it.problem ?? it.warning;
    if (remark) title.push(make("span", "alarm", ` ${remark}`));
    const members = [...it.users, ...it.applications].flatMap((member) => rows(member.name, member));
    return folded(`queue\n${it.name}`, "queue", title, table(heading, [...rows("all", it), ...members]));
  };
  const waiting = gangs.filter((gang) => gang.pending > 0).sort((a, b) => (a.placeInLine ?? 1e9) - (b.placeInLine ?? 1e9)).slice(0, MAX_REASONS);
  const start = (it) => it.expectedStart ?? (it.startUnknownBecause ? `not known: ${it.startUnknownBecause}` : "-");
  const gang = (it) => [it.name, String(it.minMembers ?? "?"), number(it.placed), number(it.pending), String(it.placeInLine ?? "-"), start(it)];
  const buyers = queues.filter((it) => it.account);
  const buyer = ({ name, parent, account: has }) => [name, parent, has.state, has.rate, has.price, percent(has.share), has.charge, has.balance, has.spent];
  const terms = ["Buyer", "market", "state", "rate", "price", "bought", "charge", "balance", "spent"];
  return [
    ...(buyers.length ? [make("h3", "", "Markets"), table(terms, buyers.map(buyer))] : []),
    ...(queues.length ? [make("h3", "", "Queues"), ...queues.map(queue)] : []),
    ...(waiting.length ? [make("h3", "", "Gangs that wait"), table(["Gang", "needs", "placed", "pending", "place in line", "expected start"], waiting.map(gang))] : []),
  ];
}

function section(panel, nodes, size) {
  const { summary } = panel;
  const pending = panel.waits.reduce((sum, wait) => sum + wait.count, 0);
  const figure = (value, label, alarm) => make("div", alarm ? "figure alarm" : "figure", make("b", "", value), make("span", "", label));
  const figures = [
    figure(`${number(summary.nodesUsed)} of ${number(summary.nodes)}`, "nodes in use"),
    figure(number(summary.pods), "pods"),
    figure(number(pending), "pending", pending > 0),
  ];
  if (panel.freed) figures.push(figure(number(panel.freed), "nodes freed"));
  const usage = ({ name, utilization, stranded }) => [name, percent(utilization), amount(name, stranded)];
  const share = ({ scheduler, pods, nodes }) => [scheduler || "default-scheduler", number(pods), number(nodes)];
  const { workloads, onOneNode, inOneZone } = summary.spread;
  return make(
    "section", "",
    make("h2", "", panel.title),
    make("div", "figures", figures),
    table(["On the nodes in use", "requested", "stranded"], summary.resources.map(usage)),
    heatMap(nodes, summary.resources.map(({ name }) => name), size),
    workloads ? [make("h3", "", "Spread"), table(["Replicated workloads", "all on one node", "all in one zone"], [[workloads, onOneNode, inOneZone].map((count) => number(count))])] : [],
    panel.schedulers.length > 1 ? [make("h3", "", "Placed by"), table(["Scheduler", "pods", "nodes"], panel.schedulers.map(share))] : [],
    tenants(panel),
    waits(panel),
  );
}

function draw() {
  if (!data) return;
  const names = new Set(data.panels.flatMap((panel) => panel.summary.resources.map(({ name }) => name)));
  const select = byId("resource");
  if (select.length === 0) select.append(new Option("fullest resource", ""));
  for (const option of select.options) names.delete(option.value);
  for (const name of names) select.append(new Option(name, name));

  const wanted = byId("find").value.trim().toLowerCase();
  const matches = (node) => [node.name, node.pool, node.zone].some((text) => text?.toLowerCase().includes(wanted));
  const shown = data.panels.map((panel) => panel.nodes.filter(matches));
  const most = Math.max(...shown.map((nodes) => nodes.length));
  const size = most <= 60 ? 40 : most <= 400 ? 18 : most <= 2000 ? 10 : 6;
  byId("panels").replaceChildren(...data.panels.map((panel, index) => section(panel, shown[index], size)));
  byId("notes").replaceChildren(...data.notes.map((note) => make("li", "", note)));
}

function showTip({ target }) {
  const tip = byId("tip");
  const found = tiles.get(target);
  tip.hidden = !found;
  if (!found) return;
  const { node, names } = found;
  const facts = [node.pool, node.zone, `${node.pods} pods`, node.cordoned && "cordoned"].filter(Boolean).join(" · ");
  const levels = node.levels.map((level, index) => [names[index], ...level]).filter(([, asked, has]) => asked + has > 0);
  const rows = levels.map(([name, asked, has]) => [name, amount(name, asked), amount(name, has)]);
  tip.replaceChildren(make("b", "", node.name), make("div", "", facts), table(["", "requested", "of"], rows));
  const box = target.getBoundingClientRect();
  const below = box.bottom + 8 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${below ? box.bottom + 8 : box.top - tip.offsetHeight - 8}px`;
}

async function refresh() {
  const status = byId("status");
  try {
    if (!document.hidden || !data) {
      const reply = await fetch("picture.json", { cache: "no-store" });
      if (!reply.ok) throw new Error((await reply.text()).trim());
      data = await reply.json();
      draw();
      status.textContent = `live, as of ${new Date().toLocaleTimeString()}`;
      status.className = "";
    }
  } catch (error) {
    status.textContent = `not up to date: ${error.message}`;
    status.className = "alarm";
  }
  setTimeout(refresh, REFRESH_MS);
}

for (const id of ["resource", "order", "find"]) byId(id).addEventListener("input", draw);
for (const type of ["pointerover", "focusin"]) document.addEventListener(type, showTip);
if (data) {
  byId("status").textContent = "simulation";
  draw();
} else {
  refresh();
}
