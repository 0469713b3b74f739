"""What a member serves, and what it wastes, when callers ask for far more than it can give."""

import asyncio
import json
import os
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from chaos.sandbox import HUBS, Stuck, until
from chaos.wire import Json

from . import load, usage
from .fleets import Fleet, arena, simulated
from .load import Call, Load
from .rig import AGENTS, MEMBER, NAMESPACE, Rig
from .speed import STEADY_SECONDS

TIMES = 10
TIMEOUT = "2s"
TRIES = 3
CONNECTIONS = 8
# After the overload, callers keep coming at this rate. Those of the last seconds are judged.
CALM_RATE = 10
RECOVERY_SECONDS = 5
JUDGED_SECONDS = 3
# An API server that holds this many servers collects its garbage about every 10 s, and meanwhile
# takes under half the writes. So the best rate and the overload are measured on the same pool, for
# equally long, and over more than one collection.
POOL_SERVERS, POOL_CALLS = 7500, 5000
REFILL_BUFFER = 64
# A fleet's buffer would flatter the first calls, and the first seconds.
REFILL_CALLS, REFILL_CALLS_LEFT_OUT = 1200, 200
REFILL_SECONDS = range(5, 40)
BURST_SERVERS, BURST_RATE, BURST_SECONDS = 1500, 1000, 30
# As many as the sandbox's nodes can take.
MOST_SERVERS = 8000


@dataclass
class Caller(Call):
    calls: int
    lag: float


async def overload(rig: Rig) -> None:
    """Ten times what a member can serve, from callers who retry, with and without waiting."""
    await _from_a_refill(rig)
    await _burst(rig)
    await _from_a_pool(rig)


async def _from_a_pool(rig: Rig) -> None:
    fleet = await arena(rig, POOL_SERVERS)
    for _ in rig.runs():
        with _member_on_its_own_cores(rig):
            drained = await fleet.allocate(POOL_CALLS)
        best = drained.per_second()
        await fleet.restore(drained)
        for waits in (False, True):
            section = "Ten times a member's best, from a warm pool" + ", with waiting" * waits
            with _member_on_its_own_cores(rig):
                await _flood(fleet, section, best, waits, range(1, round(POOL_CALLS / best)))
            await fleet.restore()
    await fleet.remove()


async def _from_a_refill(rig: Rig) -> None:
    """The pool is small, so the member serves as fast as it can start servers."""
    for _ in rig.runs():
        fleet = await Fleet(rig, "refill", simulated()).fill(REFILL_BUFFER, most=MOST_SERVERS)
        patient = fleet.request | {"waitForCapacity": True, "timeout": "25s"}
        with _member_on_its_own_cores(rig):
            drained = (await rig.allocate(patient, REFILL_CALLS)).flawless()
            times = sorted(call.sent + call.took for call in drained.calls)
            times = times[REFILL_CALLS_LEFT_OUT:]
            best = (len(times) - 1) / (times[-1] - times[0])
            await rig.rest()
            section = "Ten times a member's best, waiting for new servers"
            await _flood(fleet, section, best, True, REFILL_SECONDS)
        await fleet.remove()


async def _burst(rig: Rig) -> None:
    """The pool runs dry, on shared cores, and the callers heed no hint."""
    fleet = await Fleet(rig, "burst", simulated()).fill(BURST_SERVERS)
    for _ in rig.runs():
        _, figures = await _measured(fleet, {}, [(BURST_RATE, BURST_SECONDS)], impatient=True)
        section = f"{BURST_RATE:,} impatient callers a second, for {BURST_SERVERS:,} servers"
        rig.results.add(section, figures)
        await fleet.restore()
    await fleet.remove()


async def _flood(fleet: Fleet, section: str, best: float, waits: bool, judged: range) -> None:
    """Goodput is that of the `judged` seconds, with which the overload ends."""
    seconds = judged.stop
    phases = [(round(TIMES * best), seconds), (CALM_RATE, RECOVERY_SECONDS + JUDGED_SECONDS)]
    callers, figures = await _measured(fleet, {"waitForCapacity": waits}, phases, impatient=False)
    served = Counter(int(it.sent + it.took) for it in callers if it.server)
    goodput = sum(served[second] for second in judged) / len(judged)
    late = [it for it in callers if it.sent >= seconds + RECOVERY_SECONDS]
    after = f"from {RECOVERY_SECONDS} s after"
    rates = {
        "best, a second": best,
        "goodput, a second": goodput,
        "goodput / best": goodput / best,
        f"{after}, % served at the first try": _percent([it.calls == 1 for it in late]),
        f"{after}, p50 ms": Load(list(late)).milliseconds(0.5),
    }
    fleet.rig.results.add(section, rates | figures)


