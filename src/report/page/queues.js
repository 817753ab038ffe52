// The tree of queues in each pool, and one queue.

// berth reports on this many of a queue's users, and of its applications.
const MEMBERS_REPORTED = 20;
const JOBS_NAMED = 3;
const WAITING_JOBS_LOADED = 2000;

// Parents before their children, each with its depth and the names of itself and all below it.
function queueTree(panel) {
  const names = new Set(panel.queues.map((queue) => queue.name));
  const children = Map.groupBy(panel.queues, (queue) => (names.has(queue.parent) ? queue.parent : null));
  const below = (parent, depth) => (children.get(parent) ?? []).toSorted(byName).flatMap((queue) => {
    const descendants = below(queue.name, depth + 1);
    return [{ ...queue, depth, family: [queue, ...descendants] }, ...descendants];
  });
  const tree = below(null, 0);
  // Queues whose parents form a circle are below no root.
  const reached = new Set(tree.map((queue) => queue.name));
  return [...tree, ...panel.queues.filter((queue) => !reached.has(queue.name)).map((queue) => ({ ...queue, depth: 0, family: [queue] }))];
}

const activePools = (queue) => Object.keys(queue.pools).filter((pool) => queue.pools[pool].entitled);
const pendingPods = (has) => (quantity(has?.pending, "pods") ?? 0) + (quantity(has?.reserved, "pods") ?? 0);

// Those with a guarantee or a limit, and the devices. With none of those, cpu and memory.
function shownResources(holdings) {
  const keys = (...maps) => maps.flatMap((map) => Object.keys(map ?? {}));
  const names = holdings.flatMap((has) => [...keys(has.guaranteed, has.max), ...keys(has.used, has.entitled).filter(isDevice)]);
  const shown = [...new Set(names)].filter((name) => name !== "pods").sort((a, b) => isDevice(b) - isDevice(a) || naturally(a, b));
  return shown.length > 0 ? shown : ["cpu", "memory"];
}

function standing(has, resource) {
  const [guaranteed, max, entitled = 0, used = 0] = [has?.guaranteed, has?.max, has?.entitled, has?.used].map((all) => quantity(all, resource));
  return { resource, guaranteed, max, entitled, used, pending: pendingPods(has) };
}

const extent = ({ guaranteed = 0, max = 0, entitled, used }) => Math.max(guaranteed, max, entitled, used);

function standingBadge({ resource, guaranteed, max, entitled, used, pending }) {
  if (used > entitled) return badge(`borrows ${amount(resource, used - entitled)}`);
  if (pending > 0 && used >= max) return badge("at its limit", "warning");
  return pending > 0 && used < Math.min(guaranteed, entitled) && badge("below its guarantee", "warning");
}

// The columns for rows that each have a `standing`.
function standingColumns(scaleOf) {
  const shown = (field) => ({ standing: it }) => (it[field] === undefined ? "–" : amount(it.resource, it[field]));
  const gauge = (row) => bar(row.standing.used, scaleOf(row), ["guaranteed", "entitled", "max"].map((field) => [field, row.standing[field]]));
  return [
    ["Used", shown("used"), "number"],
    ["Guaranteed", shown("guaranteed"), "number"],
    ["Entitled", shown("entitled"), "number"],
    ["Limit", shown("max"), "number"],
    ["", gauge, "gauge wide"],
    ["State", (row) => standingBadge(row.standing)],
  ];
}

function standingLegend() {
  const key = (marks, text, value = 0) => h("span", { key: text }, bar(value, 2, marks.map((name) => [name, 1])), text);
  return h("p", { class: "legend" }, key([], "used", 2), key(["guaranteed"], "guaranteed"), key(["entitled"], "entitled"), key(["max"], "limit"));
}

function poolTables(pool, tree, jobsByQueue, panel) {
  const queues = tree.filter((queue) => queue.family.some((member) => own(member.pools, pool)?.entitled));
  const waiting = ({ name, standing }) => {
    const jobs = standing.pending > 0 ? (jobsByQueue.get(name) ?? []).filter(({ why }) => (why.pool ?? pool) === pool) : [];
    const named = separated(jobs.slice(0, JOBS_NAMED).map((pod) => jobLink(pod, panel)));
    return [standing.pending > 0 && counted(standing.pending, "pod"), jobs.length > 0 && ": ", named, jobs.length > JOBS_NAMED && [" and ", linkTo("queue", name, panel, `${number(jobs.length - JOBS_NAMED)} more`)]];
  };
  const ofResource = (resource) => {
    const rows = queues.map((queue) => ({ ...queue, standing: standing(own(queue.pools, pool), resource) }));
    const scale = Math.max(...rows.map((row) => extent(row.standing)));
    const name = ({ name, depth, problem }) => indented(depth, [linkTo("queue", name, panel), problem && [" ", badge("not ready", "bad")]]);
    const columns = [["Queue", name], ["Weight", ({ weight }) => weight, "number"], ...standingColumns(() => scale), ["Waiting", waiting, "prose"]];
    return [h("h3", { key: resource }, resource), longTable(`${resource} in ${pool}`, "queue", columns, rows, 50)];
  };
  const resources = shownResources(queues.map((queue) => own(queue.pools, pool) ?? {}));
  return card(`Pool ${pool}`, limited(`resources of ${pool}`, resources, "resource", (shown) => shown.map(ofResource), 4));
}

