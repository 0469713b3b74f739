"""The history, arranged by request id."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from ..history import NOT_SENT, OK, Call, History, Request, Version
from .outages import Outages

IN_USE = ("Allocated", "Held")
# A caller ends its match with a release, or by telling the game to exit.
ENDINGS = ("release", "exit")
# The history's clock and the agent's may drift apart by this many seconds in a run.
CLOCK_DRIFT = 0.1


@dataclass(eq=False)
class Tenancy:
    """One unbroken spell in which a server's status named a request."""

    request: str
    first: Version
    # The first version without it.
    after: Version | None = None
    # The replies that told the caller of it, oldest first.
    answers: list[Call] = field(default_factory=list)
    # The stored versions show that it had not ended by then.
    certain_until: float = -inf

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
    def began(self) -> float:
        return min((call.start for call in self.calls), default=inf)

    @property
    def settled_releases(self) -> list[Call]:
        """Those whose reply says that the id has no server now."""
        releases = (call for call in self.calls if call.verb == "release")
        return [call for call in releases if call.outcome in (OK, "NOT_FOUND")]

    @property
    def answers(self) -> list[Call]:
        return [call for call in self.calls if call.outcome == OK and call.verb not in ENDINGS]

    def ending(self, answer: Call) -> Call | None:
        """The call from which the caller no longer wanted the server of this answer."""
        later = (it for it in self.calls if it.verb in ENDINGS and it.start >= answer.start)
        return next(later, None)

    def wanted_until(self, answer: Call) -> float:
        ending = self.ending(answer)
        return ending.start if ending else inf

    def live_answers(self, call: Call) -> list[Call]:
        """The earlier answers whose match or hold had to last for the whole of this call."""
        return [
            it
            for it in self.answers
            if it is not call
            and it.end <= call.end
            and lasts_until(it) > call.end
            and (self.ending(it) is call or self._kept_until(it) >= call.end)
        ]

    def _kept_until(self, answer: Call) -> float:
        """A release that failed may have had no effect, which the stored versions can show."""
        ending, wanted = self.ending(answer), self.wanted_until(answer)
        if not ending or ending.verb != "release" or ending in self.settled_releases:
            return wanted
        return max([wanted, *(it.certain_until for it in self.tenancies if answer in it.answers)])


def lasts_until(answer: Call) -> float:
    return answer.expires - CLOCK_DRIFT if answer.state == "HELD" else inf


class Evidence:
    def __init__(self, history: History) -> None:
        self.history = history
        members = {it.member for it in history.versions} | history.censuses.keys()
        self.outages = Outages(history.faults, members)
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
                tenancy = present.pop(request)
                tenancy.after, tenancy.certain_until = version, version.earliest
            for request in named - present.keys():
                present[request] = tenancy = Tenancy(request, version)
                story = self.stories.get(request)
                (story.tenancies if story else self.strangers).append(tenancy)
        for tenancy in (it for present in current.values() for it in present.values()):
            if tenancy.first.member in self.history.censuses:
                tenancy.certain_until = inf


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
