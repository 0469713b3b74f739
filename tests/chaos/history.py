"""What a run records: one JSON object a line. Times are seconds since the Unix epoch."""

import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TextIO

HUBS = ("hub-0", "hub-1")
OK = "OK"
# The request went out, and the connection ended without a reply.
NO_REPLY = "NO_REPLY"
NOT_SENT = "NOT_SENT"
DELETED = "Deleted"
# Not injected: for this long, the machine did not run even the recorder.
STALL = "stall"
# Not injected: a cluster's API server took this long over a read of nothing.
SLOW = "slow-apiserver"
# Not injected: a member of the store took this long to pass a health check.
SLOW_STORE = "slow-store"
# Not injected: after a fault was over, the member still had no leading agent.
ELECTION = "election"

_EPOCH = time.time() - time.monotonic()


def now() -> float:
    return _EPOCH + time.monotonic()


def from_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


@dataclass(frozen=True)
class Request:
    """What a request id asks for, each time that it is used."""

    id: str
    # Zero asks for a whole server.
    seats: int = 0
    hold: bool = False
    fleet: str = ""
    # The hub makes up the id. The history knows it by this one, which is in its annotation.
    anonymous: bool = False
    # It sets `waitForCapacity`.
    waits: bool = False


@dataclass(frozen=True)
class Call:
    request: str
    verb: str
    # Empty for the verb `exit`, which goes to the game.
    hub: str
    start: float
    end: float
    # OK, NO_REPLY, NOT_SENT or an error's reason.
    outcome: str
    state: str = ""
    # From the reply. For a commit without one, from the call.
    member: str = ""
    server: str = ""
    expires: float = 0
    timeout: float = 10
    # The caller closed its half of the connection, and went on reading until the hub closed too.
    hung_up: bool = False

    def __str__(self) -> str:
        when = f"at {self.start:.2f} for {self.end - self.start:.2f} s"
        return f"{self.verb} {self.request} at {self.hub} got {self.outcome}, {when}"


@dataclass(frozen=True)
class Version:
    """One stored version of a GameServer."""

    # When it was seen, which is some time after it was stored.
    time: float
    member: str
    server: str
    uid: str
    revision: int
    state: str
    reason: str = ""
    # The request ids in its status.
    claims: list[str] = field(default_factory=list)
    # Three things that the requests themselves write, to hold the claims against.
    annotation: str = ""
    players: list[str] = field(default_factory=list)
    seats: int = 0
    # Zero for a server that is not shared.
    capacity: int = 0
    # When the agent took the server or seats for each of the claims.
    taken: dict[str, float] = field(default_factory=dict)
    fleet: str = ""
    withheld: bool = False
    # It was stored at most this many seconds before it was seen.
    lag: float = 0

    @property
    def earliest(self) -> float:
        return self.time - self.lag


@dataclass(frozen=True)
class Fault:
    kind: str
    # A member, a process, `hub` for the hub cluster, `store`, or a link such as `hub-0/eu`.
    target: str
    start: float
    # When the link was healed, or the process ran and was ready again.
    end: float
    # When the link was told to heal, or the processes that it ended to start again.
    repair: float = 0
    # When the command that spoiled a link or paused a store member had taken effect.
    effect: float = 0
    # The seconds for which a `delay` held back each reply.
    delay: float = 0
    # Whether a member of the store was its leader, if that could be told.
    led: bool | None = None


@dataclass(frozen=True)
class Census:
    """A member's own list of its servers at the end, as revisions by name."""

    member: str
    revisions: dict[str, int]


@dataclass(frozen=True)
class Ending:
    """The last record of a run that got to its end."""

    seed: int
    seconds: float
    # Why the run proves less than it was asked to.
    shortfalls: list[str]


Record = Request | Call | Version | Fault | Census | Ending
_TYPES: dict[str, type[Record]] = {
    kind.__name__: kind for kind in (Request, Call, Version, Fault, Census, Ending)
}


class History:
    def __init__(self, file: TextIO | None = None) -> None:
        self.requests: dict[str, Request] = {}
        self.calls: list[Call] = []
        self.versions: list[Version] = []
        self.faults: list[Fault] = []
        self.censuses: dict[str, Census] = {}
        self.ending: Ending | None = None
        self._file = file

    def add(self, record: Record) -> None:
        match record:
            case Request():
                self.requests[record.id] = record
            case Call():
                self.calls.append(record)
            case Version():
                self.versions.append(record)
            case Fault():
                self.faults.append(record)
            case Census():
                self.censuses[record.member] = record
            case Ending():
                self.ending = record
        if self._file:
            self._file.write(json.dumps({"type": type(record).__name__, **vars(record)}) + "\n")

    @classmethod
    def load(cls, path: Path) -> "History":
        history = cls()
        with path.open() as lines:
            for number, line in enumerate(lines, 1):
                try:
                    fields = json.loads(line)
                    history.add(_TYPES[fields.pop("type")](**fields))
                except (ValueError, KeyError, TypeError, AttributeError) as error:
                    raise ValueError(f"{path}:{number}: not a record: {error}") from error
        return history
