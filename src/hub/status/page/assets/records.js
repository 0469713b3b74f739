// Reads the records of matches. The API has them by namespace, so this asks several and merges.

import { getMatch, inEach, listMatches } from "./hub.js";
import { STATES, isTroubled } from "./outcomes.js";

/** @import {Match} from "./hub.js" */
/** @import {View} from "./link.js" */

/** The hub has no such filter, so the page applies it to what it reads. */
export const TROUBLED = "TROUBLED";
/** A list is read again at every refresh, and a search only when it is asked for. */
export const MAX_LISTED = 8;
export const MAX_SEARCHED = 256;
const PAGE_SIZE = 50;
/** The hub may answer with a short page or an empty one. After this many calls, the viewer gets "Older". */
const MAX_CALLS = 3;

/** @typedef {Map<string, string>} Position The page token of each namespace that has matches left. */

/** @param {Position} position @param {View} view @param {AbortSignal} signal */
export async function readPage(position, { fleet, member, outcome }, signal) {
  const filter = outcome === TROUBLED ? {} : { [STATES.includes(outcome) ? "state" : "outcome"]: outcome };
  /** @type {Position} */
  const next = new Map();
  const lists = await inEach([...position.keys()], async (namespace) => {
    /** @type {Match[]} */
    const found = [];
    let pageToken = position.get(namespace) ?? "";
    for (let call = 0; call < MAX_CALLS && found.length < PAGE_SIZE; call += 1) {
      const pageSize = String(outcome === TROUBLED ? PAGE_SIZE : PAGE_SIZE - found.length);
      const page = await listMatches(namespace, { fleet, cluster: member, ...filter, pageSize, pageToken }, signal);
      found.push(...page.matches.filter((match) => outcome !== TROUBLED || isTroubled(match)));
      pageToken = page.nextPageToken;
      if (!pageToken) return found;
    }
    next.set(namespace, pageToken);
    return found;
  });
  return { matches: lists.flat().sort((a, b) => Date.parse(b.startTime) - Date.parse(a.startTime)), next };
}

/** @param {string[]} namespaces @param {string} id @param {AbortSignal} signal */
export async function find(namespaces, id, signal) {
  const found = await inEach(namespaces, (namespace) => getMatch(namespace, id, signal));
  return found.filter((match) => match !== undefined);
}
