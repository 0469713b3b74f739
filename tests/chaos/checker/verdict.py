"""What the checker finds."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum


class Breach(Enum):
    GIVEN_TWICE = "1: a server was given to two requests"
    OVERSOLD = "1: a server's seats were oversold"
    PHANTOM = "1: an answer names a server that the request never had"
    DUPLICATE = "2: a request id got a second server"
    FORGOTTEN = "2: a live request id was denied"
    UNRELEASED = "2: a release was answered, and the match went on"
    MISCOUNTED = "2: a server's seats are not those of its requests"
    LEAKED = "3: a server or seat was never given back"
    LATE = "3: reclaiming or expiry took too long"
    UNCOMMITTED = "3: a hold became a match without a commit"
    ENDED = "4: a live match or hold was ended"
    UNAVAILABLE = "7: a call failed with no fault in its way"
    SLOW_REFUSAL = "7: a call waited for a store that was down"


@dataclass
class Verdict:
    violations: list[tuple[Breach, str]] = field(default_factory=list)
    # Why the history cannot be relied on.
    doubts: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    reclaim_seconds: list[float] = field(default_factory=list)
    expiry_seconds: list[float] = field(default_factory=list)
    failover_seconds: list[float] = field(default_factory=list)
    refusal_seconds: list[float] = field(default_factory=list)
    unhindered_share: float = 0
    watch_lags: bool = False

    def broke(self, breach: Breach, evidence: str) -> None:
        self.violations.append((breach, evidence))

    def may_change(self) -> bool:
        """Whether a later version of some server could take a finding back."""
        open_ended = (Breach.LEAKED, Breach.PHANTOM)
        return self.watch_lags or any(breach in open_ended for breach, _ in self.violations)
