"""What grows with the number of servers, or with time."""

import asyncio
import json
import time

from chaos.sandbox import HUBS, Stuck

from . import load, usage
from .fleets import Fleet, arena, simulated
from .rig import AGENTS, MEMBER, NAMESPACE, Rig
from .speed import at_rate

CHURN_RATE = 5
CHURN_BATCH = 50
SAMPLE_MINUTES = 5
# Nodes and pods.
ESTIMATOR_SIZES = ((500, 10_000), (5000, 100_000))


async def scale(rig: Rig) -> None:
    """Memory, an allocation's cost and an agent's start, as the fleet grows."""
    for size in rig.options.sizes:
        fleet, count = await arena(rig, size), min(size, rig.options.servers)
        rig.results.add(f"Memory after growing to {size:,} servers", await rig.memory())
        for _ in rig.runs():
            sent, costs = await rig.costing(fleet.allocate(count))
            await fleet.restore(sent)
            figures = {f"{role}, CPU ms for each": cost / count for role, cost in costs.items()}
            figures["a second"] = sent.per_second()
            rig.results.add(f"{count:,} allocations among {size:,} servers", figures)
        if size == rig.options.sizes[-1]:
            await at_rate(fleet, 5)
        for _ in rig.runs():
            await _hand_over(rig, size)
        rig.results.add(f"Memory after new starts with {size:,} servers", await rig.memory())
        rig.results.print_new()


async def _hand_over(rig: Rig, size: int) -> None:
    """Stops the leader, and starts it again once the other replica leads."""
    former = await rig.leader()
    (successor,) = (rig.sandbox.pid(it) for it in AGENTS if it != former)
    began, spent = time.monotonic(), usage.cpu_seconds(successor)
    await rig.sandbox.order("stop", former)
    await rig.leader()
    figures = {"seconds until the other replica leads": time.monotonic() - began}
    await rig.rest()
    figures["the new leader's CPU seconds"] = usage.cpu_seconds(successor) - spent
    began = time.monotonic()
    await rig.sandbox.order("start", former)
    figures["seconds until a new replica is ready"] = time.monotonic() - began
    figures["its CPU seconds"] = usage.cpu_seconds(rig.sandbox.pid(former))
    rig.results.add(f"An agent's start with {size:,} servers", figures)
    await rig.members_are_usable([MEMBER])


async def churn(rig: Rig) -> None:
    """Memory while servers are made, allocated and released, five a second."""
    fleet = await Fleet(rig, "churn", simulated()).fill(2 * CHURN_BATCH, most=10 * CHURN_BATCH)
    began, matches, minutes = time.monotonic(), 0, 0.0
    while minutes < rig.options.minutes:
        minutes = min(minutes + SAMPLE_MINUTES, rig.options.minutes)
        while time.monotonic() - began < 60 * minutes:
            prefix = f"churn-{time.time_ns()}"
            request = fleet.request | {"requestId": prefix, "waitForCapacity": True}
            (await rig.allocate(request, CHURN_BATCH, CHURN_RATE)).flawless()
            for number in range(CHURN_BATCH):
                await _release(rig, HUBS[number % len(HUBS)], f"{prefix}-{number}")
            matches += CHURN_BATCH
        private = {name: it for name, it in (await rig.memory()).items() if "private" in name}
        roles = await rig.roles()
        files = {
            f"{role}, open files": max(map(usage.open_files, roles[role]))
            for role in ("leading agent", "hubs")
        }
        rig.results.add(f"After {minutes:g} minutes of churn", {"matches": matches} | private | files)
        rig.results.print_new()
    await fleet.remove()


async def _release(rig: Rig, hub: str, request_id: str) -> None:
    endpoint, path = rig.sandbox.hubs[hub], f"/v1/namespaces/{NAMESPACE}/allocations/{request_id}"
    with endpoint.using(await endpoint.connect()) as connection:
        status, reply = await connection.ask("DELETE", path), await connection.document()
    if status != 200:
        raise Stuck(f"cannot release {request_id}: {reply}")


async def estimator(rig: Rig) -> None:
    """The estimator's own benchmark, which needs no cluster, at two sizes."""
    for nodes, pods in ESTIMATOR_SIZES:
        for _ in rig.runs():
            figures = await _estimator_figures(nodes, pods)
            rig.results.add(f"The estimator, {nodes:,} nodes, {pods:,} pods", figures)


async def _estimator_figures(nodes: int, pods: int) -> dict[str, float]:
    process = await load.start({"estimator": {"nodes": nodes, "pods": pods}})
    output, _ = await process.communicate()
    if process.returncode:
        raise Stuck("the estimator's benchmark failed")
    found = json.loads(output)
    figures = {
        "seconds to load": found["loadSeconds"],
        "resident MiB": found["memoryMiB"],
        "peak MiB": found["peakMemoryMiB"],
        "peak MiB, with servers": found["peakMemoryWithServersMiB"],
    }
    for query in found["queries"]:
        figures[f"{query['name']}, p50 ms"] = query["p50Ms"]
        figures[f"{query['name']}, p99 ms"] = query["p99Ms"]
    for refresh in found["refreshes"]:
        figures[f"refresh of {refresh['changedNodes']} nodes, p50 µs"] = refresh["p50Micros"]
    return figures
