// Shows the view that the address names, and keeps the live page up to date.

const REFRESH_MS = 5000;
const FRESHNESS_LIMIT_MS = 4000;
// berth's engine runs every second, and renews its watches in less.
const STALLED_SECONDS = 4;
// berth gives an answer again for up to 30 seconds.
const OLD_SECONDS = 45;

let content;
// What the view on show has loaded, and for which address.
let shown = {};
let latestRender = 0;
// Where the reader was at each address.
const places = new Map();
const freshness = { asOf: undefined, problem: undefined, warning: undefined };

// Adds to each panel what the views look up.
function prepare({ panels, notes }) {
  const asLatest = (list) => (list?.kept ? list : { kept: list ?? [], total: list?.length ?? 0 });
  const prepared = panels.map((panel, index) => ({
    ...panel,
    index,
    isAlone: panels.length === 1,
    nodes: panel.nodes.sort(byName),
    byName: new Map(panel.nodes.map((node) => [node.name, node])),
    resources: panel.summary.resources.map(({ name }) => name),
    added: new Set(panel.changes?.nodesAdded),
    freed: new Set(panel.changes?.nodesFreed),
    evictions: asLatest(panel.changes?.evictions),
    moves: asLatest(panel.changes?.moves),
  }));
  return { panels: prepared, notes };
}

const parameters = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function currentRoute() {
  const given = parameters();
  const view = Object.hasOwn(views, given.view) ? given.view : "overview";
  return { ...given, ...content, view, panel: content.panels[Number(given.in)] ?? content.panels.at(-1) };
}

// Changes the address with no step for Back.
function replaceParameter(name, value) {
  const { view, ...others } = { ...parameters(), [name]: value };
  history.replaceState(null, "", address(view, others, currentRoute().panel));
  render();
}

function navigation({ view, panel }) {
  const pending = pendingCount(panel);
  const entries = [
    ["overview", "Overview"],
    ["nodes", "Nodes"],
    panel.topologyLevels.length > 0 && ["racks", "Racks"],
    ["pending", ["Pending", pending > 0 && [" ", badge(number(pending), "warning")]]],
    panel.queues.length > 0 && ["queues", "Queues"],
    ["changes", "Changes"],
  ];
  return entries.filter(Boolean).map(([name, text]) => h("a", { key: name, href: address(name, {}, panel), "aria-current": name === view && "page" }, text));
}

function panelChoice(route) {
  const { view, ...others } = parameters();
  const entry = (panel) => h("a", { key: panel.index, href: address(view, others, panel), "aria-current": panel === route.panel && "true" }, panel.title);
  return route.panels.length > 1 && h("nav", { class: "switch", "aria-label": "Cluster shown" }, route.panels.map(entry));
}