async def _measured(
    fleet: Fleet, fields: Json, phases: list[tuple[int, int]], impatient: bool
) -> tuple[list[Caller], dict[str, float]]:
    rig = fleet.rig
    # Otherwise no short silence would count, and there could be no false alarm.
    await asyncio.sleep(STEADY_SECONDS)
    hubs = [rig.sandbox.pid(hub) for hub in HUBS]
    for pid in hubs:
        # This resets the peak of its memory.
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    taken, logged, leader = await _taken(fleet), _logged(rig), await rig.leader()
    request = {"namespace": NAMESPACE, "requestId": uuid.uuid4().hex, "timeout": TIMEOUT}
    job = {
        "target": rig.hubs() | {"connections": CONNECTIONS},
        "request": request | fleet.request | fields,
        "phases": phases,
        "tries": TRIES,
        "impatient": impatient,
    }
    callers, costs = await rig.costing(_send(job))
    served = [it.server for it in callers if it.server]
    if len(set(served)) != len(served):
        raise Stuck("a server was given out twice")
    if await rig.leader() != leader or _times_logged(rig, logged, "the member is down"):
        raise Stuck("the agent was taken for dead, or lost its lease")
    await until("the revocations", lambda: _are_settled(rig))
    taken = await _taken(fleet) - taken
    errors = Counter(it.error for it in callers if it.error)
    calls = sum(it.calls for it in callers)
    figures = {
        "callers": len(callers),
        "calls": calls,
        "the generator's worst lag, ms": 1000 * max(it.lag for it in callers),
        "callers served": len(served),
        "times that a member seemed silent": _times_logged(rig, logged, "has fallen silent"),
        "% of servers that reached no caller": 100 * (taken - len(served)) / max(taken, 1),
        "a hub's peak, MiB": max(usage.memory(pid)["peak"] for pid in hubs),
        "the longest log, KiB": max(_logged(rig)[name] - logged[name] for name in logged) / 1024,
        "the hubs' CPU ms for each call": costs["hubs"] / calls,
        "the store's CPU ms for each call": costs["store"] / calls,
    }
    return callers, figures | {f"gave up on: {error[:36]}": n for error, n in errors.items()}


async def _send(job: Json) -> list[Caller]:
    process = await load.start({"callers": job})
    output, _ = await process.communicate()
    if process.returncode:
        raise Stuck("the load generator failed")
    return [Caller(**caller) for caller in json.loads(output)]


async def _taken(fleet: Fleet) -> int:
    """The servers that have a match, and those that had one and were shut down."""
    metrics = await fleet.rig.metrics(await fleet.rig.leader())
    counts = usage.series(metrics, "roadstead_agent_servers_ended_total")
    ended = sum(int(count) for labels, count in counts if labels["fleet"] == fleet.name)
    return ended + (await fleet.states())["Allocated"]


async def _are_settled(rig: Rig) -> bool | None:
    pages = [(await rig.metrics(hub)).splitlines() for hub in HUBS]
    return all("roadstead_hub_revocations_pending 0" in page for page in pages) or None


def _log(rig: Rig, process: str) -> Path:
    return rig.directory / "logs" / f"{process}.log"


def _logged(rig: Rig) -> dict[str, int]:
    return {name: _log(rig, name).stat().st_size for name in (*HUBS, *AGENTS)}


def _times_logged(rig: Rig, since: dict[str, int], message: str) -> int:
    logs = (_log(rig, hub).read_bytes()[since[hub] :] for hub in HUBS)
    return sum(log.count(message.encode()) for log in logs)


def _percent(facts: list[bool]) -> float:
    return 100 * sum(facts) / len(facts)


@contextmanager
def _member_on_its_own_cores(rig: Rig) -> Iterator[None]:
    """A real member shares no core with the hubs and the callers. Here, sending ten times its load
    would take the very time that it serves with."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Stuck("this measure needs two cores")
    own, others = cores[: len(cores) // 2], cores[len(cores) // 2 :]
    pids = {file.name: int(file.read_text()) for file in (rig.directory / "pids").iterdir()}
    pids["the callers"] = os.getpid()
    try:
        for name, pid in pids.items():
            _pin(pid, own if name.startswith(f"{MEMBER}-") else others)
        yield
    finally:
        for pid in pids.values():
            _pin(pid, cores)


def _pin(pid: int, cores: list[int]) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
