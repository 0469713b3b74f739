"""The history, arranged by request id and by what each fault was in the way of."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from ..history import NOT_SENT, OK, STALL, Call, Fault, History, Request, Version
from .verdict import Limits

IN_USE = ("Allocated", "Held")
LINK = {"cut", "cut-replies", "delay"}
AGENTS = {"kill-leader", "stop-leader", "pause-leader", "kill-follower"}
CONTROL_PLANE = {"kill-apiserver", "pause-apiserver", "pause-etcd"}
ESTIMATOR = {"kill-estimator", "pause-estimator"}
HUB_DEATHS = {"kill-hub", "stop-hub"}
# Under load, a member that can be reached answers many times in this many seconds.
SILENCE = 3


@dataclass(eq=False)
class Tenancy:
    """One unbroken spell in which a server's status named a request."""

    request: str
    first: Version
    # The first version without it.
    after: Version | None = None
    # The replies that told the caller of it, oldest first.
    answers: list[Call] = field(default_factory=list)

    @property
    def taken(self) -> float:
        """The watch can show a claim seconds after the hub knew of it."""
        return self.first.taken.get(self.request, self.first.time)

    @property
    def end(self) -> float:
        return self.after.time if self.after else inf

    @property
    def match(self) -> Call | None:
        """The reply that let players in."""
        return next((call for call in self.answers if call.state == "ALLOCATED"), None)

    def is_named_by(self, call: Call) -> bool:
        return (call.member, call.server) == (self.first.member, self.first.server)

    def __str__(self) -> str:
        return f"{self.request} on {self.first.member}/{self.first.server}"


@dataclass
class Story:
    """All that concerns one request id."""

    request: Request
    # Those that were sent, in the order in which they ended.
    calls: list[Call] = field(default_factory=list)
    tenancies: list[Tenancy] = field(default_factory=list)

    @property
    def releases(self) -> list[Call]:
        return [call for call in self.calls if call.verb == "release"]

    @property
    def released(self) -> float:
        """From when the caller no longer wanted its server."""
        return min((call.start for call in self.releases), default=inf)

    @property
    def answers(self) -> list[Call]:
        return [call for call in self.calls if call.outcome == OK and call.verb != "release"]


class Evidence:
    def __init__(self, history: History, limits: Limits) -> None:
        self.history, self.limits = history, limits
        self.stories = {id: Story(request) for id, request in history.requests.items()}
        for call in sorted(history.calls, key=lambda call: call.end):
            if call.outcome != NOT_SENT:
                self.stories[call.request].calls.append(call)
        self.strangers: list[Tenancy] = []
        self._find_tenancies()
        self.phantoms = [call for it in self.stories.values() for call in _attach_answers(it)]

    def _find_tenancies(self) -> None:
        current: dict[str, dict[str, Tenancy]] = defaultdict(dict)
        for version in self.history.versions:
            present = current[version.uid]
            named = set(version.claims) if version.state in IN_USE else set()
            for request in present.keys() - named:
                present.pop(request).after = version
            for request in named - present.keys():
                present[request] = tenancy = Tenancy(request, version)
                story = self.stories.get(request)
                (story.tenancies if story else self.strangers).append(tenancy)

    def faults(self, kinds: set[str], *targets: str) -> list[Fault]:
        return [it for it in self.history.faults if it.kind in kinds and it.target in targets]

    def hindering_agents(self, member: str) -> list[Fault]:
        return self.faults(AGENTS | CONTROL_PLANE, member) + self.faults({STALL}, "")

    def hindering_calls(self, member: str, hubs: Iterable[str]) -> list[Fault]:
        on_the_way = self.faults(LINK, member) + self.faults(HUB_DEATHS | {"pause-hub"}, *hubs)
        return on_the_way + self.hindering_agents(member)

    def hindering_news(self, member: str, hubs: Iterable[str]) -> list[Fault]:
        """What can keep a member's request ids from these replicas' streams."""
        return [
            *self.faults({"cut", "delay"} | CONTROL_PLANE | ESTIMATOR, member),
            *self.faults(HUB_DEATHS | {"pause-hub"}, *hubs),
            # A replica finds an estimator's new pod through its own API server.
            *self.faults(CONTROL_PLANE, "hub"),
            *self.faults({STALL}, ""),
        ]

    def silences(self, member: str) -> list[Fault]:
        """When no caller had an answer from it, as happens on a starved machine with no fault."""
        calls = self.history.calls
        times = sorted(it.end for it in calls if it.outcome == OK and it.member == member)
        return [Fault("silence", member, a, b) for a, b in pairwise(times) if b - a > SILENCE]

    def deaths(self, hub: str, start: float, end: float) -> list[Fault]:
        return [it for it in self.faults(HUB_DEATHS, hub) if it.end > start and it.start < end]

    def should_know(self, call: Call, tenancy: Tenancy) -> bool:
        """False within the documented window: the replica may not have heard of the match."""
        earlier = [it for it in tenancy.answers if it.state == "ALLOCATED" and it.end <= call.start]
        if not earlier:
            return False
        own = [it for it in earlier if it.hub == call.hub]
        if own and not self.deaths(call.hub, own[-1].start, call.end):
            return True
        return self.has_heard(call, tenancy.first.member, earlier[0].end)

    def has_heard(self, call: Call, member: str, stored: float) -> bool:
        """Whether the call's replica has had time to learn what the member had stored by then."""
        # A new process starts with no memory.
        since = max([stored, *(it.end for it in self.deaths(call.hub, stored, call.end))])
        hindrances = self.hindering_news(member, [call.hub])
        return longest_calm(since, call.start, hindrances) >= self.limits.window


def longest_calm(start: float, end: float, faults: Iterable[Fault]) -> float:
    """The longest time in a row, between two others, in which none of the faults was active."""
    longest = 0.0
    for fault in sorted(faults, key=lambda fault: fault.start):
        longest = max(longest, min(fault.start, end) - start)
        start = max(start, fault.end)
    return max(longest, end - start)


def _attach_answers(story: Story) -> list[Call]:
    """Gives each answer to its tenancy, and returns those that have none.

    A request can have the same server twice, as when its first seat was taken back. The answer then
    goes to the last tenancy that had begun by its end.
    """
    phantoms = []
    for call in story.answers:
        candidates = [it for it in story.tenancies if it.is_named_by(call) and it.end > call.start]
        begun = [it for it in candidates if it.taken <= call.end]
        if candidates:
            (begun[-1] if begun else candidates[0]).answers.append(call)
        else:
            phantoms.append(call)
    return phantoms
