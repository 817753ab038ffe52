// Where the data comes from: the report's own elements, or the berth that serves the page. Both answer the same
// questions. pod_search.rs describes the criteria for pods.

const REQUEST_LIMIT_MS = 12000;
// A running berth lists no more pods than this.
const MOST_LISTED = 10000;

// The rows of a list refer to its nodes, templates and reasons by position.
function podAt({ nodes, templates, whys }, [name, template, state, node, since, why, count]) {
  const shared = templates[template];
  return { ...shared, name, id: `${shared.namespace}/${name}`, state, node: nodes[node], since, why: whys[why], count };
}

const readPods = (list, rows = list.rows, total = list.total) => ({ total, pods: rows.map((row) => podAt(list, row)) });
const own = (map, key) => (Object.hasOwn(map, key) ? map[key] : undefined);

async function ask(path, parameters, limit = REQUEST_LIMIT_MS) {
  const query = parameters ? `?${new URLSearchParams(parameters)}` : "";
  let reply, body;
  try {
    reply = await fetch(path + query, { cache: "no-store", signal: AbortSignal.timeout(limit) });
    body = await reply.text();
  } catch {
    throw new Error("berth does not answer");
  }
  if (!reply.ok) throw new Error(body.trim());
  return { value: JSON.parse(body), ageSeconds: Number(reply.headers.get("age")) };
}

const liveSource = {
  pods: async (panel, by, text, limit) => readPods((await ask("page/pods", { by, text, limit })).value),
  node: async (panel, name) => (await ask("page/node", { name })).value,
  async explanation(panel, name) {
    const { value } = await ask("page/explanation", { name });
    return value && { pod: name, text: value };
  },
};

function detailsOf(panel) {
  if (!panel.details) {
    const { pods } = (panel.details = JSON.parse(byId(`details-${panel.index}`).textContent));
    pods.ids = pods.rows.map(([name, template]) => `${pods.templates[template].namespace}/${name}`.toLowerCase());
    pods.jobs = pods.templates.map(({ namespace, job }) => job && `${namespace}/${job}`);
  }
  return panel.details;
}

function matcher({ nodes, templates, whys, ids, jobs }, by, text) {
  const node = by === "node" && nodes.indexOf(text);
  const isInJobName = by === "partOfJobName" && jobs.map((job) => job?.toLowerCase().includes(text));
  return {
    node: (row) => row[3] === node && row[5] === null,
    pod: (row) => text.endsWith(row[0]) && text === `${templates[row[1]].namespace}/${row[0]}`,
    job: (row) => jobs[row[1]] === text,
    message: (row) => whys[row[5]]?.message === text,
    partOfName: (row, index) => ids[index].includes(text),
    partOfJobName: (row) => isInJobName[row[1]],
    pendingJobs: (row) => row[5] !== null,
  }[by];
}

// Keeps the row of each job that has the lowest rank, with the number of the job's rows at its end.
function oneForEachJob(rows, jobs, rank) {
  const found = new Map();
  for (const row of rows) {
    const key = jobs[row[1]] ?? row;
    const known = found.get(key);
    if (!known) found.set(key, [...row]);
    else if (rank(row) < rank(known)) found.set(key, row.with(6, known[6] + 1));
    else known[6] += 1;
  }
  return [...found.values()];
}

const reportSource = {
  pods(panel, by, text, limit) {
    const list = detailsOf(panel).pods;
    const exactName = text.slice(text.indexOf("/") + 1);
    const rank = (row) => (by === "pendingJobs" ? (list.whys[row[5]].placeInLine ?? 1e9) : Number(by === "partOfName" && row[0] !== exactName));
    let rows = list.rows.filter(matcher(list, by, text));
    if (by === "partOfJobName" || by === "pendingJobs") rows = oneForEachJob(rows, list.jobs, rank);
    // The rows are in order of name already.
    const lowest = rows.length > 0 && rank(rows[0]);
    if (rows.some((row) => rank(row) !== lowest)) rows.sort((a, b) => rank(a) - rank(b));
    return readPods(list, rows.slice(0, limit), rows.length);
  },
  node: (panel, name) => own(detailsOf(panel).nodes, name),
  explanation(panel, name) {
    const { texts, positions } = detailsOf(panel).explanations;
    const found = texts[own(positions, name)];
    return found && { pod: found[0], text: found[1] };
  },
};

const isLive = !byId("data");
const source = isLive ? liveSource : reportSource;