function buyerTable(buyers, panel) {
  const column = (heading, field) => [heading, ({ account }) => account[field], "number"];
  return longTable("Buyers", "buyer", [
    ["Buyer", ({ name }) => linkTo("queue", name, panel)],
    ["Market", ({ parent }) => linkTo("queue", parent, panel)],
    ["State", ({ account }) => account.state],
    column("Rate", "rate"),
    column("Price", "price"),
    ["Bought", ({ account }) => percent(account.share), "number"],
    column("Charge", "charge"),
    column("Balance", "balance"),
    column("Spent", "spent"),
  ], buyers);
}

views.queues = {
  title: () => "Queues",
  load: ({ panel }) => loadPendingJobs(panel, WAITING_JOBS_LOADED),
  content({ panel }, jobs) {
    if (panel.queues.length === 0) return card("", quiet("There is no Queue object, so pods go in order of priority."));
    const [tree, jobsByQueue] = [queueTree(panel), Map.groupBy(jobs.pods, (pod) => pod.queue)];
    const pools = [...new Set(tree.flatMap(activePools))].sort(naturally);
    const idle = tree.filter((queue) => queue.family.every((member) => activePools(member).length === 0));
    const buyers = tree.filter((queue) => queue.account);
    return [
      h("div", { class: "controls" }, standingLegend()),
      limited("pools", pools, "pool", (shown) => shown.map((pool) => poolTables(pool, tree, jobsByQueue, panel)), 5),
      rest("Waiting jobs", jobs.pods.length, jobs.total, "waiting job"),
      buyers.length > 0 && card("Markets", buyerTable(buyers, panel)),
      idle.length > 0 && card("With no pods and no quota", limited("idle", idle, "queue", (shown) => h("p", {}, separated(shown.map(({ name }) => linkTo("queue", name, panel)))))),
    ];
  },
};

function memberCard(title, members) {
  const rows = members.flatMap(({ name, pools }) => Object.entries(pools).map(([pool, has]) => ({ id: `${name} ${pool}`, name, pool, ...has })));
  const column = (heading, field) => rows.some((row) => amounts(row[field])) && [heading, (row) => amounts(row[field]), "prose"];
  const columns = [
    ["Name", ({ name }) => name],
    ["Pool", ({ pool }) => pool],
    ["Share", ({ share }) => percent(share), "number"],
    ...[["Used", "used"], ["By drivers", "drivers"], ["Reserved", "reserved"], ["Pending", "pending"], ["Headroom", "headroom"]].map((pair) => column(...pair)),
  ];
  return rows.length > 0 && card(title, table(title, columns, rows), members.length >= MEMBERS_REPORTED && quiet(`These are the ${MEMBERS_REPORTED} with the largest shares. There may be more.`));
}

views.queue = {
  title: ({ name }) => `Queue ${name}`,
  load: ({ panel }) => loadPendingJobs(panel, WAITING_JOBS_LOADED),
  content({ panel, name }, jobs) {
    const queue = queueTree(panel).find((it) => it.name === name);
    if (!queue) return card("", quiet("There is no queue of this name."));
    const family = new Set(queue.family.map((member) => member.name));
    const children = queue.family.filter((member) => member.parent === name);
    const waiting = jobs.pods.filter((pod) => family.has(pod.queue));
    const rows = activePools(queue).sort(naturally).flatMap((pool) => {
      const has = queue.pools[pool];
      const resources = new Set([...shownResources([has]), ...Object.keys(has.used).filter((resource) => resource !== "pods")]);
      return [...resources].map((resource) => ({ id: `${pool} ${resource}`, pool, standing: standing(has, resource) }));
    });
    const columns = [["Pool", ({ pool }) => pool], ["Resource", ({ standing }) => standing.resource], ...standingColumns((row) => extent(row.standing))];
    const shares = (field) => activePools(queue).filter((pool) => queue.pools[pool][field] !== null).map((pool) => `${percent(queue.pools[pool][field])} of ${pool}`).join(", ");
    return [
      card("State", facts([
        ["Not ready", queue.problem && h("span", { class: "alarm" }, queue.problem)],
        ["Warning", queue.warning],
        ["Parent", linkTo("queue", queue.parent, panel)],
        ["Children", children.length > 0 && separated(children.map((child) => linkTo("queue", child.name, panel)))],
        ["Weight", String(queue.weight)],
        ["Share", shares("share")],
        ["Past share", shares("pastShare")],
      ])),
      rows.length > 0 && card("Use", standingLegend(), longTable("Use", "row", columns, rows)),
      queue.account && card("Market", buyerTable([queue], panel)),
      card("Waiting jobs",
        waiting.length > 0 ? limited("own jobs", waiting, "job", (shown) => waitingJobTable(shown, panel)) : quiet("None."),
        rest("Waiting jobs", jobs.pods.length, jobs.total, "waiting job of all queues", "waiting jobs of all queues")),
      memberCard("Namespaces", queue.users),
      memberCard("Applications", queue.applications),
    ];
  },
};
