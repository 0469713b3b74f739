// What the hub says, and how the page asks for it.

import { sentence, stop } from "./format.js";

/**
 * @typedef {{name: string, region?: string, health: string, cordoned?: boolean, leaving?: boolean,
 *   estimate: string, estimateAge?: string}} Member
 * @typedef {{namespace: string, name: string, cluster: string, ready: number, allocated: number,
 *   room: number, fits?: number}} Fleet
 * @typedef {{reason: string, message: string, nextStep: string}} Problem
 * @typedef {{name: string, stable?: boolean, ready: number, allocated: number, ended: number,
 *   failed: number, failing?: boolean}} Revision
 * @typedef {{namespace: string, fleet: string, phase: string, message?: string,
 *   revisions?: Revision[]}} Rollout
 * @typedef {{members: Member[], fleets: Fleet[], problems: Problem[], rollouts?: Rollout[]}} Status
 * @typedef {{time: number, served: number, full: number, failed: number, p50Ms: number,
 *   p99Ms: number}} Point
 * @typedef {object} Activity Its times are in Unix seconds.
 * @property {string} replica The one that answered.
 * @property {boolean} allReplicas Whether `points` has the requests of the others too.
 * @property {number} start
 * @property {number} end
 * @property {number} stepSeconds
 * @property {number} maxSteps
 * @property {Record<string, (number | null)[]>} ready By member, for each step from `start`.
 * @property {Point[]} points The steps that had requests.
 * @property {string[]} busyNamespaces Those that had requests, the latest first.
 * @property {string[]} namespaces Those that have a policy or a fleet.
 */

/**
 * These are the messages of matches.proto. Protobuf's JSON leaves out what is empty.
 * @typedef {{cluster: string, reason: string, message: string, rank?: number, priority?: number,
 *   latencyMs?: number}} Candidate
 * @typedef {{cluster: string, call: string, outcome: string, duration?: string}} Attempt
 * @typedef {{policy?: string, order?: Candidate[], skipped?: Candidate[], omittedMembers?: number,
 *   attempts?: Attempt[], omittedAttempts?: number, duration?: string, waitForCapacity?: boolean,
 *   retry?: boolean}} Decision
 * @typedef {{requestId: string, namespace: string, state: string, outcome?: string,
 *   message?: string, exitCode?: number, fleet?: string, revision?: string, cluster?: string,
 *   region?: string, gameServer?: string, nodeName?: string, startTime: string, endTime?: string,
 *   annotations?: Record<string, string>, logTail?: string, decision?: Decision}} Match
 */

const TOKEN = "roadstead-token";
const TIMEOUT_MS = 8000;
/** The page has no more calls than this under way, however many namespaces it asks about. */
const CONCURRENT_CALLS = 4;

/** An answer of the hub that is no success. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** What to tell the viewer of a call that failed. @param {unknown} error */
export const complaint = (error) => (error instanceof Refusal ? stop(sentence(error.message)) : "The hub does not answer.");

/** The token lasts as long as the tab, and travels only in a header. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** @param {string} path @param {AbortSignal} signal @returns {Promise<any>} */
async function get(path, signal) {
  const bearer = token.get();
  if (bearer && !/^[!-~]+$/.test(bearer)) throw new Refusal(401, "that is not a token");
  const reply = await fetch(path, {
    headers: bearer ? { authorization: `Bearer ${bearer}` } : {},
    cache: "no-store",
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  if (reply.ok) return reply.json();
  const error = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, error.message ?? `HTTP ${reply.status}`);
}

/** @param {string} namespace */
const scope = (namespace) => namespace && `namespaces/${encodeURIComponent(namespace)}/`;

/**
 * @param {string} namespace Empty for all that the caller may see.
 * @param {AbortSignal} signal
 * @returns {Promise<{status: Status, activity: Activity}>}
 */
export async function look(namespace, signal) {
  const [status, activity] = await Promise.all([get(`../v1/${scope(namespace)}status`, signal), get(`${scope(namespace)}activity`, signal)]);
  // Protobuf's JSON leaves empty lists out.
  return { status: { members: [], fleets: [], problems: [], ...status }, activity };
}

/**
 * @param {string} namespace @param {Record<string, string>} query @param {AbortSignal} signal
 * @returns {Promise<{matches: Match[], nextPageToken: string}>}
 */
export async function listMatches(namespace, query, signal) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return { matches: [], nextPageToken: "", ...(await get(`../v1/${scope(namespace)}matches?${given}`, signal)) };
}

/** @param {string} namespace @param {string} id @param {AbortSignal} signal @returns {Promise<Match | undefined>} */
export function getMatch(namespace, id, signal) {
  return get(`../v1/${scope(namespace)}matches/${encodeURIComponent(id)}`, signal).catch((error) => {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
  });
}

/** @template T @param {string[]} namespaces @param {(namespace: string) => Promise<T>} ask @returns {Promise<T[]>} */
export async function inEach(namespaces, ask) {
  /** @type {T[]} */
  const answers = [];
  const queue = namespaces.entries();
  await Promise.all(Array.from({ length: CONCURRENT_CALLS }, async () => {
    for (const [at, namespace] of queue) answers[at] = await ask(namespace);
  }));
  return answers;
}
