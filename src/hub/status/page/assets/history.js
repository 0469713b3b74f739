// The three plots.

import { byId } from "./dom.js";
import { count, duration, sum } from "./format.js";
import { Plot } from "./plot.js";

/** @import {Activity} from "./hub.js" */

/** A replica that has just started shows this many steps, and not ten empty minutes. */
const MIN_STEPS = 30;

const [capacity, rate, latency] = ["capacity", "rate", "latency"].map((id) => new Plot(byId(id)));

/** @param {Activity} activity @param {(member: string) => string} colourOf */
export function showHistory({ start, end, stepSeconds, ready, decisions }, colourOf) {
  const recorded = (end - start) / stepSeconds;
  const steps = Math.max(MIN_STEPS, recorded);
  const times = Array.from({ length: steps }, (_, at) => end - (steps - at) * stepSeconds);

  /** Members that share a colour share a layer. @type {Map<string, string[]>} */
  const layers = new Map();
  for (const member of Object.keys(ready).sort()) {
    layers.set(colourOf(member), [...(layers.get(colourOf(member)) ?? []), member]);
  }
  const series = [...layers].map(([colour, members]) => ({
    label: members.length > 1 ? `${members.length} others` : members[0],
    colour,
    values: times.map((_, at) => {
      const counts = members.map((member) => ready[member][at - steps + recorded] ?? null);
      return counts.every((it) => it === null) ? null : sum(counts, Number);
    }),
  }));
  capacity.show({ times, series, kind: "stacked", format: count, gap: "unknown", otherwise: "No fleets" });

  const points = new Map(decisions.points.map((point) => [point.time, point]));
  const perSecond = (/** @type {"served" | "full" | "failed"} */ field) =>
    times.map((time) => (time < start ? null : (points.get(time)?.[field] ?? 0) / stepSeconds));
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
