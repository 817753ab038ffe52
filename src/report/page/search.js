// Finds nodes, queues, jobs and pods by a part of their name.

const RESULTS_SHOWN = 20;
const searchText = ({ q }) => (q ?? "").trim().toLowerCase();

// Those with exactly this name come first.
function matching(items, text, namesOf) {
  const found = items.filter((item) => namesOf(item).some((name) => name?.toLowerCase().includes(text)));
  return [...found.filter(({ name }) => name === text), ...found.filter(({ name }) => name !== text)];
}

views.search = {
  title: (route) => `Search for “${searchText(route)}”`,
  load: (route) => Promise.all([["partOfName", "Pods"], ["partOfJobName", "Jobs"]].map(([by, key]) => source.pods(route.panel, by, searchText(route), limitOf(key, RESULTS_SHOWN)))),
  content(route, [pods, jobs]) {
    const [{ panel }, text] = [route, searchText(route)];
    const nodes = matching(panel.nodes, text, (node) => [node.name, node.pool, node.zone, ...(node.domains ?? [])]);
    const queues = matching(panel.queues, text, (queue) => [queue.name]).sort((a, b) => (b.name === text) - (a.name === text) || byName(a, b));
    const counts = [[nodes.length, "node"], [queues.length, "queue"], [jobs.total, "job"], [pods.total, "pod"]].filter(([count]) => count > 0);
    const queueColumns = [["Queue", ({ name }) => linkTo("queue", name, panel)], ["Parent", ({ parent }) => linkTo("queue", parent, panel)]];
    const jobColumns = [
      ["Job or controller", (pod) => jobLink(pod, panel)],
      ["Pods", ({ count }) => number(count), "number"],
      panel.queues.length > 0 && ["Queue", ({ queue }) => linkTo("queue", queue, panel)],
    ];
    const summary = counts.length > 0 ? `Found ${counts.map((pair) => counted(...pair)).join(", ")}.` : "No pod, node, job or queue has this in its name.";
    return [
      h("p", { id: "found", role: "status" }, summary),
      nodes.length > 0 && card("Nodes", nodeTable("Nodes", nodes, panel, RESULTS_SHOWN)),
      queues.length > 0 && card("Queues", longTable("Queues", "queue", queueColumns, queues, RESULTS_SHOWN)),
      jobs.total > 0 && card("Jobs", table("Jobs", jobColumns, jobs.pods, jobId), rest("Jobs", jobs.pods.length, jobs.total, "job")),
      pods.total > 0 && card("Pods", podTable("Pods", pods, panel)),
    ];
  },
};
