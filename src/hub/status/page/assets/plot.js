// Draws series over time. The legend gives the values under the pointer, or else the last.

import { element, paint, shape, show, swatch } from "./dom.js";
import { clock, short, sum } from "./format.js";

/**
 * @typedef {{label: string, colour: string, values: (number | null)[]}} Series A null is a gap.
 * @typedef {object} Figure
 * @property {number[]} times In Unix seconds, evenly spaced.
 * @property {Series[]} series
 * @property {"stacked" | "logarithmic"} kind
 * @property {(value: number) => string} format
 * @property {string} gap What the legend calls a null.
 * @property {string} otherwise What to say if there is nothing to draw.
 * @typedef {{ticks: number[], share: (value: number) => number}} Scale
 */

const MARGIN = { top: 10, right: 16, bottom: 22, left: 56 };
const TICK_SECONDS = [15, 30, 60, 120, 300];
const TICK_PIXELS = 72;

/** @param {number[]} values @returns {Scale} */
function linear(values) {
  const most = Math.max(1, ...values);
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ([1, 2, 5].find((it) => it * power * 4 >= most) ?? 10);
  const whole = values.every(Number.isInteger) ? Math.max(1, step) : step;
  const steps = Math.ceil(most / whole);
  return { ticks: Array.from({ length: steps + 1 }, (_, at) => at * whole), share: (value) => value / (steps * whole) };
}

/** One failover takes a hundred times as long as the rest. @param {number[]} values @returns {Scale} */
function logarithmic(values) {
  const low = Math.floor(Math.log10(Math.max(0.1, Math.min(1, ...values))));
  const high = Math.ceil(Math.log10(Math.max(100, ...values)));
  const ticks = Array.from({ length: high - low + 1 }, (_, at) => 10 ** (low + at));
  return { ticks, share: (value) => Math.max(0, Math.log10(value) - low) / (high - low) };
}

/** The stretches without a gap, as indices. @param {(number | null)[]} values */
function stretches(values) {
  /** @type {number[][]} */
  const found = [];
  values.forEach((value, at) => {
    if (value === null) return;
    if (at === 0 || values[at - 1] === null) found.push([]);
    found[found.length - 1].push(at);
  });
  return found;
}

export class Plot {
  /** @type {Figure | undefined} */
  #figure;
  /** @type {number | undefined} */
  #pointer;
  #canvas = shape("svg", { class: "plot", role: "img" });
  #legend = element("div", "legend");

  /** @param {HTMLElement} card */
  constructor(card) {
    this.#canvas.setAttribute("aria-label", card.querySelector("h2")?.firstChild?.textContent ?? "");
    card.append(this.#canvas, this.#legend);
    this.#canvas.addEventListener("pointermove", (event) => this.#point(event.clientX - this.#canvas.getBoundingClientRect().left));
    this.#canvas.addEventListener("pointerleave", () => this.#point(undefined));
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);
  }

  /** @param {Figure | undefined} figure */
  show(figure) {
    this.#figure = figure;
    this.#draw();
  }

  /** @param {number | undefined} pointer */
  #point(pointer) {
    this.#pointer = pointer;
    this.#draw();
  }

  #draw() {
    const { width, height } = this.#canvas.getBoundingClientRect();
    if (!this.#figure || width === 0) {
      for (const part of [this.#canvas, this.#legend]) part.replaceChildren();
      return;
    }
    const { times, series, kind, format, gap, otherwise } = this.#figure;
    const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
    const stacked = kind === "stacked";
    /** @param {number} layer @param {number} at */
    const base = (layer, at) => (stacked ? sum(series.slice(0, layer), (it) => it.values[at] ?? 0) : 0);
    const tops = series.map((it, layer) => it.values.map((value, at) => (value === null ? null : base(layer, at) + value)));
    const known = tops.flat().filter((value) => value !== null);
    const scale = (stacked ? linear : logarithmic)(known);
    const last = times.length - 1;
    const x = (/** @type {number} */ at) => left + ((right - left) * at) / last;
    const y = (/** @type {number} */ value) => bottom - (bottom - top) * scale.share(value);

    const parts = scale.ticks.flatMap((tick) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      shape("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, (stacked ? short : format)(tick)),
    ]);
    const span = times[last] - times[0];
    const every = TICK_SECONDS.find((seconds) => ((right - left) * seconds) / span >= TICK_PIXELS) ?? span;
    for (let time = Math.ceil(times[0] / every) * every; time <= times[last]; time += every) {
      const place = x((last * (time - times[0])) / span);
      const label = clock(time * 1000).slice(0, every < 60 ? 8 : 5);
      if (place < right - 12) parts.push(shape("text", { x: place, y: height - 5, "text-anchor": "middle" }, label));
    }

    series.forEach(({ colour, values }, layer) => {
      const add = (/** @type {string} */ name, /** @type {Record<string, string | number>} */ attributes) =>
        parts.push(paint(shape(name, attributes), colour));
      const edge = (/** @type {number} */ at) => `${x(at)},${y(tops[layer][at] ?? 0)}`;
      // A layer's edge would hide the one below wherever it has no thickness.
      const thick = (/** @type {number} */ at) => layer === 0 || !stacked || values[at - 1] || values[at] || values[at + 1];
      for (const run of stretches(values.map((value, at) => (thick(at) ? value : null)))) {
        const floor = run.map((at) => `${x(at)},${y(base(layer, at))}`).reverse();
        if (stacked) add("polygon", { class: "area", points: [...run.map(edge), ...floor].join(" ") });
        if (run.length > 1) add("polyline", { class: "line", points: run.map(edge).join(" ") });
        else add("circle", { class: "dot", cx: x(run[0]), cy: y(tops[layer][run[0]] ?? 0), r: 2.2 });
      }
    });
    if (known.length === 0) {
      parts.push(shape("text", { x: (left + right) / 2, y: top + (bottom - top) * 0.3, "text-anchor": "middle" }, otherwise));
    }

    const pointing = this.#pointer !== undefined;
    const share = ((this.#pointer ?? right) - left) / (right - left);
    const chosen = Math.min(last, Math.max(0, Math.round(share * last)));
    if (pointing) parts.push(shape("line", { class: "cursor", x1: x(chosen), x2: x(chosen), y1: top, y2: bottom }));
    this.#canvas.replaceChildren(...parts);
    show(
      this.#legend,
      ...series.map(({ label, colour, values }) => {
        const value = values[chosen];
        return element("span", "", swatch(colour), label, element("b", "", value === null ? gap : format(value)));
      }),
      pointing ? clock(times[chosen] * 1000) : "",
    );
  }
}
