"use strict";
// Views describe their content with `h`, and `patch` makes the document match. Elements that stay are kept, and with
// them the reader's focus, selection and scroll position. Text only ever goes in as text nodes, never as markup.

const SVG_TAGS = new Set(["svg", "path"]);
const byId = (id) => document.getElementById(id);
const described = new WeakMap();

// An element. `attributes.key` tells it from its siblings, and a name that starts with "on" gives a listener.
function h(tag, attributes, ...children) {
  return { tag, attributes: attributes ?? {}, children };
}

function setAttributes(element, attributes) {
  const old = described.get(element) ?? {};
  for (const name in old) {
    if (!(name in attributes)) element.removeAttribute(name);
  }
  for (const name in attributes) {
    const value = attributes[name];
    if (name === "key" || name === "about" || value === old[name]) continue;
    if (name.startsWith("on") || name === "value") element[name] = value;
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  described.set(element, attributes);
}

// Pairs each child with a key. Children with none are told apart by their order among those with the same tag.
function keyed(children) {
  const seen = new Map();
  const shown = children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false && child !== "");
  return shown.map((child) => {
    const key = `${child.tag ?? ""} ${child.attributes?.key ?? ""}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${seen.get(key)} ${key}`, child];
  });
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function patch(parent, children) {
  if (children.length === 0 && !parent.firstChild) return;
  const wanted = keyed(children);
  const existing = new Map([...parent.childNodes].map((node) => [node.patchKey, node]));
  if (existing.size > 0) {
    const keys = new Set(wanted.map(([key]) => key));
    for (const [key, node] of existing) {
      if (!keys.has(key)) node.remove();
    }
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = existing.get(key) ?? create(child);
    node.patchKey = key;
    if (child.tag) {
      // A select takes its value only once it has its options.
      patch(node, child.children);
      setAttributes(node, child.attributes);
    } else if (node.data !== String(child)) {
      node.data = child;
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
