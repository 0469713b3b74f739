// What the hub says, and how the page asks for it.

/**
 * @typedef {{name: string, region?: string, health: string, cordoned?: boolean, leaving?: boolean,
 *   estimate: string, estimateAge?: string}} Member
 * @typedef {{namespace: string, name: string, cluster: string, ready: number, allocated: number,
 *   room: number, fits?: number}} Fleet
 * @typedef {{reason: string, message: string, nextStep: string}} Problem
 * @typedef {{members: Member[], fleets: Fleet[], problems: Problem[]}} Status
 * @typedef {{cluster: string, message: string, priority?: number, latencyMs?: number}} Standing
 * @typedef {{member: string, call: string, outcome: string, tookMs: number}} Attempt
 * @typedef {{route: {order?: Standing[], skipped?: Standing[]}, omittedMembers: number,
 *   attempts: Attempt[], omittedAttempts: number}} Trail
 * @typedef {{time: string, namespace: string, requestId: string, fleet: string | null,
 *   policy: string, waits: boolean, tookMs: number, outcome: string, message: string,
 *   cluster: string, gameServer: string, trail: Trail}} Decision
 * @typedef {{time: number, served: number, full: number, failed: number, p50Ms: number,
 *   p99Ms: number}} Point
 * @typedef {{namespaces: string[], latest: Decision[], troubled: Decision[], points: Point[]}} Digest
 * @typedef {{replica: string, start: number, end: number, stepSeconds: number,
 *   ready: Record<string, (number | null)[]>, decisions: Digest}} Activity
 */

const TOKEN = "roadstead-token";
const TIMEOUT_MS = 8000;

/** An answer of the hub that is no success. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The token lasts as long as the tab, and travels only in a header. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** @param {string} path @returns {Promise<any>} */
async function get(path) {
  const bearer = token.get();
  if (bearer && !/^[!-~]+$/.test(bearer)) throw new Refusal(401, "that is not a token");
  const reply = await fetch(path, {
    headers: bearer ? { authorization: `Bearer ${bearer}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (reply.ok) return reply.json();
  const error = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, error.message ?? `HTTP ${reply.status}`);
}

/**
 * @param {string} namespace Empty for all that the caller may see.
 * @returns {Promise<{status: Status, activity: Activity}>}
 */
export async function look(namespace) {
  const scope = namespace && `namespaces/${encodeURIComponent(namespace)}/`;
  const [status, activity] = await Promise.all([get(`../v1/${scope}status`), get(`${scope}activity`)]);
  // Protobuf's JSON leaves empty lists out.
  return { status: { members: [], fleets: [], problems: [], ...status }, activity };
}
