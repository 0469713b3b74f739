"""How fast allocations are, beside bare writes on the same cluster."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from chaos.sandbox import HUBS, Cluster, Stuck, until
from chaos.wire import Json

from . import load, usage
from .fleets import Fleet, arena, simulated
from .load import Load
from .rig import AGENTS, MEMBER, Rig, each

IDLE_SECONDS = 3
FEWEST_CALLS = 10
# Fleets write their status this long after a change.
STATUS_DELAY = 0.7
TURNOVER_RATE = 25
# A hub is quick to give up only on a member whose pongs have been quick for a minute.
STEADY_SECONDS = 61


def _latency(name: str, sent: Load) -> dict[str, float]:
    return {f"{name}, p50 ms": sent.milliseconds(0.5), f"{name}, p99 ms": sent.milliseconds(0.99)}


async def _counting(
    rig: Rig, work: Callable[[], Awaitable[Load]]
) -> tuple[Load, dict[str, float], dict[str, float]]:
    """Also gives each allocation's writes, and its CPU milliseconds."""

    async def with_aftermath() -> Load:
        sent = await work()
        await asyncio.sleep(STATUS_DELAY)
        return sent

    before = await usage.writes(rig.member)
    await rig.rest()
    sent, costs = await rig.costing(with_aftermath())
    written, count = await usage.writes(rig.member) - before, len(sent.calls)
    writes = {
        "server writes for each allocation": usage.writes_to(written, "gameservers") / count,
        "fleet status writes for each allocation": usage.writes_to(written, "fleets/status") / count,
    }
    return sent, writes, each(costs, count)


async def _seconds_inside(rig: Rig) -> dict[str, float]:
    """The time that allocations have taken so far, by each role's own histogram."""
    hub = r'roadstead_hub_request_duration_seconds_sum\{call="allocate"\}'
    agent = "roadstead_agent_allocation_duration_seconds_sum"
    totals = {"hub": 0.0, "agent": 0.0}
    for role, processes, series in (("hub", HUBS, hub), ("agent", AGENTS, agent)):
        for process in processes:
            found = re.findall(rf"^{series} (\S+)$", await rig.metrics(process), re.MULTILINE)
            totals[role] += sum(map(float, found))
    return totals


async def _cost_of_store(fleet: Fleet, with_ids: Load, rate: int, idle: float) -> dict[str, float]:
    """Repeats a load without request ids. Such calls never wait for the store."""
    await asyncio.sleep(idle)
    request = fleet.request | {"requestId": ""}
    sent = (await fleet.rig.allocate(request, len(with_ids.calls), rate)).flawless()
    await fleet.restore(sent)
    added = with_ids.milliseconds(0.5) - sent.milliseconds(0.5)
    return _latency("hub without ids", sent) | {"p50 that the store adds, ms": added}


async def paced(fleet: Fleet, section: str, rate: int, count: int, idle: float = 0) -> None:
    rig = fleet.rig

    async def allocate() -> Load:
        await asyncio.sleep(idle)
        return await fleet.allocate(count, rate)

    for _ in rig.runs():
        writes = await fleet.floor_writes(count)
        await asyncio.sleep(idle)
        floor = await fleet.floor(writes, rate)
        await fleet.restore(floor)
        before = await _seconds_inside(rig)
        hub, written, costs = await _counting(rig, allocate)
        means = {"floor, mean ms": floor.mean_milliseconds(), "hub, mean ms": hub.mean_milliseconds()}
        for role, seconds in (await _seconds_inside(rig)).items():
            means[f"inside the {role}, mean ms"] = 1000 * (seconds - before[role]) / count
        await fleet.restore(hub)
        above = {"p50 above the floor, ms": hub.milliseconds(0.5) - floor.milliseconds(0.5)}
        figures = _latency("floor", floor) | _latency("hub", hub) | above | means | written
        figures |= await _cost_of_store(fleet, hub, rate, idle)
        rig.results.add(section, {"requests": count} | figures)
        rig.results.add(f"{section}: CPU ms for each, with the time between", costs)


async def at_rate(fleet: Fleet, rate: int) -> None:
    count = min(max(rate * fleet.rig.options.seconds, FEWEST_CALLS), fleet.size)
    await paced(fleet, f"{rate} a second, with {fleet.size:,} servers", rate, count)


async def rates(rig: Rig) -> None:
    """One request to an idle system, then steady rates, with ids and without."""
    fleet = await arena(rig, rig.options.servers)
    await paced(fleet, f"One request after {IDLE_SECONDS} s of rest", 1, 1, idle=IDLE_SECONDS)
    for rate in rig.options.rates:
        await at_rate(fleet, rate)


