"""Calls succeed unless a fault is in their way, and fail quickly when the whole store is down."""

from collections import defaultdict
from math import inf

from ..history import ELECTION, HUBS, NO_REPLY, NOT_SENT, OK, Call, Version
from .evidence import Evidence, Story
from .outages import CONTROL_PLANE, LEADER, RECOVERY, RESTARTS, WHOLE_STORE
from .verdict import Breach, Verdict

FAILURES = {NO_REPLY, NOT_SENT, "UNREACHABLE", "OVERLOADED", "DEADLINE"}
PERMISSIONS = {"allocate": "create", "commit": "create", "get": "get", "release": "delete"}
SAMPLE = 2000
# With a smaller share of calls that had nothing in their way, a run says too little.
FEWEST_UNHINDERED = 0.05
# The rest are seconds. A call with a shorter timeout is meant to run out of time.
SHORTEST_TIMEOUT = 2
# What a member may cost a call that then goes on to the next.
CUT_COSTS, SLUGGISH_COSTS = 1, 3
# Another replica takes over the id of one that died or froze within this time.
TAKEOVER = 5
# A member or the store has a leader again within this time.
FAILOVER = 10
QUICK_REFUSAL = 3
# A server that was Ready from this long before a call until this long after it was free for it.
IDLE = 2


def calls_succeed(evidence: Evidence, verdict: Verdict) -> None:
    verdict.unhindered_share = _share_with_nothing_in_the_way(evidence)
    if verdict.unhindered_share < FEWEST_UNHINDERED:
        share = f"{verdict.unhindered_share:.1%}"
        verdict.doubts.append(f"only {share} of the calls had nothing in their way")
    idle = _ready_spells(evidence.history.versions)
    for call in (it for it in evidence.history.calls if it.hub):
        story = evidence.stories[call.request]
        if call.outcome == "NO_CAPACITY":
            found = _free_server(evidence, story, call, idle[story.request.fleet])
            if found and not _is_blocked(evidence, story, call):
                verdict.broke(Breach.UNAVAILABLE, f"{call}, though {found} was Ready")
        elif call.outcome in FAILURES and not call.hung_up:
            if _is_blocked(evidence, story, call) or _lacks_member(evidence, story, call):
                verdict.counts["failed in a fault"] += 1
            elif _had_too_little_time(call):
                verdict.counts["failed with a short timeout"] += 1
            else:
                verdict.broke(Breach.UNAVAILABLE, str(call))


def _had_too_little_time(call: Call) -> bool:
    used_most = call.end - call.start > call.timeout / 2
    return call.timeout < SHORTEST_TIMEOUT and (used_most or call.outcome == "OVERLOADED")


