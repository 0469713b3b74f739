"""Holds the callers' history against the clusters' own, for promises 1 to 4.

It reads only the history. A version is seen some time after it was stored, so a rule may conclude
from "seen before" that something happened before. For the reverse it needs the version's lag.
"""

from ..history import History
from . import availability, promises
from .evidence import Evidence
from .verdict import Verdict

__all__ = ["Verdict", "check"]

RULES = (
    *promises.RULES,
    availability.calls_succeed,
    availability.refusals_are_quick,
    availability.leaders_are_replaced,
)


def check(history: History) -> Verdict:
    evidence, verdict = Evidence(history), Verdict()
    for rule in RULES:
        rule(evidence, verdict)
    return verdict
