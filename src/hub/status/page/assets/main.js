// Signs in, and keeps the page current.

import { byId, option, show, showOptions, state } from "./dom.js";
import { clearFederation, colours, showFederation } from "./federation.js";
import { clock } from "./format.js";
import { clearHistory, showHistory } from "./history.js";
import { Refusal, complaint, look, token } from "./hub.js";
import { choose, parse, view } from "./link.js";
import { clearMatches, showMatches } from "./matches.js";
import { Poller } from "./poller.js";

/** @import {View} from "./link.js" */

const selector = /** @type {HTMLSelectElement} */ (byId("namespace"));
const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
const namespaceField = /** @type {HTMLInputElement} */ (byId("first-namespace"));
const poller = new Poller(refresh);
/** Those that this token has been shown. @type {Set<string>} */
const namespaces = new Set();
/** When the hub last answered. @type {number | undefined} */
let shownAt;
/** A view that the hub refused, while the page shows all namespaces instead. @type {View | undefined} */
let refused;

/** A link carries its token after the `#`, which browsers do not send. It leaves the address bar at once. */
function followLink() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) useToken(given);
  go(parse(location.hash));
}

/** @param {string} given */
function useToken(given) {
  token.set(given);
  namespaces.clear();
}

/** @param {Partial<View>} change */
function go(change) {
  choose(change);
  clear();
  poller.start();
}

/** Nothing that was read with another token, or for another namespace, may stay on the page. */
function clear() {
  poller.stop();
  clearFederation();
  clearHistory();
  clearMatches();
  drawSelector();
  for (const id of ["replica", "detour-reason", "refusal"]) show(byId(id));
  document.title = "Roadstead";
  shownAt = refused = undefined;
  for (const id of ["federation", "sign-in", "notice", "detour"]) byId(id).hidden = true;
}

/** @param {AbortSignal} signal */
async function refresh(signal) {
  let seen;
  try {
    seen = await look(view.namespace, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Refusal && [400, 401, 403].includes(error.status))) return warn(complaint(error));
    if (error.status !== 401 && view.namespace) return detour(error);
    // Having no token yet is no mistake.
    const problem = token.get() || error.status !== 401 ? complaint(error) : "";
    if (error.status === 401) token.forget();
    return askForToken(problem);
  }
  if (!signal.aborted) present(seen);
}

/** @param {Awaited<ReturnType<typeof look>>} seen */
function present({ status, activity }) {
  reveal("controls", "federation", refused && "detour");
  byId("federation").classList.remove("outdated");
  byId("sign-out").hidden = !token.get();
  drawConnection();

  const inView = view.namespace ? [view.namespace] : [...new Set([...activity.busyNamespaces, ...activity.namespaces])];
  for (const name of inView) namespaces.add(name);
  drawSelector();
  showFederation(status, activity);
  showHistory(activity, colours(status));
  showMatches(status, inView);
  show(byId("replica"), activity.allReplicas
    ? `This covers all of the hub's replicas. It was read at ${activity.replica}.`
    : `The store is down or full, so allocations and latency cover only the replica ${activity.replica}.`);
  document.title = status.problems.length > 0 ? `(${status.problems.length}) Roadstead` : "Roadstead";
  shownAt = Date.now();
}

function drawSelector() {
  const names = [...new Set(["", view.namespace, ...namespaces])];
  showOptions(selector, view.namespace, names.sort().map((name) => option(name, name || "All namespaces")));
}

function drawConnection() {
  show(byId("connection"), Poller.paused ? state("plain", "Paused") : state("good", "Live"));
}

/** @param {string} problem */
function warn(problem) {
  show(byId("notice"), problem + (shownAt ? ` This is how things stood at ${clock(shownAt)}.` : ""));
  byId("notice").hidden = false;
  byId("federation").classList.add("outdated");
  show(byId("connection"), state("bad", "Reconnecting"));
}

/** Shows what the token may see, in place of a namespace that it may not. @param {Refusal} refusal */
function detour(refusal) {
  const asked = { ...view };
  namespaces.delete(asked.namespace);
  go(parse(""));
  refused = asked;
  show(byId("detour-reason"), `${complaint(refusal)} These are the namespaces that you may see.`);
}

/** Another token then leads to the view that was first asked for. @param {string} problem */
function askForToken(problem) {
  choose(refused ?? {});
  namespaces.clear();
  clear();
  show(byId("refusal"), problem);
  namespaceField.value = view.namespace;
  reveal("sign-in");
  tokenField.focus();
}

/** @param {...(string | undefined)} wanted */
function reveal(...wanted) {
  for (const id of ["controls", "federation", "sign-in", "notice", "detour"]) byId(id).hidden = !wanted.includes(id);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  if (tokenField.value.trim()) useToken(tokenField.value.trim());
  tokenField.value = "";
  go({ namespace: namespaceField.value.trim() });
});
byId("other-token").addEventListener("click", () => askForToken(""));
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.replace(location.pathname);
});
byId("pause").addEventListener("click", () => {
  Poller.paused = !Poller.paused;
  byId("pause").textContent = Poller.paused ? "Resume" : "Pause";
  if (Poller.paused) return drawConnection();
  show(byId("connection"), state("plain", "Resuming"));
  poller.start();
});
selector.addEventListener("change", () => go({ ...parse(""), namespace: selector.value, outcome: view.outcome }));
addEventListener("hashchange", followLink);
followLink();
