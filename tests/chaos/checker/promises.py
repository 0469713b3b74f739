"""The rules. Each adds what it finds to the verdict."""

from collections import defaultdict
from math import inf

from ..history import DELETED, NO_REPLY, OK, Call, Version
from .evidence import CLOCK_DRIFT, IN_USE, Evidence, Story, Tenancy, lasts_until
from .outages import CONTROL_PLANE, CUTS
from .spans import Spans
from .verdict import Breach, Verdict

DENIALS = {"NOT_FOUND", "NO_CAPACITY"}
EXPECTED = DENIALS | {OK, NO_REPLY, "UNREACHABLE", "OVERLOADED", "DEADLINE"}
# The seconds of promise 3.
RECLAIM = 10
# A replica has stored an unanswered attempt as overdue within this many seconds.
OVERDUE = 0.5


def history_is_whole(evidence: Evidence, verdict: Verdict) -> None:
    history = evidence.history
    seen = {(it.member, it.server, it.revision) for it in history.versions if it.state != DELETED}
    for member in sorted({it.member for it in history.versions} - history.censuses.keys()):
        verdict.doubts.append(f"{member} has no final list of its servers")
    for member, census in history.censuses.items():
        if missed := [it for it in census.revisions.items() if (member, *it) not in seen]:
            verdict.watch_lags = True
            verdict.doubts.append(f"the watch of {member} missed {missed[:3]}")
    for version in (it for it in history.versions if it.lag > RECLAIM):
        outages = evidence.outages.agents[version.member]
        if outages.longest_gap(version.earliest, version.time) > RECLAIM:
            verdict.doubts.append(f"the watch of {version.member} was {version.lag:.0f} s behind")
            break
    for tenancy in evidence.strangers:
        verdict.doubts.append(f"no caller asked for {tenancy}")
    outcomes = {call.outcome for story in evidence.stories.values() for call in story.calls}
    verdict.doubts += [f"a call was refused with {it}" for it in sorted(outcomes - EXPECTED)]
    if not any(story.answers for story in evidence.stories.values()):
        verdict.doubts.append("nothing was allocated")


def stored_servers_are_sound(evidence: Evidence, verdict: Verdict) -> None:
    players: dict[str, list[str]] = {}
    for version in evidence.history.versions:
        if version.state not in ("Ready", *IN_USE):
            continue
        where = f"{version.member}/{version.server} at revision {version.revision}"
        stories = [evidence.stories[it] for it in version.claims if it in evidence.stories]
        if version.capacity:
            wanted = sum(story.request.seats for story in stories)
            found = f"{where} counts {version.seats}, for {version.claims} with {wanted}"
            if max(wanted, version.seats) > version.capacity:
                verdict.broke(Breach.OVERSOLD, found)
            elif wanted != version.seats or sorted(version.players) != sorted(version.claims):
                verdict.broke(Breach.MISCOUNTED, f"{found}, and lists {version.players}")
        elif len(version.claims) > 1:
            verdict.broke(Breach.GIVEN_TWICE, f"{where} has {version.claims}")
        elif version.state == "Allocated":
            first = players.setdefault(version.uid, version.claims)
            if not first == version.claims == [version.annotation]:
                found = f"{version.claims}, after {first}, and {version.annotation!r}'s annotation"
                verdict.broke(Breach.GIVEN_TWICE, f"{where} has {found}")
            elif stories and stories[0].request.hold and not _has_commit(stories[0], version):
                verdict.broke(Breach.UNCOMMITTED, f"{where} has {version.claims}")


def _has_commit(story: Story, version: Version) -> bool:
    commits = (it for it in story.calls if it.verb == "commit" and it.start < version.time)
    return any((it.member, it.server) == (version.member, version.server) for it in commits)


