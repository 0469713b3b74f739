"""The rules. Each adds what it finds to the verdict."""

from collections import defaultdict
from math import inf

from ..history import DELETED, NO_REPLY, OK, STALL, Call, Fault, Version
from .evidence import CONTROL_PLANE, IN_USE, LINK, Evidence, Story, Tenancy, longest_calm
from .verdict import Breach, Verdict

DENIALS = {"NOT_FOUND", "NO_CAPACITY"}
EXPECTED = DENIALS | {OK, NO_REPLY, "UNREACHABLE", "OVERLOADED", "DEADLINE"}
# The history's clock and the agent's may drift apart by this many seconds in a run.
CLOCK_DRIFT = 0.1
# The seconds that a busy API server may take to store a revocation.
JOURNAL_WRITE = 1


def history_is_whole(evidence: Evidence, verdict: Verdict) -> None:
    history = evidence.history
    seen = {(it.member, it.server, it.revision) for it in history.versions if it.state != DELETED}
    for member in sorted({it.member for it in history.versions} - history.censuses.keys()):
        verdict.doubts.append(f"{member} has no final list of its servers")
    for member, census in history.censuses.items():
        if missed := [it for it in census.revisions.items() if (member, *it) not in seen]:
            verdict.watch_lags = True
            verdict.doubts.append(f"the watch of {member} missed {missed[:3]}")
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
                until = story.released if seats else inf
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
        matches = [(it.match, it) for it in story.tenancies if it.match]
        matches.sort(key=lambda it: it[0].end)
        for index, (call, tenancy) in enumerate(matches[1:], 1):
            earlier = [it for _, it in matches[:index]]
            should_know = any(evidence.should_know(call, it) for it in earlier)
            took_it = tenancy.taken >= call.start - CLOCK_DRIFT
            in_one_member = any(it.first.member == call.member for it in earlier)
            # A commit names its server, so holds have no window.
            if story.request.hold or in_one_member or (should_know and took_it):
                verdict.broke(Breach.DUPLICATE, f"{tenancy}, after {earlier[0]}")
            else:
                # Once an id has two servers, a replica cannot tell which one the caller knows.
                verdict.counts["switched" if should_know else "duplicates"] += 1
        if matches:
            _judge_retries(evidence, verdict, story, *matches[0])


def _judge_retries(
    evidence: Evidence, verdict: Verdict, story: Story, match: Call, tenancy: Tenancy
) -> None:
    # A release after the first may find that the first has worked.
    for call in (it for it in story.calls if match.end <= it.start <= story.released):
        is_exact = call.verb == "commit" or evidence.should_know(call, tenancy)
        if call.verb != "release" and call.outcome == OK:
            verdict.counts["exact retries" if is_exact else "retries in the window"] += 1
        elif call.outcome in DENIALS and is_exact:
            verdict.broke(Breach.FORGOTTEN, f"{tenancy}: {call.verb} got {call.outcome}")
        elif call.outcome in DENIALS:
            verdict.counts["denials"] += 1


def nothing_leaks(evidence: Evidence, verdict: Verdict) -> None:
    # A run that was cut short gave the hubs no time to tidy up.
    if not evidence.history.censuses:
        return
    for story in evidence.stories.values():
        for tenancy in story.tenancies:
            if tenancy.match:
                _judge_release(evidence, verdict, story, tenancy)
            elif story.request.hold:
                _judge_expiry(evidence, verdict, story, tenancy)
            else:
                _judge_reclaiming(evidence, verdict, story, tenancy)


def _judge_release(evidence: Evidence, verdict: Verdict, story: Story, tenancy: Tenancy) -> None:
    answered = [it for it in story.releases if it.outcome == OK or it.outcome in DENIALS]
    if tenancy.after or not answered:
        return
    if tenancy.is_named_by(answered[-1]) or evidence.should_know(answered[-1], tenancy):
        verdict.broke(Breach.LEAKED, f"{tenancy} outlived its release")
    else:
        verdict.counts["missed by a release"] += 1


def _judge_expiry(evidence: Evidence, verdict: Verdict, story: Story, tenancy: Tenancy) -> None:
    commits = [it for it in story.calls if it.verb == "commit" and tenancy.is_named_by(it)]
    # A caller that the run's end cut off may have committed without hearing so.
    if not tenancy.after and (not commits or commits[-1].outcome in DENIALS):
        verdict.broke(Breach.LEAKED, f"the hold of {tenancy} did not expire")
    elif tenancy.after and tenancy.answers and not story.releases:
        expires = max(it.expires for it in tenancy.answers)
        hindrances = evidence.hindering_agents(tenancy.first.member)
        verdict.expiry_seconds.append(_time_end(evidence, verdict, tenancy, expires, hindrances))


