"""The verdict in words, with what the run did to earn it."""

from collections import Counter
from collections.abc import Iterable
from statistics import median

from ..history import OK, STALL, History
from .verdict import Breach, Verdict

MOST_EXAMPLES = 5


def render(history: History, verdict: Verdict) -> str:
    ending, counts = history.ending, verdict.counts
    stalls = [it.end - it.start for it in history.faults if it.kind == STALL]
    rows = {
        "Run": f"seed {ending.seed}, {ending.seconds:.0f} s" if ending else "cut short",
        "Allocations": _tally(_allocations(history)),
        "Calls": _tally(it.outcome for it in history.calls),
        "Faults": _tally(it.kind for it in history.faults if it.kind != STALL),
        "Servers": f"{len({it.uid for it in history.versions})}, "
        f"in {len(history.versions)} versions",
        "Answered retries": f"{counts['exact retries']} outside the window, "
        f"{counts['retries in the window']} inside",
        "Inside the window": _pick(counts, "duplicates", "denials", "missed by a release"),
        "Switched": f"{counts['switched']} later retries were given an id's other, older server",
        "Documented leaks": _pick(counts, "left by a lost reply", "left by a dead replica"),
        "Reclaimed after": _spread(verdict.reclaim_seconds),
        "Over the limit": f"{counts['late in silence']} on a silent member or a starved machine",
        "Holds overdue by": _spread(verdict.expiry_seconds),
        "Leader replaced in": _spread(verdict.failover_seconds),
        "Machine stalled for": _spread(stalls),
    }
    lines = [f"{name:<20} {text}" for name, text in rows.items()]
    for breach in Breach:
        if found := [evidence for it, evidence in verdict.violations if it is breach]:
            lines.append(f"BROKEN, {len(found)} times: promise {breach.value}")
            lines += [f"  {evidence}" for evidence in found[:MOST_EXAMPLES]]
    doubts = verdict.doubts + (ending.shortfalls if ending else ["the history has no end"])
    lines += [f"INCONCLUSIVE: {doubt}" for doubt in doubts[:MOST_EXAMPLES]]
    if not verdict.violations and not doubts:
        lines.append("Promises 1 to 4 held.")
    return "\n".join(lines)


def _allocations(history: History) -> list[str]:
    """One entry for each request id that was given something."""
    answers = [it for it in history.calls if it.outcome == OK and it.verb != "release"]
    committed = {it.request for it in answers if it.verb == "commit"}
    kinds = []
    for request in (history.requests[id] for id in {it.request for it in answers}):
        what = "seats" if request.seats else "whole servers"
        how = "held and committed" if request.id in committed else "only held"
        kinds.append(f"{what} {how}" if request.hold else what)
    return kinds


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
