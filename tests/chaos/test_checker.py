"""A history for each kind of violation, beside the nearest one that must pass."""

import tempfile
import unittest
from pathlib import Path

from .checker import check
from .checker.report import render
from .checker.verdict import Breach
from .history import NO_REPLY, OK, STALL, Call, Census, Ending, Fault, History, Request, Version

SEATS = {"seat": 2, "seat-2": 2, "seat-3": 2}


def stored(time, place, state, *claims, **fields):
    """A version of the server `member/name`. Those named `room` have four seats."""
    member, name = place.split("/")
    if name == "room":
        seats = sum(SEATS[claim] for claim in claims)
        fields = {"capacity": 4, "seats": seats, "players": list(claims)} | fields
    elif claims:
        fields = {"annotation": claims[0]} | fields
    return Version(time, member, name, place, int(time * 10), state, claims=list(claims), **fields)


def call(time, request, verb, outcome=OK, place="/", hub="hub-0", lasts=0.1, **fields):
    member, server = place.split("/")
    return Call(
        request, verb, hub, time, time + lasts, outcome, member=member, server=server, **fields
    )


def told(time, request, place, verb="allocate", **fields):
    return call(time, request, verb, OK, place, **{"state": "ALLOCATED"} | fields)


def match(time, request, place, **fields):
    return [stored(time, place, "Allocated", request), told(time, request, place, **fields)]


def hold(time, place):
    answer = told(time, "held", place, state="HELD", expires=time + 5)
    return [stored(time, place, "Held", "held"), answer]


def history(*records, file=None):
    whole = History(file)
    for request in ("a", "b", "bystander", "held", *SEATS):
        whole.add(Request(request, SEATS.get(request, 0), hold=request == "held"))
    whole.add(Request("anonymous", anonymous=True))
    ending = [Census("eu", {}), Census("us", {}), Ending(1, 100, [])]
    for record in [*match(0, "bystander", "eu/z"), *records, *ending]:
        whole.add(record)
    return whole


A = match(1, "a", "eu/x")
# The hub gave up on this attempt, and said so.
ABANDONED = [stored(1, "eu/x", "Allocated", "a"), call(1, "a", "allocate", "DEADLINE", timeout=0.1)]
TWO_SEATED = [
    *match(1, "seat", "eu/room"),
    stored(2, "eu/room", "Allocated", "seat", "seat-2"),
    told(2, "seat-2", "eu/room"),
]


class Judging(unittest.TestCase):
    def judge(self, records, *breaches):
        verdict = check(history(*records))
        self.assertEqual({breach for breach, _ in verdict.violations}, set(breaches))
        self.assertEqual(verdict.doubts, [])
        return verdict


