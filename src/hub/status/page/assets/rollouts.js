// Each federated fleet's new and stable revision, side by side.

import { byId, cell, element, keyed, show, state, table, tag } from "./dom.js";
import { count } from "./format.js";

/** @import {Tone} from "./dom.js" */
/** @import {Revision, Rollout} from "./hub.js" */

/** @type {Record<string, [Tone, string]>} */
const PHASES = {
  Stable: ["good", "Stable"],
  Updating: ["accent", "Updating"],
  Canary: ["accent", "Canary"],
  Paused: ["warn", "Paused"],
  RolloutHalted: ["bad", "Halted"],
  RolledBack: ["bad", "Rolled back"],
};
/** More would freeze the tab. Those under way come first. */
const MAX_ROWS = 200;

/** @param {Revision | undefined} revision */
function describe(revision) {
  if (!revision) return cell("quiet", "None");
  const { name, ready, allocated, ended, failed, failing } = revision;
  const share = ended > 0 ? ` (${((100 * failed) / ended).toFixed(1)}%)` : "";
  return cell("",
    element("div", "strong", name, failing && tag("bad", "Failing")),
    element("div", "", `${count(failed)} of ${count(ended)} matches failed${share}`),
    element("div", "quiet", `${count(ready)} Ready, ${count(allocated)} allocated`));
}

/** @param {Rollout[]} rollouts */
export function showRollouts(rollouts) {
  const qualify = new Set(rollouts.map((it) => it.namespace)).size > 1;
  const ordered = [...rollouts].sort((a, b) => Number(a.phase === "Stable") - Number(b.phase === "Stable"));
  const rows = ordered.slice(0, MAX_ROWS).map(({ namespace, fleet, phase, message, revisions = [] }) => {
    const [tone, word] = PHASES[phase] ?? ["plain", phase];
    return keyed(`${namespace}/${fleet}`, element("tr", "",
      cell("", qualify && element("span", "quiet", `${namespace} / `), element("span", "strong", fleet)),
      cell("", state(tone, word), element("div", "quiet", message)),
      describe(revisions.find((it) => !it.stable)),
      describe(revisions.find((it) => it.stable))));
  });
  byId("builds").hidden = rows.length === 0;
  show(byId("rollouts"), rows.length > 0 && table(["Fleet", "Rollout", "New revision", "Stable revision"], rows, ""));
}