def callers_never_collide(evidence: Evidence, verdict: Verdict) -> None:
    """From the replies alone: who believed at one time that they had room on one server."""
    for call in evidence.phantoms:
        verdict.broke(Breach.PHANTOM, f"{call.request} was told {call.member}/{call.server}")
    beliefs: dict[str, list[tuple[float, int, Tenancy]]] = defaultdict(list)
    for story in evidence.stories.values():
        for tenancy in story.tenancies:
            if match := tenancy.match:
                seats = story.request.seats
                # A whole server is never played on twice.
                until = story.wanted_until(match) if seats else inf
                beliefs[tenancy.first.uid] += [
                    (match.end, seats or 1, tenancy),
                    (until, -(seats or 1), tenancy),
                ]
    for changes in beliefs.values():
        taken = 0
        for _, change, tenancy in sorted(changes, key=lambda it: it[:2]):
            taken += change
            if taken > (tenancy.first.capacity or 1):
                breach = Breach.OVERSOLD if tenancy.first.capacity else Breach.GIVEN_TWICE
                verdict.broke(breach, f"with {tenancy}, callers believed they had {taken}")
                break


def one_server_per_id(evidence: Evidence, verdict: Verdict) -> None:
    for story in evidence.stories.values():
        verdict.counts["reused ids"] += sum(bool(it.answers) for it in story.tenancies) > 1
        for call in story.calls:
            live = story.live_answers(call)
            others = [it for it in live if (it.member, it.server) != (call.member, call.server)]
            if call.outcome == OK and call.server:
                # A reply that was held up may name a hold that expired before the other began.
                is_live = lasts_until(call) > call.end
                if clash := next((it for it in others if is_live or it.end <= call.start), None):
                    servers = f"{call.member}/{call.server}, after {clash.member}/{clash.server}"
                    verdict.broke(Breach.DUPLICATE, f"{call}: {servers}")
                verdict.counts["answered retries"] += bool(live) and call.verb != "release"
            elif call.outcome in DENIALS:
                # A commit asks only about the server that it names.
                denied = (it for it in live if call.verb != "commit" or it not in others)
                if any(it.end <= call.start for it in denied):
                    verdict.broke(Breach.FORGOTTEN, str(call))


def nothing_leaks(evidence: Evidence, verdict: Verdict) -> None:
    # A run that was cut short gave the hubs no time to tidy up.
    if not evidence.history.censuses:
        return
    for story in evidence.stories.values():
        for tenancy in story.tenancies:
            if not tenancy.answers:
                _judge_reclaiming(evidence, verdict, story, tenancy)
                continue
            _judge_release(verdict, story, tenancy)
            if not tenancy.match:
                _judge_expiry(evidence, verdict, story, tenancy)


def _judge_release(verdict: Verdict, story: Story, tenancy: Tenancy) -> None:
    told = tenancy.answers[0].end
    release = next((it for it in story.settled_releases if it.start >= told), None)
    if not release or max(map(lasts_until, tenancy.answers)) <= release.end:
        return
    if not tenancy.after:
        verdict.broke(Breach.LEAKED, f"{tenancy} outlived its release: {release}")
    elif (late := tenancy.after.earliest - release.end) > CLOCK_DRIFT:
        verdict.broke(Breach.UNRELEASED, f"{tenancy} lasted {late:.1f} s more: {release}")


def _judge_expiry(evidence: Evidence, verdict: Verdict, story: Story, tenancy: Tenancy) -> None:
    commits = [it for it in story.calls if it.verb == "commit" and tenancy.is_named_by(it)]
    expires = max(it.expires for it in tenancy.answers)
    # A caller that the run's end cut off may have committed without hearing so.
    if not tenancy.after and (not commits or commits[-1].outcome in DENIALS):
        verdict.broke(Breach.LEAKED, f"the hold of {tenancy} did not expire")
    elif tenancy.after and tenancy.end > expires:
        outages = evidence.outages.agents[tenancy.first.member]
        verdict.expiry_seconds.append(_time_end(verdict, tenancy, tenancy.after, expires, outages))


