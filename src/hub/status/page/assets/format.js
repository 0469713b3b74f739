// Numbers, times and reasons, in words.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => (value < 10 ? ROUGH : WHOLE).format(value);

/** For an axis, which has little room. @param {number} value */
export const short = (value) => SHORT.format(value);

/** @param {number} millis */
export function duration(millis) {
  if (millis < 1000) return `${count(millis)} ms`;
  if (millis < 120_000) return `${count(millis / 1000)} s`;
  return millis < 7_200_000 ? `${count(millis / 60_000)} min` : `${count(millis / 3_600_000)} h`;
}

/** In the viewer's time zone. @param {string | number} time An RFC 3339 time, or Unix milliseconds. */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** A time of another day has its date too. @param {string} time */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock(time) : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock(time)}`;
}

/** @param {string} seconds A duration in protobuf's JSON, such as `0.025s`. */
export const elapsed = (seconds) => duration(parseFloat(seconds) * 1000);

/** @param {string} reason Such as `NO_CAPACITY`. */
export const words = (reason) => reason.toLowerCase().replaceAll("_", " ");

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Ends the text with one full stop. @param {string} text */
export const stop = (text) => (/[.!?]$/.test(text) ? text : `${text}.`);

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
