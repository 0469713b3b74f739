// Recent decisions. The list stands still while one of them is open.

import { byId, cell, element, state, table, tag } from "./dom.js";
import { clock, duration, sentence, words } from "./format.js";

/** @import {Tone} from "./dom.js" */
/** @import {Attempt, Decision, Digest, Standing} from "./hub.js" */

const MAX_TAGS = 4;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const troubled = /** @type {HTMLInputElement} */ (byId("troubled"));
const list = byId("decisions");
/** @type {Digest | undefined} */
let digest;

for (const control of [search, troubled, byId("latest")]) control.addEventListener("input", draw);

/** A decision is open, or has the keyboard's focus. */
const inUse = () => list.querySelector(".detail, :focus-visible");

/** @param {Digest} latest @param {boolean} sameScope Whether it covers what the last one did. */
export function showDecisions(latest, sameScope) {
  digest = latest;
  if (!sameScope || !inUse()) draw();
  noteState();
}

function draw() {
  if (!digest) return;
  const wanted = search.value.trim().toLowerCase();
  const matches = (/** @type {Decision} */ it) =>
    [it.requestId, it.fleet, it.gameServer, words(it.outcome), ...it.trail.attempts.map((attempt) => attempt.member)]
      .some((text) => text?.toLowerCase().includes(wanted));
  const qualify = digest.namespaces.length > 1;
  const rows = (troubled.checked ? digest.troubled : digest.latest).filter(matches).map((it) => row(it, qualify));
  const otherwise = wanted ? "None matches." : `This replica has ${troubled.checked ? "no such request on record" : "had no requests"}.`;
  list.replaceChildren(table(["Time", "Request", "Fleet", "Outcome", "Attempts", "Server", "#Took"], rows, otherwise));
  noteState();
}

function noteState() {
  byId("decisions-note").textContent = inUse() ? "at this replica; paused while you read one" : "at this replica";
}

/** @param {string} outcome @returns {Tone} */
function toneOf(outcome) {
  if (["OK", "ALLOCATED", "HELD"].includes(outcome)) return "good";
  return ["NO_CAPACITY", "NOT_FOUND", "CANCELLED"].includes(outcome) ? "warn" : "bad";
}

/** @param {Decision} decision @param {boolean} qualify Whether to name its namespace. */
function row(decision, qualify) {
  const { attempts, omittedAttempts } = decision.trail;
  const hidden = Math.max(0, attempts.length - MAX_TAGS) + omittedAttempts;
  const tags = attempts.slice(-MAX_TAGS).map(({ member, outcome }) =>
    tag(toneOf(outcome), outcome === "OK" ? member : `${member}: ${words(outcome)}`));
  const toggle = element("button", "", clock(decision.time));
  toggle.ariaExpanded = "false";
  const made = element("tr", "decision",
    cell("", toggle),
    cell("name", decision.requestId),
    cell("", qualify && element("span", "quiet", `${decision.namespace} / `), decision.fleet ?? "by selector"),
    cell("", state(toneOf(decision.outcome), sentence(words(decision.outcome)))),
    cell("path", hidden > 0 && tag("plain", `${hidden} earlier`), ...tags),
    cell("name quiet", decision.gameServer),
    cell("number", duration(decision.tookMs)));
  made.addEventListener("click", () => {
    const opens = toggle.ariaExpanded === "false";
    toggle.ariaExpanded = String(opens);
    if (opens) made.after(detail(decision));
    else made.nextElementSibling?.remove();
    noteState();
  });
  return made;
}

/** @param {Decision} decision */
function detail({ requestId, policy, waits, message, cluster, gameServer, trail }) {
  const summary = message ? `${requestId}: ${message}.` : gameServer ? `${requestId} got ${gameServer} in ${cluster}.` : `The caller of ${requestId} hung up.`;
  const attempts = trail.attempts.map(attempt);
  if (trail.omittedAttempts > 0) {
    const half = attempts.length / 2;
    attempts[half].setAttribute("value", String(half + trail.omittedAttempts + 1));
  }
  const inside = cell("",
    element("p", "", summary, waits && " It asked to wait for capacity."),
    element("div", "columns",
      column(`Order under the policy ${policy}`, [...(trail.route.order ?? []), ...(trail.route.skipped ?? [])].map(standing), trail.omittedMembers),
      column("Attempts", attempts, trail.omittedAttempts)));
  inside.setAttribute("colspan", "7");
  return element("tr", "detail", inside);
}

/** @param {string} title @param {HTMLElement[]} items @param {number} omitted */
function column(title, items, omitted) {
  const heading = element("h3", "", title, omitted > 0 && ` (${omitted} not kept)`);
  return element("div", "", heading, items.length > 0 ? element("ol", "", ...items) : "None");
}

/** @param {Standing} standing */
function standing({ cluster, message, priority, latencyMs }) {
  const facts = priority === undefined ? "left out" : `priority ${priority}${latencyMs === undefined ? "" : `, ${latencyMs} ms`}`;
  return element("li", "", element("span", "strong", cluster), element("span", "", message), element("small", "", facts));
}

/** @param {Attempt} attempt */
function attempt({ member, call, outcome, tookMs }) {
  const said = tag(toneOf(outcome), outcome === "OK" ? "OK" : words(outcome));
  return element("li", "", element("span", "strong", member), element("span", "", call), said, element("small", "", duration(tookMs)));
}