def _judge_reclaiming(evidence: Evidence, verdict: Verdict, story: Story, tenancy: Tenancy) -> None:
    asks = [it for it in story.calls if it.verb == "allocate" and it.start < tenancy.end]
    owed = tenancy.taken
    lost = [it for it in asks if _was_lost(evidence, it, tenancy) and not story.request.hold]
    if lost:
        # Only the caller can say that it never had the reply, by retrying or by releasing.
        later = [it for it in story.calls if it is not lost[-1] and it.end > lost[-1].start]
        if not later:
            verdict.counts["lost replies"] += not tenancy.after
            return
        settling = (it for it in later if it in story.answers or it in story.settled_releases)
        owed = max(owed, next(settling, later[-1]).end)
    if not tenancy.after:
        verdict.broke(Breach.LEAKED, f"nobody was told of {tenancy}")
        return
    hubs = {it.hub for it in asks}
    outages = evidence.outages.reclaiming(tenancy.first.member, hubs, story.began)
    for ask in sorted(asks, key=lambda it: it.start):
        # While a call could still be answered with the server, the hub has not given up on it.
        could_carry = ask.start < tenancy.first.time or ask.outcome != OK
        if could_carry and outages.longest_gap(owed, ask.start) <= RECLAIM:
            owed = max(owed, ask.end)
    verdict.reclaim_seconds.append(_time_end(verdict, tenancy, tenancy.after, owed, outages))


def _was_lost(evidence: Evidence, call: Call, tenancy: Tenancy) -> bool:
    """A caller reads on after it hangs up, so only a replica's death can lose a reply."""
    return call.outcome == NO_REPLY and any(
        call.start - CLOCK_DRIFT <= it.start <= call.end
        and not _was_overdue(evidence, call, tenancy, it.start)
        for it in evidence.outages.find({"kill-hub"}, call.hub)
    )


def _was_overdue(evidence: Evidence, call: Call, tenancy: Tenancy, death: float) -> bool:
    """Whether the replica had certainly stored the attempt as overdue, and was still waiting."""
    outages, taken = evidence.outages, tenancy.taken
    # Only a server that was taken during the call tells the age of the call's attempt.
    if not call.start <= taken < death - OVERDUE:
        return False
    parts = outages.hub[call.hub], outages.store_until_recovered[call.hub]
    # The death itself begins an outage of the replica.
    if any(it.touches(taken, death - CLOCK_DRIFT) for it in parts):
        return False
    made = max(call.start, taken - CLOCK_DRIFT)
    return outages.withheld_reply(call.hub, tenancy.first.member, made, death + CLOCK_DRIFT)


def _time_end(
    verdict: Verdict, tenancy: Tenancy, after: Version, due: float, outages: Spans
) -> float:
    """Judges how long the tenancy outlasted `due`, and returns that."""
    if (seconds := outages.longest_gap(due, after.earliest)) > RECLAIM:
        verdict.broke(Breach.LATE, f"{tenancy} took {seconds:.1f} s from {due:.2f}")
    return outages.longest_gap(due, after.time)


def live_matches_last(evidence: Evidence, verdict: Verdict) -> None:
    for story in evidence.stories.values():
        for tenancy in story.tenancies:
            if not (tenancy.answers and tenancy.after):
                continue
            first, after = tenancy.answers[0], tenancy.after
            promised = min(story.wanted_until(first), max(map(lasts_until, tenancy.answers)))
            ending = story.ending(first)
            exited = ending and ending.verb == "exit"
            # An end that was seen late may still have come first, which its reason gives away.
            is_foreign = tenancy.match and not after.capacity and after.reason != "Released"
            if tenancy.end < promised or (is_foreign and not exited):
                verdict.broke(Breach.ENDED, f"{tenancy} became {after.state} {after.reason}")


def time_failovers(evidence: Evidence, verdict: Verdict) -> None:
    """From a leader's death to that member's next allocation, where nothing else was in the way."""
    served = [it for it in evidence.history.calls if it.verb == "allocate" and it.outcome == OK]
    for kill in (it for it in evidence.history.faults if it.kind == "kill-leader"):
        later = [it.end for it in served if it.member == kill.target and it.start > kill.start]
        others = evidence.outages.of(CUTS | CONTROL_PLANE | {"delay", "kill-follower"}, kill.target)
        if later and not others.touches(kill.start, min(later)):
            verdict.failover_seconds.append(min(later) - kill.start)


RULES = (
    history_is_whole,
    stored_servers_are_sound,
    callers_never_collide,
    one_server_per_id,
    nothing_leaks,
    live_matches_last,
    time_failovers,
)
