// The list of matches, its filters, and the match that is open.

import { byId, cell, element, keyed, option, show, showOptions, table, tag } from "./dom.js";
import { elapsed, moment, sentence, words } from "./format.js";
import { complaint } from "./hub.js";
import { choose, view } from "./link.js";
import { ENDINGS, REFUSALS, STATES, isRerouted, keyOf, missedMembers, toneOfFailure, verdict } from "./outcomes.js";
import { Poller } from "./poller.js";
import { MAX_LISTED, MAX_SEARCHED, TROUBLED, find, readPage } from "./records.js";
import { story } from "./story.js";

/** @import {Match, Status} from "./hub.js" */
/** @import {Position} from "./records.js" */

const MAX_TAGS = 3;
const TYPING_MS = 400;
/** A pointer that moves further than this between press and release is selecting text. */
const CLICK_PIXELS = 5;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const [list, stories] = [byId("matches"), byId("stories")];
const lister = new Poller(refreshList);
const finder = new Poller(refreshStories);

/** The namespaces in view, the busiest first, once the hub has named them. @type {string[] | undefined} */
let namespaces;
/** @type {Pick<Status, "fleets" | "members">} */
let federation = { fleets: [], members: [] };
/** @type {{matches: Match[], next: Position} | undefined} */
let page;
/** Where each page after the first began, up to the one that is shown. @type {Position[]} */
let positions = [];
/** The row that was opened, which need not be the latest match of its id. @type {Match | undefined} */
let opened;
/** The latest matches with the id in `view.match`, once it has been looked for. @type {Match[] | undefined} */
let found;
/** @type {{match: Match | undefined, x: number, y: number} | undefined} */
let press;
let typing = 0;

/** @param {Status} status @param {string[]} inView */
export function showMatches(status, inView) {
  const isFirst = !namespaces;
  [federation, namespaces] = [status, inView];
  drawFilters();
  if (!isFirst) return;
  search.value = wanted().id;
  lister.start();
  finder.start();
}

export function clearMatches() {
  lister.stop();
  finder.stop();
  clearTimeout(typing);
  namespaces = page = opened = found = undefined;
  [federation, positions, search.value] = [{ fleets: [], members: [] }, [], ""];
  drawFilters();
  drawList();
  show(stories);
}

function wanted() {
  const slash = view.match.indexOf("/");
  return { namespace: view.match.slice(0, Math.max(0, slash)), id: view.match.slice(slash + 1) };
}

/** @param {AbortSignal} signal */
async function refreshList(signal) {
  const position = positions.at(-1) ?? new Map(namespaces?.slice(0, MAX_LISTED).map((name) => [name, ""]));
  try {
    const read = await readPage(position, view, signal);
    if (signal.aborted) return;
    page = read;
  } catch (error) {
    if (!signal.aborted) drawList(`The matches cannot be listed. ${complaint(error)}`);
    return;
  }
  drawList();
}

/** @param {AbortSignal} signal */
async function refreshStories(signal) {
  const { namespace, id } = wanted();
  if (!id) return show(stories);
  const isFirst = !stories.hasChildNodes();
  // Only the first search asks everywhere. A namespace that gets the id later is then among the busiest.
  const likely = found?.length ? found.map((it) => it.namespace) : namespaces?.slice(0, found ? MAX_LISTED : MAX_SEARCHED);
  try {
    const latest = await find(namespace ? [namespace] : likely ?? [], id, signal);
    if (signal.aborted) return;
    found = latest.slice(0, MAX_LISTED);
    drawStories();
  } catch (error) {
    if (signal.aborted) return;
    drawStories(`${id} cannot be looked up. ${complaint(error)}`);
  }
  if (isFirst) stories.scrollIntoView({ block: "nearest" });
}

function drawStories(problem = "") {
  const { namespace, id } = wanted();
  const key = opened && keyOf(opened);
  opened = [...(found ?? []), ...(page?.matches ?? [])].find((it) => keyOf(it) === key) ?? opened;
  const told = (opened ? [opened] : found ?? []).map((match) => story(match, !found?.length || found.includes(match)));
  const searched = namespace ? [namespace] : namespaces?.slice(0, MAX_SEARCHED) ?? [];
  const where = searched.length === 1 ? `the namespace ${searched[0]}` : `${searched.length} namespaces`;
  const none = `No match has the id ${id} in ${where}. The id must be exact, and the record of an ended match expires.`;
  show(stories, problem && element("p", "notice", problem), ...told, !problem && told.length === 0 && element("p", "empty", none));
}

function drawFilters() {
  /** @param {"fleet" | "member"} filter @param {(string | undefined)[]} names */
  const offer = (filter, names) => showOptions(byId(filter), view[filter],
    [...new Set(["", view[filter], ...names.map((name) => name ?? "")])].sort().map((name) => option(name, name || `All ${filter}s`)));
  // A fleet or a member that is gone may still have records.
  const matches = page?.matches ?? [];
  offer("fleet", [...federation.fleets.map((it) => it.name), ...matches.map((it) => it.fleet)]);
  offer("member", [...federation.members.map((it) => it.name), ...matches.map((it) => it.cluster)]);

  const groups = Object.entries({ "State": STATES, "Ending": [...ENDINGS.keys()], "Refusal": REFUSALS });
  const isKnown = ["", TROUBLED, ...groups.flatMap(([, values]) => values)].includes(view.outcome);
  showOptions(byId("outcome"), view.outcome, [
    option("", "All outcomes"),
    option(TROUBLED, "Failed or rerouted"),
    ...(isKnown ? [] : [option(view.outcome)]),
    ...groups.map(([label, values]) =>
      Object.assign(element("optgroup", "", ...values.map((it) => option(it, sentence(words(it))))), { label })),
  ]);
}

