// Tells one match: where it went and why, and how it ended.

import { element, keyed, tag } from "./dom.js";
import { duration, elapsed, moment, sentence, stop, words } from "./format.js";
import { linkTo } from "./link.js";
import { ENDINGS, isRerouted, keyOf, missedMembers, toneOf, toneOfFailure, verdict } from "./outcomes.js";

/** @import {Child} from "./dom.js" */
/** @import {Attempt, Candidate, Decision, Match} from "./hub.js" */

/** @param {Match} match @param {boolean} isLatest Whether its id still leads to it. */
export function story(match, isLatest) {
  const link = element("a", "", isLatest ? "Link to this match" : "Open the latest match with this id");
  link.setAttribute("href", linkTo({ match: `${match.namespace}/${match.requestId}` }));
  const annotations = Object.entries(match.annotations ?? {}).sort().map(([key, value]) => `${key}: ${value}`);
  return keyed(keyOf(match), element("article", `story ${toneOf(match)}`,
    element("div", "title",
      element("h3", "", match.requestId), verdict(match), isRerouted(match) && tag("warn", "Rerouted"), link, element("button", "close", "Close")),
    keyed("summary", element("div", "summary", element("p", "", beginning(match)), element("p", "", ending(match)))),
    facts(match),
    match.decision && keyed("decision", routing(match.decision)),
    annotations.length > 0 && part("The game's last annotations", element("pre", "", annotations.join("\n"))),
    log(match)));
}

/** @param {Match} match */
function beginning(match) {
  const { state, startTime, gameServer = "a server", cluster, decision } = match;
  const missed = missedMembers(match).map(([member, reason]) => `${member} (${words(reason)})`);
  const sentences = [
    `At ${moment(startTime)} it ${state === "REFUSED" ? "was refused" : `got ${gameServer} in ${cluster}`}.`,
    isRerouted(match) && `It was rerouted past ${missed.join(", ")}.`,
    decision?.waitForCapacity && "It asked to wait for capacity.",
    decision?.retry && "This was a retry: the id already had a server, so the policy was not used.",
    !decision && "The hub learnt of it from its member, so there is no record of why it went there.",
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Match} match */
function ending({ state, outcome = "", message, startTime, endTime }) {
  if (state === "HELD") return "The server is held, and the game knows nothing of it yet.";
  if (state === "ALLOCATED") return "It is being played.";
  const details = message && stop(sentence(message));
  if (state === "REFUSED") return details || (outcome === "CANCELLED" ? "The caller hung up." : "");
  const when = endTime && `It ended at ${moment(endTime)}, after ${duration(Math.max(0, Date.parse(endTime) - Date.parse(startTime)))}.`;
  return [when, details || ENDINGS.get(outcome)?.[1]].filter(Boolean).join(" ");
}

/** @param {Match} match */
function facts({ namespace, fleet, revision, cluster, region, gameServer, nodeName, exitCode, decision }) {
  const all = Object.entries({
    "Namespace": namespace,
    "Fleet": fleet,
    "Revision": revision,
    "Member": cluster,
    "Region": region,
    "Server": gameServer,
    "Node": nodeName,
    "Answered in": decision?.duration && elapsed(decision.duration),
    "Exit code": exitCode?.toString(),
  });
  return element("dl", "", ...all.map(([name, value]) =>
    value && keyed(name, element("div", "", element("dt", "", name), element("dd", "", value)))));
}

/** @param {Match} match */
function log({ logTail, outcome = "" }) {
  if (logTail) return part("The game's last log lines", element("pre", "", logTail));
  const why = "None were kept, or this token may not read them. That takes the ClusterRole roadstead-log-reader.";
  return ["CRASHED", "UNHEALTHY"].includes(outcome) && part("The game's last log lines", element("p", "quiet", why));
}

/** @param {string} title @param {...Child} children */
const part = (title, ...children) => keyed(title, element("div", "", element("h4", "", title), ...children));

/** @param {Decision} decision */
function routing({ policy, order = [], skipped = [], omittedMembers = 0, attempts = [], omittedAttempts = 0 }) {
  const calls = attempts.map(attempt);
  // The first half and the last half are kept.
  const half = Math.floor(calls.length / 2);
  if (omittedAttempts > 0) calls[half]?.setAttribute("value", String(half + omittedAttempts + 1));
  return element("div", "columns",
    column(`Order under the policy ${policy}`, [...order, ...skipped].map(candidate), omittedMembers),
    column("Attempts", calls, omittedAttempts));
}

/** @param {string} title @param {HTMLElement[]} items @param {number} omitted */
const column = (title, items, omitted) =>
  items.length > 0 && part(omitted > 0 ? `${title} (${omitted} not kept)` : title, element("ol", "", ...items));

/** @param {Candidate} candidate */
function candidate({ cluster, message, priority, latencyMs }) {
  const standing = priority === undefined ? "left out" : `priority ${priority}${latencyMs === undefined ? "" : `, ${latencyMs} ms`}`;
  return element("li", "", element("span", "strong", cluster), ` ${message} `, element("small", "", standing));
}

/** @param {Attempt} attempt */
function attempt({ cluster, call, outcome, duration: took = "0s" }) {
  const said = outcome === "OK" ? tag("plain", "OK") : tag(toneOfFailure(outcome), words(outcome));
  return element("li", "", element("span", "strong", cluster), ` ${call} `, said, " ", element("small", "", elapsed(took)));
}