// Loads what the view needs, and shows it. If that fails, what was loaded before for the same address stays, and
// the failure is returned.
async function render() {
  if (!content) return patch(byId("main"), [quiet("There is nothing to show yet.")]);
  const [route, hash, serial] = [currentRoute(), location.hash, ++latestRender];
  const view = views[route.view];
  let loaded, failure;
  try {
    loaded = await view.load?.(route);
  } catch (error) {
    failure = error.message;
  }
  if (serial !== latestRender) return;
  if (failure && shown.hash === hash && !shown.failure) return failure;
  const isArrival = shown.hash !== hash && shown.isLeft;
  const focused = document.activeElement;
  const heading = h("div", { class: view.showsAllPanels ? "unseen" : "heading" }, h("h1", { tabindex: -1 }, view.title(route)), !view.showsAllPanels && panelChoice(route));
  const body = failure ? card("", h("p", { class: "alarm" }, `This view cannot be loaded: ${failure}.`)) : view.content(route, loaded);
  patch(byId("views"), navigation(route));
  patch(byId("main"), [h("div", { key: `${route.view} ${route.name}`, class: "view" }, heading, body)]);
  document.title = route.view === "overview" ? "berth" : `${view.title(route)} · berth`;
  shown = { hash, failure };
  if (isArrival) arrive(route);
  // An element loses the focus when it moves among its siblings.
  else if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function leave() {
  if (!shown.isLeft) places.set(shown.hash, { top: scrollY, href: document.activeElement.closest("main a")?.getAttribute("href") });
  shown.isLeft = true;
  byId("tip").hidden = true;
}

// Returns the reader to where they were in a view, or takes them to the start of a new one.
function arrive(route) {
  const { top, href } = places.get(location.hash) ?? {};
  const [find, isSearch] = [byId("find"), route.view === "search"];
  const text = isSearch ? (route.q ?? "") : "";
  if (find.value !== text) find.value = text;
  const left = href && [...byId("main").querySelectorAll("a")].find((anchor) => anchor.getAttribute("href") === href);
  if (left || document.activeElement !== find) (left || byId("main").querySelector("h1")).focus({ preventScroll: true });
  scrollTo(0, top ?? 0);
}

// The first letter is a step for Back, and the rest are not.
function search() {
  if (!content) return;
  const route = currentRoute();
  leave();
  history[route.view === "search" ? "replaceState" : "pushState"](null, "", address("search", { q: byId("find").value }, route.panel));
  return render();
}

function showFreshness() {
  const { asOf, warning } = freshness;
  const seconds = (Date.now() - asOf) / 1000;
  const problem = freshness.problem ?? (seconds > OLD_SECONDS ? "the page has not been refreshed" : undefined);
  const state = asOf ? `live${content?.panels[0].changes.isLeader ? "" : ", on standby"}` : "loading";
  patch(byId("status"), [problem ? `Not live: ${problem}.` : warning ? `Live, but berth reports: ${warning}.` : state]);
  const time = asOf && new Date(asOf).toLocaleTimeString();
  patch(byId("age"), [time && (problem ? `This is the cluster as of ${time}, ${duration(seconds)} ago.` : `as of ${time}`)]);
  byId("freshness").className = problem || warning ? "stale" : "";
}

function problemOf({ engineIdleSeconds, cacheAgeSeconds, problems }) {
  if (engineIdleSeconds >= STALLED_SECONDS) return "berth's engine has stopped running";
  const causes = problems.length > 0 ? ` (${problems[0]})` : "";
  if (cacheAgeSeconds === null) return `berth has not read the cluster yet${causes}`;
  return cacheAgeSeconds >= STALLED_SECONDS ? `berth cannot read the cluster from the API server${causes}` : undefined;
}

async function refresh() {
  try {
    const { value: health } = await ask("page/freshness", null, FRESHNESS_LIMIT_MS);
    Object.assign(freshness, { problem: problemOf(health), warning: health.problems[0] });
    if (health.cacheAgeSeconds !== null && health.engineIdleSeconds < STALLED_SECONDS) {
      const { value, ageSeconds } = await ask("picture.json");
      content = prepare(value);
      const asOf = Date.now() - 1000 * Math.max(ageSeconds, health.cacheAgeSeconds);
      const failure = await render();
      Object.assign(freshness, failure ? { problem: failure } : { asOf });
    }
  } catch (error) {
    freshness.problem = error.message;
  }
  showFreshness();
}

async function keepRefreshing() {
  if (!document.hidden || !content) await refresh();
  setTimeout(keepRefreshing, content ? REFRESH_MS : 1000);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  leave();
  render();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") byId("tip").hidden = true;
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    byId("find").select();
  }
});
addEventListener("focusin", followFocus);
for (const type of ["pointerover", "focusin"]) addEventListener(type, showTip);
byId("find").addEventListener("input", search);
byId("search").addEventListener("submit", async (event) => {
  event.preventDefault();
  await search();
  byId("main").querySelector("tbody a")?.focus();
});

shown.isLeft = location.hash !== "";
if (isLive) {
  render();
  showFreshness();
  setInterval(showFreshness, 1000);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  keepRefreshing();
} else {
  byId("status").textContent = "simulation";
  content = prepare(JSON.parse(byId("data").textContent));
  // Reading the pods ahead of time makes the first search as quick as the rest.
  render().then(() => setTimeout(() => detailsOf(currentRoute().panel), 200));
}
