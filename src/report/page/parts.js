// The pieces that several views are made of.

// Each view by its name in the address. It has `title(route)` and `content(route, loaded)`, and may have `load(route)`.
const views = {};
// How many rows the reader has asked for, of each list that was cut.
const limits = new Map();

// A panel's position is part of the address where there are several.
function address(view, parameters, panel) {
  const all = Object.entries({ view, ...parameters, in: panel?.isAlone ? undefined : panel?.index });
  return `#${new URLSearchParams(all.filter(([, value]) => value !== undefined && value !== ""))}`;
}

const link = (view, parameters, panel, ...content) => h("a", { href: address(view, parameters, panel) }, content);
const linkTo = (view, name, panel, text = name) => (name ? link(view, { name }, panel, text) : "");
const separated = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));
const quiet = (...content) => h("p", { class: "quiet" }, content);
const badge = (text, kind) => h("span", { class: `badge ${kind ?? ""}` }, text);
const card = (title, ...content) => h("section", { class: "card", key: title }, title && h("h2", {}, title), content);

function figure(value, label, href, isAlarming) {
  return h(href ? "a" : "div", { class: isAlarming ? "figure alarm" : "figure", key: label.split(" ").at(-1), href }, h("b", {}, value), " ", h("span", {}, label));
}

// Pairs of a name and a value. Those with no value are left out.
function facts(pairs) {
  const known = pairs.filter(([, value]) => value !== undefined && value !== null && value !== "" && value !== false);
  return h("dl", {}, known.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value))));
}

// A column is a heading, a function from an item to its cell, and a class. The first cell names the row.
function table(label, columns, items, keyOf = (item) => item.id ?? item.name ?? item.pod) {
  const shown = columns.filter(Boolean);
  const cell = (item) => ([heading, content, kind], index) => h(index ? "td" : "th", { class: kind, scope: !index && "row", "data-heading": heading }, content(item));
  const heading = h("tr", {}, shown.map(([text, , kind]) => (text ? h("th", { class: kind, scope: "col" }, text) : h("td"))));
  const rows = items.map((item) => h("tr", { key: keyOf(item) }, shown.map(cell(item))));
  return h("div", { class: "scroll", key: label, role: "group", "aria-label": label, tabindex: 0 }, h("table", {}, h("thead", {}, heading), h("tbody", {}, rows)));
}

const limitOf = (key, usual = 100) => limits.get(`${location.hash} ${key}`) ?? usual;

// Says how much of a list is shown, and offers more.
function rest(key, shown, total, noun, plural) {
  const fullKey = `${location.hash} ${key}`;
  if (shown >= total && !limits.has(fullKey)) return null;
  const showMore = async ({ target }) => {
    const line = target.parentElement;
    limits.set(fullKey, Math.min(4 * shown, shown + 2000));
    await render();
    if (!target.isConnected) line.focus({ preventScroll: true });
  };
  const text = `Showing ${shown < total ? `${number(shown)} of` : "all"} ${counted(total, noun, plural)}. `;
  const isAtCap = isLive && shown === MOST_LISTED;
  const more = isAtCap ? "Search for a name to find any other." : h("button", { type: "button", onclick: showMore }, "Show more");
  return h("p", { class: "rest quiet", key, tabindex: -1 }, text, shown < total && more);
}

// The first of some items as `show` shows them, and the offer of more.
function limited(key, items, noun, show, usual) {
  const shown = items.slice(0, limitOf(key, usual));
  return [show(shown), rest(key, shown.length, items.length, noun)];
}

const longTable = (label, noun, columns, items, usual, keyOf) => limited(label, items, noun, (shown) => table(label, columns, shown, keyOf), usual);

// A choice that is kept in the address.
function choice(label, parameter, options, route) {
  const onchange = ({ target }) => replaceParameter(parameter, target.value);
  const value = options.some(([known]) => known === route[parameter]) ? route[parameter] : "";
  return h("label", { key: parameter }, `${label} `, h("select", { id: parameter, value, onchange }, options.map(([value, text]) => h("option", { key: value, value }, text))));
}

// `marks` are pairs of a class and an amount, each drawn as a tick.
function bar(value, scale, marks = [], kind = "") {
  const at = (part) => `${(100 * Math.min(1, part / (scale || 1))).toFixed(1)}%`;
  const ticks = marks.filter(([, part]) => part !== undefined).map(([name, part]) => h("i", { class: `tick ${name}`, key: name, style: `left:${at(part)}` }));
  return h("span", { class: `bar ${kind}`, "aria-hidden": "true" }, h("i", { class: "fill", style: `width:${at(value)}` }), ticks);
}

// What `berth explain` printed. A paragraph with columns keeps its spaces.
function printed(text) {
  const paragraph = (lines) => (/\S {3}|^ {2}/m.test(lines) && !lines.startsWith("Nearest") ? h("pre", { tabindex: 0 }, lines) : h("p", { class: "lines" }, lines));
  return text.trim().split(/\n{2,}/).map(paragraph);
}
