"""Which faults are in the way of which calls."""

from .checker import check
from .checker.verdict import Breach
from .history import ELECTION, SLOW_STORE, STALL, Fault
from .test_checker import A, Judging, call, history, stored, told

GET = call(20, "a", "get", "UNREACHABLE")
NEW = call(20, "b", "allocate", "UNREACHABLE", timeout=5)
ANONYMOUS = call(20, "anonymous", "allocate", "UNREACHABLE", timeout=5)


def during(kind, target):
    return Fault(kind, target, 10, 30)


class Availability(Judging):
    def test_every_get_unreachable_with_no_fault(self):
        gets = [call(time, "a", "get", "UNREACHABLE") for time in range(2, 20)]
        self.assertEqual(len(self.judge([*A, *gets], Breach.UNAVAILABLE).violations), len(gets))

    def test_a_single_failure_elsewhere_is_not_in_the_way(self):
        for fault in (
            during("kill-hub", "hub-1"),
            during("pause-store", "store-0"),
            during("kill-estimator", "eu"),
            during("kill-apiserver", "hub"),
            during("cut-store", "hub-1/store"),
            during("cut", "us"),
            during("kill-leader", "us"),
            during("kill-follower", "eu"),
            during("cut-replica", "hub-1/eu"),
            Fault("cut", "eu", 5, 15),
        ):
            for failed in (GET, NEW, ANONYMOUS):
                with self.subTest(fault=fault, call=failed):
                    known = told(2, "a", "eu/x", "get")
                    self.judge([*A, known, fault, failed], Breach.UNAVAILABLE)

    def test_the_replica_or_every_member_is_in_the_way_of_any_call(self):
        for faults in (
            [during("pause-hub", "hub-0")],
            [during("cut", "eu"), during("kill-apiserver", "us")],
            [Fault(STALL, "", 19, 20)],
        ):
            self.judge([*A, *faults, GET, NEW, ANONYMOUS])

    def test_the_member_of_an_id_is_in_the_way_of_that_id_alone(self):
        for fault in (during("cut", "eu"), during("cut-replica", "hub-0/eu")):
            self.judge([*A, fault, GET])
            self.judge([*A, fault, NEW], Breach.UNAVAILABLE)

    def test_the_store_is_in_the_way_of_calls_with_an_id(self):
        rebuilding = [Fault("wipe-stores", "store", 2, 4), Fault("cut", "us", 3, 30)]
        for faults in (
            [during("kill-stores", "store")],
            [Fault("kill-store", "store-1", 19, 30)],
            [during("cut-store", "hub-0/store")],
            rebuilding,
        ):
            self.judge([*A, *faults, GET, NEW])
            self.judge([*A, *faults, ANONYMOUS], Breach.UNAVAILABLE)
        self.judge([*A, rebuilding[0], GET], Breach.UNAVAILABLE)

    def test_a_refusal_must_be_quick_while_the_store_is_down(self):
        outage = Fault("kill-stores", "store", 10, 30, repair=28)
        self.judge([*A, outage, call(11, "a", "get", "UNREACHABLE", lasts=2)])
        self.judge([*A, outage, call(11, "a", "get", "UNREACHABLE", lasts=9)], Breach.SLOW_REFUSAL)

    def test_a_new_replica_needs_its_api_server_for_a_first_call(self):
        faults = [Fault("kill-hub", "hub-0", 5, 9), during("kill-apiserver", "hub")]
        self.judge([*A, told(2, "a", "eu/x", "get"), *faults, GET])

    def test_no_capacity_beside_a_ready_server(self):
        full = [stored(1, "us/y", "Ready"), call(20, "b", "allocate", "NO_CAPACITY")]
        self.judge(full, Breach.UNAVAILABLE)
        self.judge([*full, during("cut", "us")])
        self.judge([*full, stored(21, "us/y", "Shutdown")])

    def test_an_election_that_takes_too_long(self):
        self.judge([Fault(ELECTION, "eu", 10, 16)])
        self.judge([Fault(ELECTION, "eu", 10, 26)], Breach.UNAVAILABLE)

    def test_the_loss_of_a_store_member_costs_little_unless_it_led(self):
        for kind in ("kill-store", "stop-store", "pause-store"):
            for led, seconds in ((False, 1.5), (True, 5), (None, 5)):
                start = GET.start - seconds
                self.judge([*A, GET, Fault(kind, "store-0", start + 0.1, 30, led=led)])
                earlier = Fault(kind, "store-0", start - 0.1, 30, led=led)
                self.judge([*A, GET, earlier], Breach.UNAVAILABLE)

    def test_a_slow_store_is_in_the_way_for_a_while(self):
        slow = Fault(SLOW_STORE, "store-0", 15, 19)
        self.judge([*A, slow, GET])
        self.judge([*A, slow, ANONYMOUS], Breach.UNAVAILABLE)
        paused = Fault("pause-store", "store-0", 15, 18.9, led=False)
        self.judge([*A, slow, paused, GET], Breach.UNAVAILABLE)
        self.judge([during(SLOW_STORE, "store-0")], Breach.UNAVAILABLE)
        self.judge([during(SLOW_STORE, "store-0"), during("kill-stores", "store")])

    def test_a_short_timeout_excuses_only_a_call_that_used_it(self):
        self.judge([call(20, "b", "allocate", "DEADLINE", timeout=0.5, lasts=0.4)])
        self.judge([call(20, "b", "allocate", "OVERLOADED", timeout=0.5)])
        self.judge([call(20, "b", "allocate", "UNREACHABLE", timeout=0.5)], Breach.UNAVAILABLE)

    def test_a_run_in_which_nearly_every_call_was_hindered_proves_nothing(self):
        hindered = [*A, during("pause-hub", "hub-0")]
        self.judge([*hindered, *[GET] * 30])
        [doubt] = check(history(*hindered, *[GET] * 50)).doubts
        self.assertIn("nothing in their way", doubt)