async def drain(rig: Rig) -> None:
    """64 clients take every server: by bare writes, through the hub, and from Agones if given."""
    fleet = await arena(rig, rig.options.servers)
    section, count = f"Drain of {fleet.size:,} servers", fleet.size
    agones = Agones(rig, json.loads(rig.options.agones.read_text())) if rig.options.agones else None
    for _ in rig.runs():
        floor, floor_costs = await rig.costing(fleet.floor(await fleet.floor_writes(count)))
        await fleet.restore(floor)
        hub, written, costs = await _counting(rig, lambda: fleet.allocate(count))
        rig.results.add(f"Memory with {count:,} servers, all Allocated", await rig.memory())
        await fleet.restore(hub)
        figures = {
            "floor, a second": floor.per_second(),
            "hub, a second": hub.per_second(),
            "hub / floor": hub.per_second() / floor.per_second(),
        }
        rig.results.add(section, figures | _latency("hub", hub) | written)
        rig.results.add("CPU ms for each bare write of that drain", each(floor_costs, count))
        rig.results.add("CPU ms for each allocation of that drain", costs)
        if agones:
            theirs = await agones.drain(count)
            figures = {
                "Agones, a second": theirs.per_second(),
                "Agones, errors and duplicates": len(theirs.errors()) + theirs.duplicates(),
                "hub / Agones": hub.per_second() / theirs.per_second(),
            }
            rig.results.add(section, figures | _latency("Agones", theirs))


class Agones:
    """An allocator that somebody else has started and seeded, on one of the sandbox's members."""

    def __init__(self, rig: Rig, settings: Json) -> None:
        self._rig, self._settings = rig, settings
        self._cluster: Cluster = rig.sandbox.clusters[settings["member"]]
        self._path = f"/apis/agones.dev/v1/namespaces/{settings['namespace']}/gameservers"

    async def drain(self, count: int) -> Load:
        settings = self._settings
        seeded = (await self._cluster.call("GET", self._path))["items"]
        selectors = [{"matchLabels": settings["labels"]}]
        request = {"namespace": settings["namespace"], "gameServerSelectors": selectors}
        work = {"allocateFromAgones": {"request": request, "count": count}}
        await self._rig.rest()
        sent = await load.send(load.allocator([settings["url"]], settings), work)

        annotations = {"agones.dev/last-allocated": None}
        patch = json.dumps({"metadata": {"annotations": annotations}, "status": {"state": "Ready"}})
        writes = [(f"{self._path}/{it['metadata']['name']}", patch) for it in seeded]
        target = load.api_server(self._rig.directory / f"{settings['member']}.kubeconfig")
        (await load.send(target, {"mergePatch": writes}, clients=16)).flawless()
        await self._rig.rest()
        if len(sent.errors()) > count / 10:
            raise Stuck(f"Agones failed {len(sent.errors())} calls, first with {sent.errors()[0]}")
        return sent


