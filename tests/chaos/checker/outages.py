"""When each part of the federation could not do its work, according to the recorded faults."""

from collections.abc import Iterable
from functools import reduce
from math import inf
from operator import and_, or_

from ..history import ELECTION, HUBS, SLOW, SLOW_STORE, STALL, Fault
from .spans import Span, Spans

CUTS = {"cut", "cut-replies", "cut-replica"}
CONTROL_PLANE = {"kill-apiserver", "pause-apiserver", "pause-etcd", SLOW}
LEADER = {"kill-leader", "stop-leader", "pause-leader", ELECTION}
RESTARTS = {"kill-hub", "stop-hub"}
STORE_LEADER = {"kill-store-leader", "pause-store-leader"}
ONE_STORE_MEMBER = {"kill-store", "stop-store", "pause-store", "wipe-store"} | STORE_LEADER
WHOLE_STORE = {"kill-stores", "wipe-stores"}
# The rest are seconds. After a fault is over, connections are made again within this time.
RECOVERY = 3
# The hubs turn to another member of the store, or back to one that was slow, within this time.
STORE_SWITCH = 1.5
# The store's other members elect a leader, and the hubs turn to them, within this time.
STORE_ELECTION = 5
# The hubs list every member within this time, once they can reach them and the store.
REBUILD = 5


class Outages:
    """A stall of the machine counts against every part."""

    def __init__(self, faults: list[Fault], members: Iterable[str]) -> None:
        self._faults, self.members = faults, sorted(members)
        self.stalls = self.of({STALL})
        self.hub = {it: self.of(RESTARTS | {"pause-hub"}, it) | self.stalls for it in HUBS}
        self.agents = {it: self.of(LEADER | CONTROL_PLANE, it) | self.stalls for it in self.members}
        # By hub replica and member. All but a cut may leave the member's pings answered.
        self.cut: dict[tuple[str, str], Spans] = {}
        self.sluggish: dict[tuple[str, str], Spans] = {}
        self.path: dict[tuple[str, str], Spans] = {}
        for hub, member in ((hub, member) for hub in HUBS for member in self.members):
            cut = self.cut[hub, member] = self.of(CUTS, member, f"{hub}/{member}")
            slow = self.sluggish[hub, member] = self.of({"delay"}, member) | self.agents[member]
            self.path[hub, member] = cut | slow | self.hub[hub]
        # A member that was itself the victim of a fault says nothing about the others.
        self.slow_store = Spans(
            (it.start, it.end)
            for it in self.find({SLOW_STORE})
            if not self.of(ONE_STORE_MEMBER, it.target).touches(it.start, it.end)
        )
        losses = Spans(map(_cost_of_loss, self.find(ONE_STORE_MEMBER)))
        switches = losses | self.slow_store.extended(STORE_SWITCH)
        down = self.of(WHOLE_STORE) | self.stalls
        # By hub replica.
        lasting = {it: down | self.of({"cut-store"}, f"{it}/store") for it in HUBS}
        self.store = {hub: spans | switches for hub, spans in lasting.items()}
        in_the_way = reduce(or_, map(self._unreachable_with_store, self.members), down)
        wipes = self.find({"wipe-stores"})
        rebuilds = Spans((it.start, in_the_way.end_of_gap(it.end, REBUILD)) for it in wipes)
        self.store = {hub: spans | rebuilds for hub, spans in self.store.items()}
        # With the time to recover, which the switches already include.
        self.store_until_recovered = {
            hub: (spans | rebuilds).extended(RECOVERY) | switches for hub, spans in lasting.items()
        }

    def _unreachable_with_store(self, member: str) -> Spans:
        """When no replica could reach both the member and the store."""
        return reduce(and_, (self.path[hub, member] | self.store[hub] for hub in HUBS))

    def find(self, kinds: set[str], *targets: str) -> list[Fault]:
        """Without targets, any target will do."""
        found = (it for it in self._faults if it.kind in kinds)
        return [it for it in found if not targets or it.target in targets]

    def of(self, kinds: set[str], *targets: str) -> Spans:
        return Spans((it.start, it.end) for it in self.find(kinds, *targets))

    def withheld_reply(self, hub: str, member: str, made: float, until: float) -> bool:
        """Whether a reply that was made no sooner than `made` cannot have arrived by `until`."""
        return any(
            (it.effect or it.start) <= made
            and until < (it.repair or it.end)
            and (it.kind != "delay" or until < made + it.delay)
            for it in self.find(CUTS | {"delay"}, member, f"{hub}/{member}")
        )

    def reclaiming(self, member: str, hubs: Iterable[str], since: float) -> Spans:
        """When no replica could revoke an attempt that one of `hubs` made after `since`.

        A replica revokes its own attempts for as long as it lives. Any other needs the store.
        """
        alone = Spans()
        for hub in hubs:
            deaths = (it.start for it in self.find(RESTARTS, hub) if it.end > since)
            alone |= self.path[hub, member] | Spans([(min(deaths, default=inf), inf)])
        return alone & self._unreachable_with_store(member)


def _cost_of_loss(fault: Fault) -> Span:
    """A member of the store counts as its leader unless it is known to have followed."""
    seconds = STORE_SWITCH if fault.led is False else STORE_ELECTION
    return fault.start, (fault.effect or fault.start) + seconds
