// Signs in, and keeps the page current.

import { showDecisions } from "./decisions.js";
import { byId, show, state } from "./dom.js";
import { colours, showFederation } from "./federation.js";
import { clock, sentence } from "./format.js";
import { showHistory } from "./history.js";
import { Refusal, look, token } from "./hub.js";

const REFRESH_MS = 2000;

const selector = /** @type {HTMLSelectElement} */ (byId("namespace"));
const field = /** @type {HTMLInputElement} */ (byId("token"));
/** @type {Set<string>} */
const namespaces = new Set();
let namespace = "";
let paused = false;
/** Counts requests, so that a late answer cannot replace a newer one. */
let turn = 0;
let timer = 0;
/** @type {{namespace: string, time: number} | undefined} */
let shown;

/** A link carries its token after the `#`, which browsers do not send. It leaves the address bar at once. */
function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  const given = link.get("token");
  if (given) token.set(given);
  choose(link.get("namespace") ?? "");
}

/** @param {string} chosen */
function choose(chosen) {
  namespace = chosen;
  history.replaceState(null, "", location.pathname + (chosen && `#${new URLSearchParams({ namespace })}`));
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  try {
    const seen = await look(namespace);
    if (mine !== turn) return;
    present(seen);
  } catch (error) {
    if (mine !== turn) return;
    if (error instanceof Refusal && [401, 403].includes(error.status)) return askForToken(error);
    warn(error instanceof Refusal ? `${sentence(error.message)}.` : "The hub does not answer.");
  }
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/** @param {Awaited<ReturnType<typeof look>>} seen */
function present({ status, activity }) {
  reveal("controls", "federation");
  byId("federation").classList.remove("outdated");
  byId("sign-out").hidden = !token.get();
  show(byId("connection"), paused ? state("plain", "Paused") : state("good", "Live"));

  for (const name of [namespace, ...status.fleets.map((it) => it.namespace), ...activity.decisions.namespaces]) namespaces.add(name);
  show(selector, ...[...namespaces.add("")].sort().map((name) => new Option(name || "All namespaces", name)));
  selector.value = namespace;

  showFederation(status, activity);
  showHistory(activity, colours(status));
  showDecisions(activity.decisions, shown?.namespace === namespace);
  byId("replica").textContent =
    `Allocations, latency and decisions cover only the hub replica that answered, ${activity.replica}. Members and fleets cover the whole federation.`;
  document.title = status.problems.length > 0 ? `(${status.problems.length}) Roadstead` : "Roadstead";
  shown = { namespace, time: Date.now() };
}

/** @param {string} problem */
function warn(problem) {
  byId("notice").textContent = problem + (shown ? ` This is how things stood at ${clock(shown.time)}.` : "");
  byId("notice").hidden = false;
  byId("federation").classList.add("outdated");
  show(byId("connection"), state("bad", "Reconnecting"));
}

/** @param {Refusal} refusal */
function askForToken(refusal) {
  // Having no token yet is no mistake.
  byId("refusal").textContent = token.get() || refusal.status === 403 ? `${sentence(refusal.message)}.` : "";
  if (refusal.status === 401) token.forget();
  namespaces.clear();
  shown = undefined;
  reveal("sign-in");
  field.focus();
}

/** @param {...string} wanted */
function reveal(...wanted) {
  for (const id of ["controls", "federation", "sign-in", "notice"]) byId(id).hidden = !wanted.includes(id);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(field.value.trim());
  field.value = "";
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.replace(location.pathname);
});
byId("pause").addEventListener("click", () => {
  paused = !paused;
  byId("pause").textContent = paused ? "Resume" : "Pause";
  show(byId("connection"), state("plain", paused ? "Paused" : "Resuming"));
  if (!paused) return refresh();
  clearTimeout(timer);
  turn += 1;
});
selector.addEventListener("change", () => choose(selector.value));
addEventListener("hashchange", followLink);
document.addEventListener("visibilitychange", () => !document.hidden && !paused && byId("sign-in").hidden && refresh());
followLink();