function drawList(problem = "") {
  show(byId("matches-notice"), problem);
  byId("matches-notice").hidden = !problem;
  list.classList.toggle("outdated", Boolean(problem));

  const count = namespaces?.length ?? 0;
  const hasOlder = Boolean(page?.next.size);
  const notes = [
    positions.length > 0 ? `page ${positions.length + 1}` : "newest first",
    count > 1 && (hasOlder || positions.length > 0) && "each namespace is paged by itself",
    count > MAX_LISTED && `in the ${MAX_LISTED} of ${count} namespaces that had requests last`,
  ];
  show(byId("matches-note"), notes.filter(Boolean).join("; "));
  byId("pages").hidden = !hasOlder && positions.length === 0;
  byId("older").toggleAttribute("disabled", !hasOlder);
  byId("newer").toggleAttribute("disabled", positions.length === 0);

  const isFiltered = view.fleet || view.member || view.outcome;
  const otherwise = hasOlder ? "None on this page. Older ones may fit." : isFiltered ? "No match fits these filters." : "No matches.";
  const headings = ["Started", "Request", "Fleet", "Outcome", "Member", "Server", "#Answered in"];
  show(list, page && table(headings, page.matches.map((match) => row(match, count > 1)), otherwise));
}

/** @param {Match} match @param {boolean} qualify Whether to name its namespace. */
function row(match, qualify) {
  const missed = missedMembers(match);
  const toggle = element("button", "", moment(match.startTime));
  toggle.ariaExpanded = String(opened !== undefined && keyOf(opened) === keyOf(match));
  return keyed(keyOf(match), element("tr", "match",
    cell("", toggle),
    cell("name", match.requestId),
    cell("", qualify && element("span", "quiet", `${match.namespace} / `), match.fleet ?? "no fleet"),
    cell("", verdict(match), isRerouted(match) && tag("warn", "Rerouted")),
    cell("route",
      missed.length > MAX_TAGS && tag("plain", `${missed.length - MAX_TAGS} more`),
      ...missed.slice(-MAX_TAGS).map(([member, reason]) => tag(toneOfFailure(reason), `${member}: ${words(reason)}`)),
      match.cluster && tag("plain", match.cluster)),
    cell("name quiet", match.gameServer),
    cell("number", match.decision?.duration && elapsed(match.decision.duration))));
}

/** @param {string} match As in a link. @param {Match} [record] Its row's, if that was clicked. */
function open(match, record) {
  clearTimeout(typing);
  choose({ match });
  [opened, found] = [record, undefined];
  show(stories);
  if (record) drawStories();
  drawList(byId("matches-notice").textContent ?? "");
  finder.start();
}

/** @param {Match | undefined} match */
function openRow(match) {
  if (!match) return;
  search.value = "";
  open(`${match.namespace}/${match.requestId}`, match);
  stories.scrollIntoView({ block: "nearest" });
}

/** @param {Position[]} chosen */
function turnTo(chosen) {
  [positions, page] = [chosen, undefined];
  // The old rows stay until the answer comes, so that the page does not jump.
  list.classList.add("outdated");
  list.scrollTop = 0;
  lister.start();
}

/** @param {Event} event */
const targetOf = (event) => /** @type {HTMLElement} */ (event.target);

/** @param {Event} event */
function matchUnder(event) {
  const key = targetOf(event).closest("tr")?.dataset.key;
  return page?.matches.find((match) => keyOf(match) === key);
}

// New matches may push a row away between press and release, and the browser then sends it no click.
list.addEventListener("pointerdown", (event) => {
  press = event.button === 0 ? { match: matchUnder(event), x: event.clientX, y: event.clientY } : undefined;
});
list.addEventListener("pointerup", (event) => {
  if (press && Math.hypot(event.clientX - press.x, event.clientY - press.y) <= CLICK_PIXELS) openRow(press.match);
  press = undefined;
});
// A click without a press comes from the keyboard or a screen reader.
list.addEventListener("click", (event) => event.detail === 0 && openRow(matchUnder(event)));

stories.addEventListener("click", (event) => {
  if (targetOf(event).matches(".close")) {
    search.value = "";
    open("");
  } else if (targetOf(event).getAttribute("href") === location.pathname + location.hash) {
    // The address does not change, so nothing else would follow this link.
    open(view.match);
  }
});
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => open(search.value.trim()), TYPING_MS);
});
byId("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  open(search.value.trim());
});
for (const filter of ["fleet", "member", "outcome"]) {
  const menu = /** @type {HTMLSelectElement} */ (byId(filter));
  menu.addEventListener("change", () => {
    choose({ [filter]: menu.value });
    turnTo([]);
  });
}
byId("older").addEventListener("click", () => page && turnTo([...positions, page.next]));
byId("newer").addEventListener("click", () => turnTo(positions.slice(0, -1)));
