"""How fast a member replaces its servers, and how fast games can use theirs again."""

import asyncio
import json
import os
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing

from chaos.sandbox import PATIENCE, Stuck

from . import load, usage
from .fleets import Fleet, arena, simulated, template
from .rig import MEMBER, NAMESPACE, Rig, each, pid_of

PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
BUFFER = 128
# Well over the clients, so that few requests wait in line, and within what the node holds.
GAMES = 200
PATIENT = {"waitForCapacity": True, "timeout": "25s"}


async def lives(rig: Rig) -> None:
    """Servers are made, allocated, released and deleted, beside bare pods that come and go."""
    count = rig.options.lives
    fleet = await Fleet(rig, "lives", simulated()).fill(BUFFER, most=BUFFER + count)
    for _ in rig.runs():
        await rig.rest()
        floor, floor_costs = await rig.costing(_bare_pods(rig, count))
        await rig.rest()
        rate, costs = await rig.costing(_whole_lives(fleet, count))
        figures = {"floor, a second": floor, "lives a second": rate, "lives / floor": rate / floor}
        rig.results.add(f"{count:,} whole lives", figures)
        rig.results.add("CPU ms for each bare pod", each(floor_costs, count))
        rig.results.add("CPU ms for each life", each(costs, count))
    await fleet.remove()


async def _whole_lives(fleet: Fleet, count: int) -> float:
    """Ends when the fleet is as it began, so every server has been deleted and replaced."""
    began = time.monotonic()
    (await fleet.rig.allocate(fleet.request | PATIENT, count, releases=True)).flawless()
    await fleet.reaches({"Ready": BUFFER})
    return count / (time.monotonic() - began)


async def _bare_pods(rig: Rig, count: int) -> float:
    """Makes pods of the fleet's template, and deletes them once they all run."""
    run = uuid.uuid4().hex[:8]
    names = [f"bare-{run}-{number}" for number in range(count)]
    spec = simulated()["template"]["spec"] | {"automountServiceAccountToken": False}
    pods = [{"metadata": {"name": name, "labels": {"bare": run}}, "spec": spec} for name in names]
    steps = (
        ({"post": [(PODS, json.dumps(pod)) for pod in pods]}, "ADDED"),
        ({"delete": [(f"{PODS}/{name}", "") for name in names]}, "DELETED"),
    )
    target = load.api_server(rig.directory / f"{MEMBER}.kubeconfig")
    running = f"{PODS}?labelSelector=bare={run}&fieldSelector=status.phase=Running"
    version = (await rig.member.call("GET", running))["metadata"]["resourceVersion"]
    async with aclosing(_changes(rig, running, version)) as changes:

        async def see_all(kind: str) -> None:
            seen = 0
            while seen < count:
                seen += await asyncio.wait_for(anext(changes), PATIENCE) == kind

        began = time.monotonic()
        for work, kind in steps:
            sent, _ = await asyncio.gather(load.send(target, work), see_all(kind))
            sent.flawless()
        return count / (time.monotonic() - began)


async def _changes(rig: Rig, listing: str, version: str) -> AsyncGenerator[str, None]:
    """The type of each event. A busy API server ends watches, so this one resumes."""
    endpoint = rig.member.endpoint
    while True:
        with endpoint.using(await endpoint.connect()) as connection:
            if await connection.ask("GET", f"{listing}&watch=1&resourceVersion={version}") != 200:
                raise Stuck("cannot watch the bare pods")
            async for event in connection.lines():
                if event["type"] == "ERROR":
                    raise Stuck(event["object"]["message"])
                version = event["object"]["metadata"]["resourceVersion"]
                yield event["type"]


async def reuse(rig: Rig) -> None:
    """Games beside real sidecars call Ready again as soon as their match begins."""
    count: int = rig.options.servers
    bare = await arena(rig, count)
    spec = template("process")
    spec["template"]["spec"]["containers"][0]["command"] = [
        os.path.abspath(os.environ["ROADSTEAD_LOAD"]),
        "game",
    ]
    fleet = await Fleet(rig, "reuse", spec).fill(GAMES)
    path = f"{PODS}?labelSelector=roadstead.dev/fleet={fleet.name}"
    pods = (await rig.member.call("GET", path))["items"]
    processes = {
        role: [pid_of(pod["status"][field][0]) for pod in pods]
        for role, field in (("sidecars", "initContainerStatuses"), ("games", "containerStatuses"))
    }

    async def play() -> float:
        began = time.monotonic()
        (await rig.allocate(fleet.request | PATIENT, count)).flawless(shared=True)
        await fleet.reaches({"Ready": GAMES})
        return count / (time.monotonic() - began)

    for _ in rig.runs():
        floor = await bare.floor(await bare.floor_writes(count))
        await bare.restore(floor)
        before = await usage.writes(rig.member)
        await rig.rest()
        rate, costs = await rig.costing(play(), processes)
        written = usage.writes_to(await usage.writes(rig.member) - before, "gameservers")
        figures = {
            "floor, a second": floor.per_second(),
            "matches a second": rate,
            "matches / floor": rate / floor.per_second(),
            "server writes for each match": written / count,
        }
        rig.results.add(f"{count:,} matches on {GAMES} servers", figures)
        rig.results.add("CPU ms for each of those matches", each(costs, count))
    await fleet.remove()
