import unittest

from .faults import could_not_start
from .history import Fault
from .sandbox import Crash


class Crashes(unittest.TestCase):
    def test_only_a_start_without_an_api_server_is_excused(self):
        faults = [
            *(Fault("kill-apiserver", it, 2, 8) for it in ("hub", "eu")),
            *(Fault("kill-leader", it, 1, 5) for it in ("eu", "us")),
            Fault("stop-hub", "hub-0", 1, 5),
        ]
        for process, status, time, expected in (
            ("eu-agent-1", 1, 3, True),
            ("hub-0", 1, 3, True),
            ("eu-agent-1", 101, 3, False),
            ("eu-agent-1", 1, 1.5, False),
            ("eu-agent-1", 1, 6, False),
            ("us-agent-1", 1, 3, False),
            ("hub-1", 1, 3, False),
            ("eu-scheduler", 1, 3, False),
        ):
            crash = Crash(process, f"exit status: {status}", time)
            self.assertEqual(could_not_start(crash, faults), expected, crash)
