// The pods and jobs that wait, one pod, and one job.

const jobId = ({ namespace, job }) => job && `${namespace}/${job}`;
const age = ({ since }) => (isLive && since ? duration(Date.now() / 1000 - since) : "");

function podState({ state, why }) {
  if (state === "pending") return badge(why.reason || "Pending", "warning");
  return { placed: "placed", foreign: badge("pending for another scheduler"), terminating: badge("terminating") }[state];
}

const podNode = ({ node, why }, panel) => node && [why && [badge("reserved"), " "], linkTo("node", node, panel)];

function podTable(label, { pods, total }, panel, { showsNode = true, showsJob = true } = {}) {
  return [
    table(label, [
      ["Pod", ({ id }) => linkTo("pod", id, panel)],
      ["State", podState],
      showsNode && ["Node", (pod) => podNode(pod, panel)],
      ["Requests", ({ requests }) => amounts(requests)],
      showsJob && pods.some((pod) => pod.job) && ["Job or controller", (pod) => linkTo("job", jobId(pod), panel, pod.job)],
      panel.queues.length > 0 && ["Queue", ({ queue }) => linkTo("queue", queue, panel)],
      ["Scheduler", ({ scheduler }) => scheduler],
    ], pods),
    rest(label, pods.length, total, "pod"),
  ];
}

// A pod stands for its job. A lone pod is a job too.
const jobLink = (pod, panel) => (pod.job ? linkTo("job", jobId(pod), panel) : linkTo("pod", pod.id, panel));
const loadPendingJobs = (panel, usual) => source.pods(panel, "pendingJobs", "", limitOf("Waiting jobs", usual));

function waitingJobTable(pods, panel) {
  const isInLine = pods.some(({ why }) => why.placeInLine || why.expectedStart);
  return table("Waiting jobs", [
    ["Job or pod", (pod) => jobLink(pod, panel)],
    isInLine && ["Place in line", ({ why }) => why.placeInLine, "number"],
    ["Pending pods", ({ count }) => number(count), "number"],
    panel.queues.length > 0 && ["Queue", ({ queue }) => linkTo("queue", queue, panel)],
    isLive && ["Waiting for", age, "number"],
    isInLine && ["Expected start", ({ why }) => why.expectedStart && timestamp(why.expectedStart)],
    ["Why", (pod) => [podState(pod), " ", pod.why.message], "prose"],
  ], pods, (pod) => jobId(pod) ?? pod.id);
}

views.pending = {
  title: ({ message }) => (message ? "Pods that wait for one reason" : "Pending"),
  load: ({ panel, message }) => (message ? source.pods(panel, "message", message, limitOf("Pods")) : loadPendingJobs(panel)),
  content({ panel, message }, found) {
    if (message) return card("", h("p", {}, message), found.total > 0 ? podTable("Pods", found, panel) : quiet("No pod waits for this reason now."));
    if (found.total === 0) return card("", quiet("No pod is pending."));
    const reasons = [["Pods", ({ reason, count }) => link("pending", { message: reason }, panel, counted(count, "pod"))], ["Why", ({ reason }) => reason, "prose"]];
    return [
      card("By job", waitingJobTable(found.pods, panel), rest("Waiting jobs", found.pods.length, found.total, "job")),
      panel.waits.length < found.total && card("By reason", longTable("Reasons", "reason", reasons, panel.waits, 25, ({ reason }) => reason)),
    ];
  },
};

function explanationCard(pod, explanation, panel) {
  const command = h("code", {}, `berth explain ${pod.id}`);
  if (!explanation) {
    const why = isLive ? "berth cannot explain it while it cannot read the cluster." : "A report on a replay or on a large cluster does not explain every pod.";
    return card("Explanation", quiet(`${why} Run `, command, isLive ? "." : " on the same input."));
  }
  return card("Explanation", explanation.pod !== pod.id && quiet("This is for ", linkTo("pod", explanation.pod, panel), ", which has the same template."), printed(explanation.text));
}

views.pod = {
  title: ({ name }) => `Pod ${name}`,
  load: ({ panel, name = "" }) => Promise.all([source.pods(panel, "pod", name, 1), source.explanation(panel, name)]),
  content({ panel, name }, [{ pods: [pod] }, explanation]) {
    const evictions = panel.evictions.kept.filter((eviction) => eviction.pod === name || eviction.by === name);
    const moves = panel.moves.kept.filter((move) => move.pod === name);
    const history = [evictions.length > 0 && card("Evictions", evictionTable(evictions, panel)), moves.length > 0 && card("Moves", moveTable(moves, panel))];
    if (!pod) return [card("", quiet("There is no pod of this name. It may have ended or been deleted.")), history];
    return [
      card("State", facts([
        ["State", podState(pod)],
        ["Why", pod.why?.message],
        ["Node", podNode(pod, panel)],
        [pod.why ? "Waiting for" : "Running for", age(pod)],
        ["Requests", amounts(pod.requests) || "nothing"],
        ["Job or controller", linkTo("job", jobId(pod), panel, pod.job)],
        ["Queue", linkTo("queue", pod.queue, panel)],
        ["Scheduler", pod.scheduler],
        ["Priority", String(pod.priority)],
      ])),
      explanationCard(pod, explanation, panel),
      history,
    ];
  },
};

views.job = {
  title: ({ name }) => `Job ${name}`,
  load: ({ panel, name = "" }) => source.pods(panel, "job", name, limitOf("Pods", 250)),
  content({ panel, name }, found) {
    if (found.total === 0) return card("", quiet("No pod belongs to a job of this name."));
    const gang = panel.gangs.find((it) => it.name === name);
    const waiting = found.pods.find((pod) => pod.why);
    const racks = new Set(found.pods.filter((pod) => panel.byName.has(pod.node)).map((pod) => domainName(panel.byName.get(pod.node))));
    const isWhole = found.pods.length === found.total;
    return [
      card("State", facts([
        ["Gang", gang && `${number(gang.placed)} of ${counted(gang.placed + gang.pending, "member")} placed; it needs ${gang.minMembers ?? "an unknown number"}`],
        ["Pods", !gang && number(found.total)],
        ["Queue", linkTo("queue", found.pods[0].queue, panel)],
        ["Why it waits", waiting && [waiting.why.message, h("div", {}, linkTo("pod", waiting.id, panel, "See the explanation"))]],
        ["Place in line", gang?.placeInLine],
        ["Expected start", gang?.expectedStart],
        ["Racks", isWhole && panel.topologyLevels.length > 0 && racks.size > 0 && separated([...racks].sort(naturally).map((domain) => link("nodes", { domain }, panel, domain)))],
      ])),
      card("Pods", podTable("Pods", found, panel, { showsJob: false })),
    ];
  },
};
