// The three plots.

import { byId, show, tag } from "./dom.js";
import { count, duration, sum } from "./format.js";
import { Plot } from "./plot.js";

/** @import {Activity} from "./hub.js" */

/** A replica that has just started shows this many steps, and not ten empty minutes. */
const MIN_STEPS = 30;

const [capacity, rate, latency] = ["capacity", "rate", "latency"].map((id) => new Plot(byId(id)));

/**
 * Replicas sample the Ready servers at slightly different moments, and a new one has no past. So
 * a count that has been drawn stays, and later answers only fill the gaps.
 * @type {Map<string, Map<number, number>>} By member and time.
 */
const ready = new Map();
/** The earliest time that any replica has covered. */
let earliest = Infinity;

export function clearHistory() {
  ready.clear();
  earliest = Infinity;
  for (const plot of [capacity, rate, latency]) plot.show(undefined);
}

/** @param {Activity} activity */
function remember({ start, end, stepSeconds, maxSteps, ready: reported }) {
  earliest = Math.max(end - maxSteps * stepSeconds, Math.min(earliest, start));
  for (const member of new Set([...ready.keys(), ...Object.keys(reported)])) {
    const counts = Object.hasOwn(reported, member) ? reported[member] : [];
    /** @type {[number, number][]} */
    const sampled = counts.flatMap((value, at) => (value === null ? [] : [[start + at * stepSeconds, value]]));
    const known = [...sampled, ...(ready.get(member) ?? [])].filter(([time]) => time >= earliest);
    if (known.length > 0) ready.set(member, new Map(known));
    else ready.delete(member);
  }
}

/** @param {Activity} activity @param {(member: string) => string} colourOf */
export function showHistory(activity, colourOf) {
  remember(activity);
  const { start, end, stepSeconds, allReplicas } = activity;
  const steps = Math.max(MIN_STEPS, (end - earliest) / stepSeconds);
  const times = Array.from({ length: steps }, (_, at) => end - (steps - at) * stepSeconds);
  for (const note of document.querySelectorAll(".coverage")) {
    show(note, allReplicas ? "at all replicas" : tag("warn", "at one replica only"));
  }

  /** Members that share a colour share a layer. @type {Map<string, string[]>} */
  const layers = new Map();
  for (const member of [...ready.keys()].sort()) {
    layers.set(colourOf(member), [...(layers.get(colourOf(member)) ?? []), member]);
  }
  const series = [...layers].map(([colour, members]) => ({
    label: members.length > 1 ? `${members.length} others` : members[0],
    colour,
    values: times.map((time) => {
      const counts = members.map((member) => ready.get(member)?.get(time) ?? null);
      return counts.every((it) => it === null) ? null : sum(counts, Number);
    }),
  }));
  capacity.show({ times, series, kind: "stacked", format: count, gap: "unknown", otherwise: "No fleets" });

  const points = new Map(activity.points.map((point) => [point.time, point]));
  const perSecond = (/** @type {"served" | "full" | "failed"} */ field) =>
    times.map((time) => (time < (allReplicas ? earliest : start) ? null : (points.get(time)?.[field] ?? 0) / stepSeconds));
  const millis = (/** @type {"p50Ms" | "p99Ms"} */ field) => times.map((time) => points.get(time)?.[field] ?? null);
  const requests = { times, gap: "–", otherwise: "No requests" };
  rate.show({
    ...requests,
    kind: "stacked",
    format: count,
    series: [
      { label: "served", colour: "served", values: perSecond("served") },
      { label: "no capacity", colour: "full", values: perSecond("full") },
      { label: "failed", colour: "failed", values: perSecond("failed") },
    ],
  });
  latency.show({
    ...requests,
    kind: "logarithmic",
    format: duration,
    series: [
      { label: "99th percentile", colour: "hue-2", values: millis("p99Ms") },
      { label: "median", colour: "hue-0", values: millis("p50Ms") },
    ],
  });
}
