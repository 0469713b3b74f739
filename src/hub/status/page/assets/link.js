// What the viewer has chosen. It is kept after the `#` of the address, so that it can be shared.

const KEYS = /** @type {const} */ (["namespace", "fleet", "member", "outcome", "match"]);

/**
 * Each is empty unless chosen. `match` is a request id, which may follow a namespace and a slash.
 * @typedef {Record<typeof KEYS[number], string>} View
 */

/** @type {View} */
export const view = parse("");

/** @param {string} hash */
export function parse(hash) {
  const given = new URLSearchParams(hash.slice(1));
  return /** @type {View} */ (Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""])));
}

/** @param {Partial<View>} chosen */
export function linkTo(chosen) {
  const hash = String(new URLSearchParams(Object.entries(chosen).filter(([, value]) => value)));
  return location.pathname + (hash && `#${hash.replaceAll("%2F", "/")}`);
}

/** @param {Partial<View>} change */
export function choose(change) {
  history.replaceState(null, "", linkTo(Object.assign(view, change)));
}
