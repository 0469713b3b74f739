"""A history for each kind of violation, beside the nearest one that must pass."""

import tempfile
import unittest
from pathlib import Path

from .checker import Limits, check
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


def call(time, request, verb, outcome=OK, place="/", hub="hub-0", **fields):
    member, server = place.split("/")
    return Call(
        request, verb, hub, time, time + 0.1, outcome, member=member, server=server, **fields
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
    ending = [Census("eu", {}), Census("us", {}), Ending(1, 100, [])]
    for record in [*match(0, "bystander", "eu/z"), *records, *ending]:
        whole.add(record)
    return whole


A = match(1, "a", "eu/x")
# The hub gave up on this attempt, and said so.
ABANDONED = [stored(1, "eu/x", "Allocated", "a"), call(1, "a", "allocate", "DEADLINE")]
TWO_SEATED = [
    *match(1, "seat", "eu/room"),
    stored(2, "eu/room", "Allocated", "seat", "seat-2"),
    told(2, "seat-2", "eu/room"),
]


class Checker(unittest.TestCase):
    def judge(self, records, *breaches):
        verdict = check(history(*records), Limits())
        self.assertEqual({breach for breach, _ in verdict.violations}, set(breaches))
        self.assertEqual(verdict.doubts, [])
        return verdict

    def test_a_match_that_is_played_and_released(self):
        end = [call(9, "a", "release"), stored(9.1, "eu/x", "Shutdown", reason="Released")]
        self.judge([*A, told(8, "a", "eu/x", hub="hub-1"), *end])

    def test_a_server_with_two_requests(self):
        self.judge(
            [*A, stored(2, "eu/x", "Allocated", "a", "b"), call(2, "b", "allocate", NO_REPLY)],
            Breach.GIVEN_TWICE,
        )

    def test_a_server_that_is_played_on_twice(self):
        self.judge([*A, *match(2, "b", "eu/x")], Breach.GIVEN_TWICE, Breach.ENDED)

    def test_an_answer_that_was_never_stored(self):
        self.judge([*A, told(2, "b", "eu/x")], Breach.PHANTOM)

    def test_seats(self):
        self.judge(TWO_SEATED)
        third = [stored(3, "eu/room", "Allocated", *SEATS, seats=4), told(3, "seat-3", "eu/room")]
        self.judge([*TWO_SEATED, *third], Breach.OVERSOLD)

    def test_seats_oversold_in_the_replies_though_the_watch_is_late(self):
        swapped = stored(9, "eu/room", "Allocated", "seat", "seat-3")
        third = [told(3, "seat-3", "eu/room"), swapped]
        self.judge([*TWO_SEATED, call(2.5, "seat-2", "release"), *third])
        self.judge([*TWO_SEATED, call(8, "seat-2", "release"), *third], Breach.OVERSOLD)

    def test_seats_that_count_twice_or_are_not_undone(self):
        seated = match(1, "seat", "eu/room")
        for fields in ({"seats": 4}, {"players": ["seat", "seat-2"]}):
            wrong = stored(2, "eu/room", "Allocated", "seat", **fields)
            self.judge([*seated, wrong], Breach.MISCOUNTED)

    def test_a_duplicate_inside_the_window_is_counted(self):
        for time, faults in (
            (2, []),
            (20, [Fault("cut", "eu", 2, 19)]),
            (20, [Fault("pause-estimator", "eu", 2, 10), Fault("pause-hub", "hub-1", 12, 19)]),
            (20, [Fault("kill-hub", "hub-1", 17, 19)]),
        ):
            verdict = self.judge([*A, *faults, *match(time, "a", "us/y", hub="hub-1")])
            self.assertEqual(verdict.counts["duplicates"], 1)

    def test_a_duplicate_from_the_window_may_come_to_light_later(self):
        unheard = [stored(0.5, "us/y", "Allocated", "a"), call(0.5, "a", "allocate", NO_REPLY)]
        verdict = self.judge([*unheard, *A, told(20, "a", "us/y")])
        self.assertEqual(verdict.counts["switched"], 1)

    def test_an_older_server_that_the_watch_shows_late_is_no_new_duplicate(self):
        unheard = [call(0.5, "a", "allocate", NO_REPLY), *A, told(20, "a", "us/y")]
        for taken, breaches in ((0.5, []), (20, [Breach.DUPLICATE])):
            late = stored(22, "us/y", "Allocated", "a", taken={"a": taken})
            self.judge([*unheard, late], *breaches)

    def test_a_server_that_is_held_twice_though_the_watch_is_late(self):
        calls = [
            call(1, "held", "allocate", "DEADLINE"),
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
            end = stored(6.4, "eu/x", "Shutdown", reason=reason)
            self.judge([*calls, *versions, end], *breaches)

    def test_an_end_that_a_retry_hides_by_taking_the_same_server(self):
        seat = [*match(1, "seat", "eu/room"), stored(3, "eu/room", "Allocated")]
        self.judge([*seat, *match(5, "seat", "eu/room")], Breach.ENDED, Breach.DUPLICATE)
        held = [*hold(1, "eu/x"), stored(2, "eu/x", "Ready"), *hold(3, "eu/x")]
        self.judge([*held, stored(8, "eu/x", "Ready")], Breach.ENDED)

    def test_a_duplicate_outside_the_window(self):
        for second in (
            match(2, "a", "eu/y", hub="hub-1"),
            match(2, "a", "us/y", hub="hub-0"),
            match(20, "a", "us/y", hub="hub-1"),
            [Fault("cut", "eu", 10, 30), *match(20, "a", "us/y", hub="hub-1")],
            [Fault("cut", "us", 1, 19), *match(20, "a", "us/y", hub="hub-1")],
        ):
            self.judge([*A, *second], Breach.DUPLICATE)

    def test_a_live_id_that_is_denied(self):
        self.judge([*A, call(2, "a", "get", "NOT_FOUND", hub="hub-1")])
        self.judge([*A, call(20, "a", "get", "UNREACHABLE", hub="hub-1")])
        self.judge([*A, call(20, "a", "get", "NOT_FOUND", hub="hub-1")], Breach.FORGOTTEN)

    def test_an_abandoned_attempt_that_keeps_its_server(self):
        self.assertTrue(self.judge(ABANDONED, Breach.LEAKED).may_change())
        self.judge([*ABANDONED, Fault("kill-hub", "hub-1", 2, 3)], Breach.LEAKED)
        self.judge([*ABANDONED, Fault("kill-hub", "hub-0", 50, 51)], Breach.LEAKED)

    def test_an_attempt_that_another_superseded(self):
        lost = [stored(1, "eu/x", "Allocated", "a"), *match(1, "a", "us/y")]
        self.judge(lost, Breach.LEAKED)
        self.judge([*lost, Fault("kill-hub", "hub-0", 2, 3)], Breach.LEAKED)

    def test_the_documented_leaks_are_counted(self):
        outage = Fault("pause-apiserver", "hub", 0.5, 2.5)
        for death in ("kill-hub", "stop-hub"):
            verdict = self.judge([*ABANDONED, outage, Fault(death, "hub-0", 2, 3)])
            self.assertEqual(verdict.counts["left by a dead replica"], 1)
        verdict = self.judge([ABANDONED[0], call(1, "a", "allocate", NO_REPLY)])
        self.assertEqual(verdict.counts["left by a lost reply"], 1)

    def test_a_death_is_no_excuse_if_the_revocation_could_be_stored(self):
        owing = [*ABANDONED, Fault("cut", "eu", 1, 30), Fault("kill-hub", "hub-0", 20, 21)]
        self.judge([*owing, Fault("kill-apiserver", "hub", 0.5, 19)])
        self.judge(owing, Breach.LEAKED)
        for cluster, start, end in (
            ("eu", 0.5, 19),
            ("hub", 0.2, 0.5),
            ("hub", 0.5, 10),
            ("hub", 3, 20),
            ("hub", 20.5, 25),
        ):
            self.judge([*owing, Fault("kill-apiserver", cluster, start, end)], Breach.LEAKED)

    def test_a_death_is_no_excuse_for_a_superseded_attempt_that_could_be_stored(self):
        end = [call(1.5, "a", "release"), stored(1.6, "us/y", "Shutdown", reason="Released")]
        lost = [stored(1, "eu/x", "Allocated", "a"), *match(1, "a", "us/y"), *end]
        self.judge([*lost, Fault("kill-hub", "hub-0", 1.101, 3)])
        self.judge([*lost, Fault("stop-hub", "hub-0", 1.101, 3)], Breach.LEAKED)
        lost.append(Fault("kill-hub", "hub-0", 5.5, 6))
        self.judge([*lost, Fault("pause-apiserver", "hub", 0.5, 2.5)])
        self.judge([*lost, Fault(STALL, "", 1, 2)])
        self.judge([*lost, Fault("pause-apiserver", "hub", 4, 5)], Breach.LEAKED)
        self.judge(lost, Breach.LEAKED)

    def test_reclaiming_is_timed_from_when_the_member_is_back(self):
        reclaimed = [*ABANDONED, stored(22, "eu/x", "Shutdown", reason="Reclaimed")]
        verdict = self.judge([*reclaimed, Fault("cut-replies", "eu", 0.5, 20)])
        self.assertEqual(verdict.reclaim_seconds, [2])
        self.judge([*reclaimed, Fault("cut-replies", "eu", 0.5, 5)], Breach.LATE)

    def test_a_member_that_answers_nobody_is_slow_and_not_broken(self):
        reclaimed = [*ABANDONED, stored(22, "eu/x", "Shutdown", reason="Reclaimed")]
        verdict = self.judge([*reclaimed, told(21, "bystander", "eu/z")])
        self.assertEqual(verdict.counts["late in silence"], 1)
        answers = [told(time, "bystander", "eu/z") for time in range(1, 22)]
        self.judge([*reclaimed, *answers], Breach.LATE)

    def test_a_release_that_does_nothing(self):
        self.judge([*A, call(2, "a", "release", OK, "eu/x", hub="hub-1")], Breach.LEAKED)

    def test_a_release_ends_a_server_whose_reply_was_lost(self):
        unheard = [ABANDONED[0], call(1, "a", "allocate", NO_REPLY)]
        self.judge([*unheard, call(2, "a", "release", "NOT_FOUND")])
        self.judge([*unheard, call(20, "a", "release", "NOT_FOUND")], Breach.LEAKED)
        self.judge([*unheard, call(2, "a", "release", OK, "eu/x")], Breach.LEAKED)

    def test_a_hold_that_expires_late(self):
        self.judge([*hold(1, "eu/x"), stored(50, "eu/x", "Ready")], Breach.LATE)

    def test_a_hold_must_expire_whatever_befell_its_reply(self):
        self.judge([*hold(1, "eu/x"), stored(6.2, "eu/x", "Ready"), *match(7, "a", "eu/x")])
        self.judge(hold(1, "eu/x"), Breach.LEAKED)
        unheard = [stored(1, "eu/x", "Held", "held"), call(1, "held", "allocate", NO_REPLY)]
        self.judge(unheard, Breach.LEAKED)

    def test_only_the_server_that_a_commit_names_becomes_a_match(self):
        committed = [*hold(1, "eu/x"), told(2, "held", "eu/x", "commit")]
        committed.append(stored(2.1, "eu/x", "Allocated", "held"))
        self.judge(committed)
        other = [stored(2.2, "us/y", "Allocated", "held"), stored(3, "us/y", "Shutdown")]
        self.judge([*committed, *other], Breach.UNCOMMITTED)

    def test_a_refused_commit_that_took_effect(self):
        refused = call(2, "held", "commit", "NOT_FOUND", "eu/x")
        self.judge(
            [*hold(1, "eu/x"), refused, stored(3, "eu/x", "Allocated", "held")], Breach.LEAKED
        )

    def test_a_match_or_hold_that_is_ended(self):
        self.judge([*A, stored(5, "eu/x", "Deleted", "a")], Breach.ENDED)
        self.judge([*hold(1, "eu/x"), stored(2, "eu/x", "Ready")], Breach.ENDED)
        self.judge([*TWO_SEATED, stored(5, "eu/room", "Allocated", "seat")], Breach.ENDED)
        seen_late = stored(5, "eu/x", "Shutdown", reason="Reclaimed")
        self.judge([*A, call(4, "a", "release"), seen_late], Breach.ENDED)

    def test_a_gap_or_an_empty_run_proves_nothing(self):
        gap = history(*A)
        gap.add(Census("eu", {"x": 99}))
        for doubtful in (gap, History(), history(call(1, "a", "allocate", "FORBIDDEN"))):
            verdict = check(doubtful, Limits())
            self.assertTrue(verdict.doubts)
            self.assertNotIn("held.", render(doubtful, verdict))

    def test_a_saved_history_gets_the_same_report(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "history.jsonl"
            with path.open("w") as file:
                written = history(*ABANDONED, Fault("cut", "eu", 2, 3), file=file)
            reports = [render(it, check(it, Limits())) for it in (written, History.load(path))]
        self.assertEqual(*reports)
        self.assertIn("BROKEN", reports[0])