def _judge_reclaiming(evidence: Evidence, verdict: Verdict, story: Story, tenancy: Tenancy) -> None:
    asks = [it for it in story.calls if it.verb != "release" and it.start < tenancy.end]
    if not tenancy.after and any(_should_end(evidence, it, tenancy) for it in story.releases):
        verdict.broke(Breach.LEAKED, f"{tenancy} was never told, and outlived its release")
    elif any(it.outcome == NO_REPLY for it in asks):
        verdict.counts["left by a lost reply"] += not tenancy.after
    elif any(_died_owing(evidence, story, tenancy, it) for it in asks):
        verdict.counts["left by a dead replica"] += not tenancy.after
    elif not tenancy.after:
        verdict.broke(Breach.LEAKED, f"nobody was told of {tenancy}")
    else:
        # Until these had ended, the hub may not have given up on the attempt.
        suspects = [it.end for it in asks if it.start < tenancy.first.time or it.outcome != OK]
        hindrances = evidence.hindering_calls(tenancy.first.member, {it.hub for it in asks})
        owed = max([tenancy.first.time, *suspects])
        verdict.reclaim_seconds.append(_time_end(evidence, verdict, tenancy, owed, hindrances))


def _should_end(evidence: Evidence, release: Call, tenancy: Tenancy) -> bool:
    first = tenancy.first
    if release.outcome not in (OK, *DENIALS) or release.start < first.time:
        return False
    return tenancy.is_named_by(release) or evidence.has_heard(release, first.member, first.time)


def _time_end(
    evidence: Evidence, verdict: Verdict, tenancy: Tenancy, due: float, hindrances: list[Fault]
) -> float:
    """Judges how long the tenancy outlasted `due`, and returns that."""
    seconds = longest_calm(due, tenancy.end, hindrances)
    if seconds > evidence.limits.reclaim:
        hindrances = hindrances + evidence.silences(tenancy.first.member)
        # A run that could not meet its targets was too starved to be timed.
        ending = evidence.history.ending
        is_timed = ending and not ending.shortfalls
        if is_timed and longest_calm(due, tenancy.end, hindrances) > evidence.limits.reclaim:
            verdict.broke(Breach.LATE, f"{tenancy} took {seconds:.1f} s")
        else:
            verdict.counts["late in silence"] += 1
    return seconds


def _died_owing(evidence: Evidence, story: Story, tenancy: Tenancy, call: Call) -> bool:
    """Whether the call's replica died before it could revoke or store, and no other took over."""
    member, limits = tenancy.first.member, evidence.limits
    deaths = evidence.deaths(call.hub, call.start, tenancy.end)
    if not deaths:
        return False
    first = min(deaths, key=lambda it: it.start)
    death = first.start
    if _could_store(evidence, call, first):
        return False
    if (
        longest_calm(call.end, death, evidence.hindering_calls(member, [call.hub]))
        >= limits.reclaim
    ):
        return False
    if call.outcome != OK:
        return True
    # The winning server names the attempt for every replica, but only while its match lives.
    hubs = {it.target for it in evidence.history.faults if it.kind.endswith("-hub")}
    hindrances = evidence.hindering_calls(member, hubs) + evidence.hindering_news(call.member, hubs)
    lived_until = min(story.released, tenancy.end)
    return longest_calm(call.end, lived_until, hindrances) < limits.window + limits.reclaim


def _could_store(evidence: Evidence, call: Call, death: Fault) -> bool:
    """Whether the hub's API server could take what the call gave up on, before its replica died."""
    hindrances = evidence.faults(CONTROL_PLANE, "hub") + evidence.faults({STALL}, "")
    hindrances += evidence.faults({"pause-hub"}, call.hub)
    due = call.end + JOURNAL_WRITE
    if not any(it.end > call.start and it.start < due for it in hindrances):
        # A replica that is told to stop goes on storing until it has.
        return death.kind == "stop-hub" or death.start >= due
    return longest_calm(call.end, death.start, hindrances) >= evidence.limits.window


def live_matches_last(evidence: Evidence, verdict: Verdict) -> None:
    for story in evidence.stories.values():
        for tenancy in story.tenancies:
            if not (tenancy.answers and tenancy.after):
                continue
            expires = max(it.expires for it in tenancy.answers) - CLOCK_DRIFT
            promised = min(story.released, inf if tenancy.match else expires)
            after = tenancy.after
            # An end that was seen late may still have come first, which its reason gives away.
            is_foreign = tenancy.match and not after.capacity and after.reason != "Released"
            if tenancy.end < promised or is_foreign:
                verdict.broke(Breach.ENDED, f"{tenancy} became {after.state} {after.reason}")


def time_failovers(evidence: Evidence, verdict: Verdict) -> None:
    """From a leader's death to that member's next allocation, where nothing else was in the way."""
    served = [it for it in evidence.history.calls if it.verb == "allocate" and it.outcome == OK]
    for kill in (it for it in evidence.history.faults if it.kind == "kill-leader"):
        later = [it.end for it in served if it.member == kill.target and it.start > kill.start]
        others = evidence.faults(LINK | CONTROL_PLANE | {"kill-follower"}, kill.target)
        if later and not any(it.end > kill.start and it.start < min(later) for it in others):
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
