"""Holds the callers' history against the clusters' own, for promises 1 to 4.

It reads only the history. A version is seen some time after it was stored, so a rule may conclude
from "seen before" that something happened before, and never the reverse.
"""

from ..history import History
from . import promises
from .evidence import Evidence
from .verdict import Limits, Verdict

__all__ = ["Limits", "Verdict", "check"]


def check(history: History, limits: Limits) -> Verdict:
    evidence, verdict = Evidence(history, limits), Verdict()
    for rule in promises.RULES:
        rule(evidence, verdict)
    return verdict
