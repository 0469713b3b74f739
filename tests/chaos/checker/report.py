"""The verdict in words, with what the run did to earn it."""

from collections import Counter
from collections.abc import Iterable
from statistics import median

from ..history import ELECTION, OK, SLOW, SLOW_STORE, STALL, History
from .evidence import ENDINGS
from .outages import Outages
from .verdict import Breach, Verdict

MOST_EXAMPLES = 5
MEASURED = (STALL, SLOW, SLOW_STORE, ELECTION)


def render(history: History, verdict: Verdict) -> str:
    ending, counts = history.ending, verdict.counts
    stalls = [it.end - it.start for it in history.faults if it.kind == STALL]
    slow = [it.end - it.start for it in history.faults if it.kind == SLOW]
    slow_store = [end - start for start, end in Outages(history.faults, ()).slow_store]
    rows = {
        "Run": f"seed {ending.seed}, {ending.seconds:.0f} s" if ending else "cut short",
        "Allocations": _tally(_allocations(history)),
        "Among them": _features(history, counts),
        "Calls": _tally(it.outcome for it in history.calls if it.hub),
        "Nothing in the way": f"of {verdict.unhindered_share:.0%} of the calls",
        "Faults": _tally(it.kind for it in history.faults if it.kind not in MEASURED),
        "Servers": f"{len({it.uid for it in history.versions})}, "
        f"in {len(history.versions)} versions",
        "Answered retries": str(counts["answered retries"]),
        "Failed calls": _pick(counts, "failed in a fault", "failed with a short timeout"),
        "Lost replies": f"{counts['lost replies']} left a server, with no retry or release",
        "Reclaimed after": _spread(verdict.reclaim_seconds),
        "Holds overdue by": _spread(verdict.expiry_seconds),
        "Leader replaced in": _spread(verdict.failover_seconds),
        "With the store down": f"{counts['served without the store']} served without an id; "
        f"others refused after {_spread(verdict.refusal_seconds)}",
        "Machine stalled for": _spread(stalls),
        "API server slow for": _spread(slow),
        "Store slow for": _spread(slow_store),
    }
    lines = [f"{name:<20} {text}" for name, text in rows.items()]
    for breach in Breach:
        if found := [evidence for it, evidence in verdict.violations if it is breach]:
            lines.append(f"BROKEN, {len(found)} times: promise {breach.value}")
            lines += [f"  {evidence}" for evidence in found[:MOST_EXAMPLES]]
    doubts = verdict.doubts + (ending.shortfalls if ending else ["the history has no end"])
    lines += [f"INCONCLUSIVE: {doubt}" for doubt in doubts[:MOST_EXAMPLES]]
    if not verdict.violations and not doubts:
        lines.append("Promises 1 to 4 held, and no call failed without a fault in its way.")
    return "\n".join(lines)


def _allocations(history: History) -> list[str]:
    """One entry for each request id that was given something."""
    answers = [it for it in history.calls if it.outcome == OK and it.verb not in ENDINGS]
    committed = {it.request for it in answers if it.verb == "commit"}
    kinds = []
    for request in (history.requests[id] for id in {it.request for it in answers}):
        what = "seats" if request.seats else "whole servers"
        how = "held and committed" if request.id in committed else "only held"
        kinds.append(f"{what} {how}" if request.hold else what)
    return kinds


def _features(history: History, counts: Counter[str]) -> str:
    answered = {it.request for it in history.calls if it.outcome == OK and it.verb == "allocate"}
    served = [history.requests[id] for id in answered]
    fleets = Counter(it.fleet for it in served)
    return ", ".join(
        [
            f"{sum(it.anonymous for it in served)} without an id",
            f"{sum(it.waits for it in served)} willing to wait",
            f"{counts['reused ids']} reused ids",
            f"{sum(it.verb == 'exit' for it in history.calls)} ended by the game",
            *(f"{count} of {fleet}" for fleet, count in fleets.most_common()),
        ]
    )


def _tally(words: Iterable[str]) -> str:
    counts = Counter(words)
    parts = ", ".join(f"{count} {word}" for word, count in counts.most_common())
    return f"{counts.total()}: {parts}"


def _pick(counts: Counter[str], *names: str) -> str:
    return ", ".join(f"{counts[name]} {name}" for name in names)


def _spread(seconds: list[float]) -> str:
    if not seconds:
        return "no cases"
    return f"median {median(seconds):.1f} s, most {max(seconds):.1f} s, of {len(seconds)}"