class Checker(Judging):
    def test_a_match_that_is_played_and_released(self):
        end = [call(9, "a", "release"), stored(9.1, "eu/x", "Shutdown", reason="Released")]
        self.judge([*A, told(8, "a", "eu/x", hub="hub-1"), *end])

    def test_a_server_with_two_requests(self):
        both = [*A, stored(2, "eu/x", "Allocated", "a", "b")]
        self.judge(both, Breach.GIVEN_TWICE, Breach.LEAKED)

    def test_a_server_that_is_played_on_twice(self):
        self.judge([*A, *match(2, "b", "eu/x")], Breach.GIVEN_TWICE, Breach.ENDED)

    def test_an_answer_that_was_never_stored(self):
        self.judge([*A, told(2, "b", "eu/x")], Breach.PHANTOM)

    def test_seats(self):
        self.judge(TWO_SEATED)
        third = [stored(3, "eu/room", "Allocated", *SEATS, seats=4), told(3, "seat-3", "eu/room")]
        self.judge([*TWO_SEATED, *third], Breach.OVERSOLD)

    def test_seats_oversold_in_the_replies_though_the_watch_is_late(self):
        swapped = stored(9, "eu/room", "Allocated", "seat", "seat-3", lag=7)
        third = [told(3, "seat-3", "eu/room"), swapped]
        self.judge([*TWO_SEATED, call(2.5, "seat-2", "release"), *third])
        self.judge([*TWO_SEATED, call(8, "seat-2", "release"), *third], Breach.OVERSOLD)

    def test_seats_that_count_twice_or_are_not_undone(self):
        seated = match(1, "seat", "eu/room")
        for fields in ({"seats": 4}, {"players": ["seat", "seat-2"]}):
            wrong = stored(2, "eu/room", "Allocated", "seat", **fields)
            self.judge([*seated, wrong], Breach.MISCOUNTED)

    def test_a_duplicate_with_no_fault_4_5_s_later(self):
        self.judge([*A, *match(5.5, "a", "us/y", hub="hub-1")], Breach.DUPLICATE)

    def test_no_fault_excuses_a_duplicate(self):
        faults = [Fault("cut", "eu", 2, 30), Fault("kill-hub", "hub-1", 17, 19)]
        self.judge([*A, *faults, *match(20, "a", "us/y", hub="hub-1")], Breach.DUPLICATE)

    def test_a_duplicate_from_both_replicas_at_once(self):
        self.judge([*A, *match(1, "a", "us/y", hub="hub-1")], Breach.DUPLICATE)

    def test_a_second_hold_only_after_the_first_has_expired(self):
        first = [*hold(1, "eu/x"), stored(6, "eu/x", "Ready")]
        self.judge([*first, *hold(7, "us/y"), stored(12, "us/y", "Ready")])
        self.judge([*first, *hold(3, "us/y"), stored(8, "us/y", "Ready")], Breach.DUPLICATE)

    def test_an_id_is_free_again_after_its_match(self):
        for verb, reason in (("release", "Released"), ("exit", "")):
            end = [call(2, "a", verb), stored(2.1, "eu/x", "Shutdown", reason=reason)]
            again = [*A, *end, call(3, "a", "get", "NOT_FOUND"), *match(4, "a", "us/y")]
            self.judge(again)
            self.judge([*again, call(5, "a", "get", "NOT_FOUND")], Breach.FORGOTTEN)
            self.judge([*again, stored(5, "us/y", "Shutdown", reason="Released")], Breach.ENDED)

    def test_a_server_that_is_held_twice_though_the_watch_is_late(self):
        calls = [
            call(1, "held", "allocate", "DEADLINE", timeout=0.1),
            told(2, "held", "eu/x", state="HELD", expires=7),
            told(3, "held", "eu/x", "commit"),
            call(4, "held", "release"),
        ]
        versions = [
            stored(6, "eu/x", "Held", "held", taken={"held": 1}),
            stored(6.1, "eu/x", "Ready"),
            stored(6.2, "eu/x", "Held", "held", taken={"held": 2}),
            stored(6.3, "eu/x", "Allocated", "held", taken={"held": 2}),
        ]
        for reason, breaches in (("Released", []), ("Reclaimed", [Breach.ENDED])):
            end = stored(6.4, "eu/x", "Shutdown", reason=reason, lag=3)
            self.judge([*calls, *versions, end], *breaches)

    def test_an_end_that_a_retry_hides_by_taking_the_same_server(self):
        seat = [*match(1, "seat", "eu/room"), stored(3, "eu/room", "Allocated")]
        self.judge([*seat, *match(5, "seat", "eu/room")], Breach.ENDED)
        held = [*hold(1, "eu/x"), stored(2, "eu/x", "Ready"), *hold(3, "eu/x")]
        self.judge([*held, stored(8, "eu/x", "Ready")], Breach.ENDED)

    def test_a_live_id_that_is_denied(self):
        for verb, outcome in (("get", "NOT_FOUND"), ("allocate", "NO_CAPACITY")):
            denial = call(1.2, "a", verb, outcome, hub="hub-1")
            self.judge([*A, Fault("cut", "eu", 1.1, 9), denial], Breach.FORGOTTEN)

    def test_a_live_hold_that_is_denied(self):
        held = [*hold(1, "eu/x"), stored(6.5, "eu/x", "Ready")]
        self.judge([*held, call(6, "held", "commit", "NOT_FOUND", "eu/x")])
        self.judge([*held, call(3, "held", "commit", "NOT_FOUND", "eu/x")], Breach.FORGOTTEN)
        self.judge([*held, call(3, "held", "get", "NOT_FOUND")], Breach.FORGOTTEN)

    def test_an_abandoned_attempt_that_keeps_its_server(self):
        self.assertTrue(self.judge(ABANDONED, Breach.LEAKED).may_change())
        self.judge([*ABANDONED, Fault("kill-hub", "hub-1", 2, 3)], Breach.LEAKED)
        self.judge([*ABANDONED, Fault("kill-hub", "hub-0", 50, 51)], Breach.LEAKED)

    def test_an_attempt_that_another_superseded(self):
        lost = [stored(1, "eu/x", "Allocated", "a"), *match(1, "a", "us/y")]
        self.judge(lost, Breach.LEAKED)
        self.judge([*lost, Fault("kill-hub", "hub-0", 2, 3)], Breach.LEAKED)

    def test_a_hang_up_that_is_never_reclaimed(self):
        for fields in ({}, {"hung_up": True}):
            hang_up = [ABANDONED[0], call(1, "a", "allocate", NO_REPLY, **fields)]
            breaches = [Breach.LEAKED] if fields else [Breach.LEAKED, Breach.UNAVAILABLE]
            self.judge(hang_up, *breaches)
        self.judge([*hang_up, Fault("kill-hub", "hub-0", 1.2, 3)], Breach.LEAKED)
        self.judge([*hang_up, stored(12, "eu/x", "Shutdown")], Breach.LATE)
        self.judge([*hang_up, stored(10, "eu/x", "Shutdown")])

    def test_a_lost_reply_may_leak_until_the_caller_retries_or_releases(self):
        unheard = [ABANDONED[0], call(1, "a", "allocate", NO_REPLY)]
        lost = [*unheard, Fault("kill-hub", "hub-0", 1.05, 3)]
        self.assertEqual(self.judge(lost).counts["lost replies"], 1)
        self.judge([*lost, call(2, "a", "release", "NOT_FOUND", hub="hub-1")], Breach.LEAKED)
        self.judge([*lost, *match(2, "a", "us/y", hub="hub-1")], Breach.LEAKED)
        self.judge([*lost, call(30, "a", "release"), stored(30.1, "eu/x", "Shutdown")])
        for kind in ("stop-hub", "pause-hub"):
            self.judge([*unheard, Fault(kind, "hub-0", 1.05, 3)], Breach.LEAKED)

    def test_an_attempt_that_was_overdue_is_no_lost_reply(self):
        death = Fault("kill-hub", "hub-0", 11, 13)
        unheard = [call(10, "a", "allocate", NO_REPLY, lasts=1), death]
        old = [*unheard, stored(10.1, "eu/x", "Allocated", "a")]
        stalled = Fault("cut-replies", "eu", 9, 12)
        for fault in (stalled, Fault("delay", "eu", 9, 12, delay=1.5)):
            self.judge([*old, fault], Breach.LEAKED)
            self.judge([*old, fault, stored(21, "eu/x", "Shutdown")])
            self.judge([*old, fault, stored(23, "eu/x", "Shutdown")], Breach.LATE)
        self.judge([*unheard, stalled, stored(10.7, "eu/x", "Allocated", "a")])
        for faults in (
            [Fault("delay", "eu", 9, 12, delay=0.9)],
            [Fault("cut-replies", "eu", 9, 12, effect=10.2)],
            [Fault("cut-replies", "eu", 9, 12, repair=10.9)],
            [Fault("cut-replica", "hub-1/eu", 9, 12)],
            [stalled, Fault("cut-store", "hub-0/store", 9, 12)],
            [stalled, Fault(STALL, "", 10.1, 10.9)],
        ):
            self.judge([*old, *faults])

    def test_a_release_that_failed_leaves_the_id_live(self):
        for outcome in ("UNREACHABLE", NO_REPLY):
            failed = [*A, Fault("cut", "eu", 2, 3), call(2, "a", "release", outcome)]
            for later, breach in (
                ([call(9, "a", "get", "NOT_FOUND")], Breach.FORGOTTEN),
                (match(9, "a", "us/y"), Breach.DUPLICATE),
            ):
                self.judge([*failed, *later], breach)
                for lag, breaches in ((0.2, [breach]), (2, [])):
                    end = stored(10, "eu/x", "Shutdown", reason="Released", lag=lag)
                    self.judge([*failed, *later, end], *breaches)

    def test_no_death_excuses_a_leak_after_a_refusal(self):
        faults = [Fault("kill-stores", "store", 0.5, 9), Fault("kill-hub", "hub-0", 1.101, 3)]
        self.judge([*ABANDONED, *faults], Breach.LEAKED)

    def test_reclaiming_is_timed_from_when_some_replica_could_do_it(self):
        reclaimed = [*ABANDONED, stored(22, "eu/x", "Shutdown", reason="Reclaimed")]
        verdict = self.judge([*reclaimed, Fault("cut-replies", "eu", 0.5, 20)])
        self.assertEqual(verdict.reclaim_seconds, [2])
        own_cut, store = Fault("cut-replica", "hub-0/eu", 1, 20), Fault("kill-stores", "store", 1, 20)
        death = Fault("kill-hub", "hub-0", 2, 20)
        for faults in ([own_cut, store], [death, store], [Fault(STALL, "", 10, 13)]):
            self.judge([*reclaimed, *faults])
        for fault in (own_cut, store, death, Fault("cut", "eu", 0.5, 5), Fault("cut", "us", 1, 20)):
            self.judge([*reclaimed, fault], Breach.LATE)

    def test_a_release_answered_not_found_whose_server_stays(self):
        denial = call(2, "a", "release", "NOT_FOUND", hub="hub-1")
        self.judge([*A, denial], Breach.FORGOTTEN, Breach.LEAKED)

    def test_a_release_that_does_nothing(self):
        self.judge([*A, call(2, "a", "release", OK, "eu/x", hub="hub-1")], Breach.LEAKED)

    def test_a_release_that_takes_effect_90_s_late(self):
        for time, lag, breaches in (
            (92, 0.2, [Breach.UNRELEASED]),
            (3, 0.2, [Breach.UNRELEASED]),
            (3, 1, []),
        ):
            end = stored(time, "eu/x", "Shutdown", reason="Released", lag=lag)
            self.judge([*A, call(2, "a", "release", OK, "eu/x"), end], *breaches)

    def test_a_hold_that_expires_late(self):
        self.judge([*hold(1, "eu/x"), stored(50, "eu/x", "Ready")], Breach.LATE)

    def test_a_hold_must_expire_whatever_befell_its_reply(self):
        self.judge([*hold(1, "eu/x"), stored(6.2, "eu/x", "Ready"), *match(7, "a", "eu/x")])
        self.judge(hold(1, "eu/x"), Breach.LEAKED)
        unheard = [stored(1, "eu/x", "Held", "held"), call(1, "held", "allocate", NO_REPLY)]
        self.judge([*unheard, Fault("kill-hub", "hub-0", 1.05, 3)], Breach.LEAKED)

    def test_only_the_server_that_a_commit_names_becomes_a_match(self):
        committed = [*hold(1, "eu/x"), told(2, "held", "eu/x", "commit")]
        committed.append(stored(2.1, "eu/x", "Allocated", "held"))
        self.judge(committed)
        other = [stored(2.2, "us/y", "Allocated", "held"), stored(3, "us/y", "Shutdown")]
        self.judge([*committed, *other], Breach.UNCOMMITTED)

    def test_a_refused_commit_that_took_effect(self):
        refused = call(6, "held", "commit", "NOT_FOUND", "eu/x")
        self.judge(
            [*hold(1, "eu/x"), refused, stored(7, "eu/x", "Allocated", "held")], Breach.LEAKED
        )

    def test_a_match_or_hold_that_is_ended(self):
        self.judge([*A, stored(5, "eu/x", "Deleted", "a")], Breach.ENDED)
        self.judge([*hold(1, "eu/x"), stored(2, "eu/x", "Ready")], Breach.ENDED)
        self.judge([*TWO_SEATED, stored(5, "eu/room", "Allocated", "seat")], Breach.ENDED)
        seen_late = stored(5, "eu/x", "Shutdown", reason="Reclaimed", lag=2)
        self.judge([*A, call(4, "a", "release"), seen_late], Breach.ENDED)

    def test_a_gap_or_an_empty_run_proves_nothing(self):
        gap = history(*A)
        gap.add(Census("eu", {"x": 99}))
        late = history(stored(50, "eu/x", "Ready", lag=20))
        for doubtful in (gap, late, History(), history(call(1, "a", "allocate", "FORBIDDEN"))):
            verdict = check(doubtful)
            self.assertTrue(verdict.doubts)
            self.assertNotIn("held,", render(doubtful, verdict))

    def test_a_saved_history_gets_the_same_report(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "history.jsonl"
            with path.open("w") as file:
                written = history(*ABANDONED, Fault("cut", "eu", 2, 3), file=file)
            reports = [render(it, check(it)) for it in (written, History.load(path))]
        self.assertEqual(*reports)
        self.assertIn("BROKEN", reports[0])
