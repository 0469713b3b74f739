"""Measures that need real games beside real sidecars."""

import asyncio
import json
import socket
from datetime import datetime
from statistics import median

from chaos.sandbox import until
from chaos.wire import Json

from . import usage
from .fleets import Fleet, template
from .results import percentile
from .rig import MEMBER, NAMESPACE, Rig, pid_of

GAMES = 20
ROUNDS = 5
RATE = 25
# Longer than the period of anything that the hub or the agent checks by the minute.
IDLE_SECONDS = 65


async def games(rig: Rig) -> None:
    """How soon a game hears of its match, and what an idle system costs."""
    fleet = await Fleet(rig, "games", template("process")).fill(GAMES)
    for _ in rig.runs():
        await _news(fleet)
    await _idle(fleet)
    await fleet.remove()


async def writes(rig: Rig) -> None:
    """The API writes in the life of a server whose game ends its own match."""
    fleet = await Fleet(rig, "writes", template("process")).fill(GAMES)
    for _ in rig.runs():
        await _life(fleet)
    await fleet.remove()


async def _news(fleet: Fleet) -> None:
    delays = []
    for _ in range(ROUNDS):
        sent = await fleet.allocate(GAMES, RATE)
        for server in await fleet.servers():
            delays.append(await until("a game to hear of its match", lambda: _delay(fleet, server)))
        await fleet.restore(sent)
    figures = {"p50 ms": percentile(delays, 0.5), "p99 ms": percentile(delays, 0.99)}
    fleet.rig.results.add("From the start of the write to the game's seeing Allocated", figures)


async def _delay(fleet: Fleet, server: Json) -> float | None:
    """The agent stamps a claim just before it writes it, and the game logs each state it sees."""
    stamped = datetime.fromisoformat(server["status"]["claims"][0]["since"])
    name = f"{NAMESPACE}_{server['metadata']['name']}_game.log"
    for line in (fleet.rig.directory / "logs" / f"{MEMBER}-pods" / name).read_text().splitlines():
        entry = json.loads(line)
        seen = datetime.fromisoformat(entry["timestamp"])
        if entry.get("state") == "Allocated" and seen > stamped:
            return 1000 * (seen - stamped).total_seconds()
    return None


async def _idle(fleet: Fleet) -> None:
    rig = fleet.rig
    path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=roadstead.dev/fleet={fleet.name}"
    pods = (await rig.member.call("GET", path))["items"]
    sidecars = [pid_of(pod["status"]["initContainerStatuses"][-1]) for pod in pods]
    clusters = {"member": rig.member, "hub": rig.hub_cluster}
    # The fleet's status follows its last change.
    await asyncio.sleep(2)
    before = {name: await usage.writes(cluster) for name, cluster in clusters.items()}
    began = sum(map(usage.cpu_seconds, sidecars))
    _, costs = await rig.costing(asyncio.sleep(IDLE_SECONDS))
    costs["a sidecar"] = 1000 * (sum(map(usage.cpu_seconds, sidecars)) - began) / len(sidecars)
    figures = {f"{role}, CPU ms a second": cost / IDLE_SECONDS for role, cost in costs.items()}
    for name, cluster in clusters.items():
        written = await usage.writes(cluster) - before[name]
        figures[f"{name}'s writes"] = written.total()
        figures |= {f"{name}'s writes: {kind}": count for kind, count in written.items()}
    for kind in ("private", "resident"):
        figures[f"a sidecar, {kind} MiB"] = median(usage.memory(pid)[kind] for pid in sidecars)
    rig.results.add(f"{IDLE_SECONDS} s of rest", figures)


async def _life(fleet: Fleet) -> None:
    """Each server is allocated, ends its match and is replaced, which adds up to one life."""
    rig = fleet.rig
    before = await usage.writes(rig.member)
    await fleet.allocate(GAMES, RATE)
    with socket.socket(type=socket.SOCK_DGRAM) as player:
        for server in await fleet.servers():
            status = server["status"]
            player.sendto(b"EXIT", (status["address"], status["ports"][0]["port"]))
    await fleet.reaches({"Ready": GAMES})
    await asyncio.sleep(2)
    written = await usage.writes(rig.member) - before
    figures = {kind: count / GAMES for kind, count in written.items() if "leases" not in kind}
    figures = dict(sorted(figures.items())) | {"all": sum(figures.values())}
    rig.results.add("API writes in one server's life", figures)
