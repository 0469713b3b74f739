// The federation as it is now: totals, problems, members and fleets.

import { byId, cell, element, keyed, show, state, swatch, table, tag } from "./dom.js";
import { count, elapsed, sentence, sum, words } from "./format.js";
import { showRollouts } from "./rollouts.js";

/** @import {Tone} from "./dom.js" */
/** @import {Activity, Fleet, Member, Status} from "./hub.js" */

const COUNTS = /** @type {const} */ (["ready", "allocated", "room"]);
const HUES = 6;
/** More would freeze the tab. Choosing a namespace shows the rest. */
const MAX_ROWS = 500;
const MAX_PROBLEMS = 50;

/** The last colour stands for all further members. @param {Status} status */
export function colours({ members }) {
  const hues = new Map(members.map((member, at) => [member.name, Math.min(at, HUES - 1)]));
  return (/** @type {string} */ member) => `hue-${hues.get(member) ?? HUES - 1}`;
}

/** @param {Status} status @param {Activity} activity */
export function showFederation(status, activity) {
  showFigures(status, activity);
  const problems = status.problems.slice(0, MAX_PROBLEMS).map(({ message, nextStep }) =>
    keyed(nextStep, element("div", "problem", element("strong", "", message), element("p", "", `Next: ${nextStep}`))));
  show(byId("problems"), ...problems, ...more(status.problems.length - MAX_PROBLEMS, "problems"));
  showMembers(status);
  showFleets(status);
  showRollouts(status.rollouts ?? []);
}

export function clearFederation() {
  for (const id of ["figures", "problems", "members", "fleets", "rollouts"]) show(byId(id));
}

/** @param {number} hidden @param {string} what */
const more = (hidden, what) => (hidden > 0 ? [element("p", "empty", `${count(hidden)} more ${what}. Choose a namespace.`)] : []);

/** What a member last reported may be long untrue. @param {Status} status */
const currentMembers = ({ members }) => new Set(members.filter((it) => it.estimate === "FRESH").map((it) => it.name));

/** No new match can have their Ready servers or their room. @param {Status} status */
const closedMembers = ({ members }) =>
  new Set(members.filter((it) => it.health === "DOWN" || it.cordoned || it.leaving).map((it) => it.name));

/** @param {Status} status @param {Activity} activity */
function showFigures(status, { end, points, allReplicas }) {
  const { members } = status;
  const current = currentMembers(status);
  const closed = closedMembers(status);
  const open = new Set([...current].filter((name) => !closed.has(name)));
  /** @param {typeof COUNTS[number]} field @param {Set<string>} among @returns {[string, string]} */
  const total = (field, among) => [
    current.size === 0 && members.length > 0 ? "?" : count(sum(status.fleets, (it) => (among.has(it.cluster) ? it[field] : 0))),
    among.size < members.length ? `in ${among.size} of ${members.length} members` : "in all members",
  ];
  const up = members.filter((member) => member.health === "UP").length;
  const minute = points.filter((point) => point.time >= end - 60);
  const [served, refused] = [sum(minute, (it) => it.served), sum(minute, (it) => it.full + it.failed)];
  const by = allReplicas ? "by all replicas" : "by one replica only";
  /** @type {[string, string, string, Tone?][]} */
  const figures = [
    ["Members up", count(up), `of ${members.length} registered`, up < members.length ? "bad" : undefined],
    ["Ready servers", ...total("ready", open)],
    ["Allocated", ...total("allocated", current)],
    ["Room for more matches", ...total("room", open)],
    ["Served in the last minute", count(served), by],
    ["Refused in the last minute", count(refused), by, refused > 0 ? "warn" : undefined],
  ];
  show(byId("figures"), ...figures.map(([name, value, note, tone]) =>
    element("div", "", element("dt", "", name), element("dd", tone ?? "", value, element("small", "", note)))));
}

/** Counts that may be outdated are grey. @param {Fleet[]} fleets @param {boolean} current */
const totals = (fleets, current) =>
  COUNTS.map((field) => cell(current ? "number" : "number quiet", count(sum(fleets, (fleet) => fleet[field]))));

const unknown = () => COUNTS.map(() => cell("number quiet", "?"));

/** A member that could not count leaves a lower bound. @param {Fleet[]} parts One fleet's. */
function fits(parts) {
  const counted = parts.filter((part) => part.fits !== undefined);
  if (counted.length === 0) return cell("number quiet", "?");
  return cell("number", counted.length < parts.length && "≥ ", count(sum(counted, (part) => part.fits ?? 0)));
}

/** @param {Member} member */
function estimate({ estimate, estimateAge }) {
  if (estimate === "FRESH") return "Current";
  return tag("warn", estimateAge ? `${elapsed(estimateAge)} old` : "Unknown");
}

/** @param {Status} status */
function showMembers(status) {
  const colourOf = colours(status);
  const rows = status.members.map((member) => {
    const tone = member.health === "UP" ? "good" : member.health === "DOWN" ? "bad" : "warn";
    const marks = [member.cordoned && tag("plain", "Cordoned"), member.leaving && tag("plain", "Leaving")];
    const fleets = status.fleets.filter((fleet) => fleet.cluster === member.name);
    return keyed(member.name, element("tr", "",
      cell("strong", swatch(colourOf(member.name)), member.name),
      cell("quiet", member.region),
      cell("", state(tone, sentence(words(member.health))), ...marks),
      cell("", estimate(member)),
      ...(member.estimate === "MISSING" ? unknown() : totals(fleets, member.estimate === "FRESH"))));
  });
  const headings = ["Name", "Region", "Health", "Estimate", "#Ready", "#Allocated", "#Room"];
  show(byId("members"), table(headings, rows, "No members. Add one with roadstead join."));
}

/** @param {Status} status */
function showFleets(status) {
  const current = currentMembers(status);
  const closed = closedMembers(status);
  const qualify = new Set(status.fleets.map((fleet) => fleet.namespace)).size > 1;
  /** @type {Map<string, Fleet[]>} */
  const byName = new Map();
  for (const fleet of status.fleets) {
    const key = `${fleet.namespace}/${fleet.name}`;
    byName.set(key, [...(byName.get(key) ?? []), fleet]);
  }
  const rows = [...byName.values()].slice(0, MAX_ROWS).map((parts) => {
    const spread = parts.map(({ cluster, ready }) => {
      const known = current.has(cluster);
      const mark = closed.has(cluster) ? "part closed" : known && ready > 0 ? "part" : "part warn";
      return element("span", mark, `${cluster} `, element("b", "", known ? count(ready) : "?"));
    });
    const [{ namespace, name }] = parts;
    const counted = parts.filter((part) => current.has(part.cluster))
      .map((part) => (closed.has(part.cluster) ? { ...part, ready: 0, room: 0 } : part));
    return keyed(`${namespace}/${name}`, element("tr", "",
      cell("", qualify && element("span", "quiet", `${namespace} / `), element("span", "strong", name)),
      cell("", ...spread),
      ...(counted.length > 0 ? totals(counted, true) : unknown()),
      fits(parts.filter((part) => !closed.has(part.cluster)))));
  });
  const headings = ["Name", "Ready by member", "#Ready", "#Allocated", "#Room", "#Fits"];
  show(byId("fleets"), table(headings, rows, "No fleets."), ...more(byName.size - MAX_ROWS, "fleets"));
}
