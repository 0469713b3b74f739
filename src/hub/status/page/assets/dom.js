// Builds elements. Strings only ever become text nodes, so nothing from the hub can be markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {"good" | "warn" | "bad" | "plain" | "accent"} Tone */

/** @param {string} id @returns {HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} name @param {string} classes @param {...Child} children @returns {HTMLElement} */
export function element(name, classes, ...children) {
  const made = document.createElement(name);
  if (classes) made.className = classes;
  made.append(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
  return made;
}

/** @param {string} name @param {Record<string, string | number>} attributes @returns {SVGElement} */
export function shape(name, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, String(value));
  made.textContent = text;
  return made;
}

/** @template {HTMLElement | SVGElement} T @param {T} target @param {string} colour @returns {T} */
export function paint(target, colour) {
  target.style.setProperty("--colour", `var(--${colour})`);
  return target;
}

/** @param {string} colour */
export const swatch = (colour) => paint(element("span", "swatch"), colour);
/** @param {Tone} tone @param {string} text */
export const tag = (tone, text) => element("span", `tag ${tone}`, text);
/** @param {Tone} tone @param {string} text */
export const state = (tone, text) => element("span", `state ${tone}`, text);
/** @param {string} classes @param {...Child} children */
export const cell = (classes, ...children) => element("td", classes, ...children);

/** Tells `show` which element of the next drawing is this one. @param {string} key @param {HTMLElement} target */
export function keyed(key, target) {
  target.dataset.key = key;
  return target;
}

/** @param {string} value @param {string} text */
export const option = (value, text = value) => keyed(value, new Option(text, value));

/** @param {HTMLElement} menu @param {string} chosen @param {HTMLElement[]} options */
export function showOptions(menu, chosen, options) {
  show(menu, ...options);
  const select = /** @type {HTMLSelectElement} */ (menu);
  if (select.value !== chosen) select.value = chosen;
}

/**
 * Each cell gets its heading as a label, for where a table is too narrow to have columns.
 * @param {string[]} headings One that begins with `#` heads a column of numbers.
 * @param {HTMLElement[]} rows
 * @param {string} otherwise What to say if there are no rows.
 */
export function table(headings, rows, otherwise) {
  if (rows.length === 0) return element("p", "empty", otherwise);
  const labels = headings.map((it) => it.replace("#", ""));
  for (const row of rows) labels.forEach((label, at) => row.children[at].setAttribute("data-label", label));
  const cells = labels.map((label, at) => element("th", headings[at][0] === "#" ? "number" : "", label));
  const head = element("thead", "", element("tr", "", ...cells));
  return element("table", "", head, element("tbody", "", ...rows));
}

/** @param {Node} node */
const kindOf = (node) => `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key ?? "" : ""}`;

/**
 * Makes `place` hold what `children` do, and changes only what differs. So a selection, the focus
 * and a click that has begun all outlast a refresh. It copies no listeners: those belong on `place`.
 * @param {Element} place @param {...Child} children
 */
export function show(place, ...children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of place.childNodes) spare.set(kindOf(node), [...(spare.get(kindOf(node)) ?? []), node]);
  const wanted = children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
  const nodes = wanted.map((node) => {
    const old = spare.get(kindOf(node))?.shift();
    if (old && !old.isEqualNode(node)) update(old, node);
    return old ?? node;
  });
  // Moving a node loses its selection and focus, so those that leave make way first.
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, at) => place.childNodes[at] === node || place.insertBefore(node, place.childNodes[at] ?? null));
}

/** @param {Node} old @param {Node} wanted */
function update(old, wanted) {
  if (!(old instanceof HTMLElement && wanted instanceof HTMLElement)) {
    old.textContent = wanted.textContent;
    return;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The content security policy refuses a style that is set as an attribute.
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, ...wanted.childNodes);
}