async def seats(rig: Rig) -> None:
    """64 clients take single seats, and fill one shared server after another."""
    bare, count = await arena(rig, rig.options.servers), rig.options.servers
    fleets = []
    for capacity in rig.options.seats:
        spec = simulated() | {"counters": {"seats": {"capacity": capacity}}}
        fleets.append(await Fleet(rig, f"rooms-{capacity}", spec).fill(-(-count // capacity)))
    for _ in rig.runs():
        floor = await bare.floor(await bare.floor_writes(count))
        await bare.restore(floor)
        for capacity, fleet in zip(rig.options.seats, fleets):
            request = fleet.request | {
                "selectors": [{"gameServerState": state} for state in ("Allocated", "Ready")],
                "counters": {"seats": {"action": "Increment", "amount": 1}},
            }
            hub, written, costs = await _counting(rig, lambda: rig.allocate(request, count))
            taken = Counter(call.server for call in hub.flawless(shared=True).calls)
            if max(taken.values()) > capacity:
                raise Stuck(f"a server with {capacity} seats sold {max(taken.values())}")
            await fleet.restore(hub)
            figures = {
                "seats a second": hub.per_second(),
                "seats / floor": hub.per_second() / floor.per_second(),
            }
            section = f"{count:,} seats on servers that have {capacity:,}"
            rig.results.add(section, figures | _latency("hub", hub) | written)
            rig.results.add(f"CPU ms for each seat of {capacity:,}", costs)
    for fleet in fleets:
        await fleet.remove()


async def turnover(rig: Rig) -> None:
    """The same load on a fleet that is quiet, that replaces what is taken, and that rolls."""
    count = TURNOVER_RATE * rig.options.seconds
    size = 3 * count
    fleet = await Fleet(rig, "turnover", simulated()).fill(size)
    for run in rig.runs():
        await fleet.fill(size)
        quiet = await fleet.allocate(count, TURNOVER_RATE)
        await fleet.restore(quiet)

        await fleet.fill(size, most=3 * size)
        refilling = await fleet.allocate(count, TURNOVER_RATE)
        refilled = (await fleet.states()).total() - size
        if refilled < count / 2:
            raise Stuck(f"the refill made only {refilled} servers during the load")
        await fleet.end_matches(refilling)
        await fleet.reaches({"Ready": size})
        await rig.rest()

        rolling, progress = await _roll(fleet, count, edition=run + 1)
        figures = _latency("quiet", quiet) | {"refilling, servers made meanwhile": refilled}
        for name, sent in (("refilling", refilling), ("rolling", rolling)):
            figures |= _latency(name, sent)
            figures[f"{name} / quiet, p99"] = sent.milliseconds(0.99) / quiet.milliseconds(0.99)
        rig.results.add(f"{TURNOVER_RATE} a second from a fleet of {size:,}", figures | progress)
    await fleet.remove()


async def _roll(fleet: Fleet, count: int, edition: int) -> tuple[Load, dict[str, float]]:
    """Refills would roll the fleet by themselves, so this counts the idle servers that it retires."""
    rig, earlier = fleet.rig, (await fleet.status())["revision"]

    async def retired() -> float:
        metrics = await rig.metrics(await rig.leader())
        counts = usage.series(metrics, "roadstead_agent_servers_retired_total")
        return sum(number for labels, number in counts if labels["fleet"] == fleet.name)

    async def is_rolled() -> bool | None:
        status = await fleet.status()
        return status["revision"] == status.get("stableRevision") != earlier or None

    # So that the rollout begins amid matches, as it would under steady traffic.
    opening = await fleet.allocate(FEWEST_CALLS, TURNOVER_RATE)
    before, began = await retired(), time.monotonic()
    fleet.spec = simulated(edition)
    await fleet.apply(fleet.size, most=3 * fleet.size)
    sent = await fleet.allocate(count, TURNOVER_RATE)
    progress = {"rolling, idle servers retired meanwhile": await retired() - before}
    if not any(progress.values()):
        raise Stuck("the rollout retired no server during the load")
    await until("the rollout", is_rolled)
    progress["rolling, seconds in all"] = time.monotonic() - began
    await fleet.end_matches(Load(opening.calls + sent.calls))
    await fleet.reaches({"Ready": fleet.size})
    return sent, progress


async def dark(rig: Rig) -> None:
    """The preferred member falls silent in the middle of a steady load."""
    rate, count, cut_after = 25, 100, 1.5
    fleets = [await Fleet(rig, "pair", simulated(), it).fill(count) for it in (MEMBER, "us")]

    async def cut() -> None:
        await asyncio.sleep(cut_after)
        await rig.sandbox.order("cut", MEMBER)

    for _ in rig.runs():
        await asyncio.sleep(STEADY_SECONDS)
        try:
            sent, _ = await asyncio.gather(fleets[0].allocate(count, rate), cut())
        finally:
            await rig.sandbox.order("heal", MEMBER)
        healthy = Load([call for call in sent.calls if call.cluster == MEMBER])
        if not 0 < len(healthy.calls) < count - rate - FEWEST_CALLS:
            raise Stuck(f"the cut came after {len(healthy.calls)} of {count} calls")
        first = min((it for it in sent.calls if it.cluster != MEMBER), key=lambda it: it.sent)
        later = Load([call for call in sent.calls if call.sent > first.sent + 1])
        figures = {"first request, ms": 1000 * first.took, "slowest, ms": sent.milliseconds(1)}
        figures |= _latency("healthy", healthy) | _latency("from 1 s later", later)
        rig.results.add("A member goes dark", figures)
        await rig.members_are_usable([MEMBER])
        # Attempts that were held up arrive now. The servers that they take are reclaimed.
        kept = len(healthy.calls)
        await fleets[0].reaches({"Ready": count - kept, "Allocated": kept})
        for fleet in fleets:
            await fleet.restore()
    for fleet in fleets:
        await fleet.remove()