def _share_with_nothing_in_the_way(evidence: Evidence) -> float:
    """How much of the run this rule had a say in, from a sample of its calls."""
    calls = [it for it in evidence.history.calls if it.hub and it.timeout >= SHORTEST_TIMEOUT]
    sample = [(evidence.stories[it.request], it) for it in calls[:: len(calls) // SAMPLE + 1]]
    clear = sum(not (_is_blocked(evidence, *it) or _lacks_member(evidence, *it)) for it in sample)
    return clear / max(len(sample), 1)


def _is_blocked(evidence: Evidence, story: Story, call: Call) -> bool:
    """Whether its replica, or the store that it needs, was in the way."""
    outages, since = evidence.outages, call.start - RECOVERY
    needs_store = not (story.request.anonymous and call.verb == "allocate")
    if outages.hub[call.hub].touches(since, call.end):
        return True
    if needs_store and outages.store_until_recovered[call.hub].touches(call.start, call.end):
        return True
    for other in (it for it in story.calls if it.hub != call.hub and it.start < call.end):
        kinds = RESTARTS | {"pause-hub", "cut-store"}
        for fault in outages.find(kinds, other.hub, f"{other.hub}/store"):
            # A replica may still be storing its answer for a moment after it has given it.
            held_the_id = other.start < fault.end and fault.start < other.end + 1
            until = (fault.end if fault.kind == "stop-hub" else fault.start) + TAKEOVER
            if held_the_id and fault.start < call.end and call.start < until:
                return True
    return _is_unknown_caller(evidence, call)


def _is_unknown_caller(evidence: Evidence, call: Call) -> bool:
    """A replica needs its API server to check a permission that it has never checked."""
    if not evidence.outages.of(CONTROL_PLANE, "hub").touches(call.start - RECOVERY, call.end):
        return False
    restarts = evidence.outages.find(RESTARTS, call.hub)
    born = max((it.end for it in restarts if it.start < call.end), default=-inf)
    return not any(
        it.hub == call.hub
        and born < it.end < call.start
        and it.outcome not in FAILURES
        and PERMISSIONS[it.verb] == PERMISSIONS[call.verb]
        for it in evidence.history.calls
    )


def _lacks_member(evidence: Evidence, story: Story, call: Call) -> bool:
    """Whether the member that has the id was in the way, or too many others for a new match."""
    outages, when = evidence.outages, (call.start - RECOVERY, call.end)
    # Calls with one id take turns, so a call also waits for what holds up the others.
    hubs = {call.hub} | {it.hub for it in story.calls if it.start < call.end and it.end > when[0]}
    costs = {}
    for member in outages.members:
        if any(outages.sluggish[hub, member].touches(*when) for hub in hubs & set(HUBS)):
            costs[member] = SLUGGISH_COSTS
        elif any(outages.cut[hub, member].touches(*when) for hub in hubs & set(HUBS)):
            costs[member] = CUT_COSTS
    if not costs:
        return False
    freed = max((it.end for it in story.settled_releases if it.end <= call.start), default=-inf)
    if any(it.member in costs and freed <= it.start < call.end for it in story.answers):
        return True
    # If a replica or the store failed during an earlier call, any member may have the id.
    for earlier in (it for it in story.calls if it.hub and it is not call and it.start < call.end):
        parts = outages.hub[earlier.hub], outages.store[earlier.hub]
        if any(it.touches(earlier.start, earlier.end + 1) for it in parts):
            return True
    if any(story.began < it.end and it.start < call.end for it in outages.find({"wipe-stores"})):
        return True
    if call.verb != "allocate" or story.live_answers(call):
        return False
    lacks_time = call.timeout < SHORTEST_TIMEOUT + sum(costs.values())
    return lacks_time or len(costs) == len(outages.members)


def _ready_spells(versions: list[Version]) -> dict[str, list[tuple[Version, float]]]:
    """By fleet, each version that could be given out, and until when it certainly lasted."""
    spells: dict[str, list[tuple[Version, float]]] = defaultdict(list)
    ready: dict[str, Version] = {}
    for version in versions:
        if version.state == "Ready" and not version.withheld:
            ready.setdefault(version.uid, version)
        elif first := ready.pop(version.uid, None):
            if version.earliest - first.time > 2 * IDLE:
                spells[first.fleet].append((first, version.earliest))
    for first in ready.values():
        spells[first.fleet].append((first, inf))
    return spells


def _free_server(
    evidence: Evidence, story: Story, call: Call, spells: list[tuple[Version, float]]
) -> str | None:
    hubs = {it.hub for it in story.calls if it.hub} | {call.hub}
    for first, until in spells:
        if first.time < call.start - IDLE and call.end + IDLE < until:
            paths = (evidence.outages.path[hub, first.member] for hub in hubs)
            if not any(it.touches(call.start - RECOVERY, call.end) for it in paths):
                return f"{first.member}/{first.server}"
    return None


def refusals_are_quick(evidence: Evidence, verdict: Verdict) -> None:
    outages = evidence.outages
    for fault in outages.find(WHOLE_STORE):
        for call in (it for it in evidence.history.calls if fault.start < it.start < fault.repair):
            if not call.hub or evidence.stories[call.request].request.anonymous:
                served = (call.verb, call.outcome) == ("allocate", OK) and call.end < fault.repair
                verdict.counts["served without the store"] += served
                continue
            seconds = outages.hub[call.hub].longest_gap(call.start, min(call.end, fault.repair))
            if call.outcome == "UNREACHABLE":
                verdict.refusal_seconds.append(seconds)
            if seconds > QUICK_REFUSAL and not _is_unknown_caller(evidence, call):
                verdict.broke(Breach.SLOW_REFUSAL, str(call))


def leaders_are_replaced(evidence: Evidence, verdict: Verdict) -> None:
    """An election is in the way of calls, so it must not last for as long as it likes."""
    outages = evidence.outages
    for election in outages.find({ELECTION}):
        causes = (LEADER | CONTROL_PLANE | {"kill-follower"}) - {ELECTION}
        others = outages.of(causes, election.target) | outages.stalls
        if (seconds := others.longest_gap(election.start, election.end)) > FAILOVER:
            verdict.broke(Breach.UNAVAILABLE, f"{election.target}: no leader for {seconds:.1f} s")
    # The same goes for a slow store.
    causes_of_slowness = outages.of(WHOLE_STORE) | outages.stalls
    for start, end in outages.slow_store:
        if (seconds := causes_of_slowness.longest_gap(start, end)) > FAILOVER:
            verdict.broke(Breach.UNAVAILABLE, f"the store was slow or down for {seconds:.1f} s")
