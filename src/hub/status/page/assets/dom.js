// Builds elements. Strings only ever become text nodes, so nothing from the hub can be markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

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

/**
 * @param {string[]} headings One that begins with `#` heads a column of numbers.
 * @param {HTMLElement[]} rows
 * @param {string} otherwise What to say if there are no rows.
 */
export function table(headings, rows, otherwise) {
  if (rows.length === 0) return element("p", "empty", otherwise);
  const cells = headings.map((it) => element("th", it[0] === "#" ? "number" : "", it.replace("#", "")));
  const head = element("thead", "", element("tr", "", ...cells));
  return element("table", "", head, element("tbody", "", ...rows));
}

/**
 * Leaves alone what is the same, or is being selected, so that a command can be copied.
 * @param {HTMLElement} place @param {...HTMLElement} children
 */
export function show(place, ...children) {
  const selection = getSelection();
  if (selection && !selection.isCollapsed && place.contains(selection.anchorNode)) return;
  const same = (/** @type {HTMLElement} */ child, /** @type {number} */ at) => child.isEqualNode(place.children[at]);
  if (children.length !== place.children.length || !children.every(same)) place.replaceChildren(...children);
}
