"""Fleets to allocate from, and the bare writes that stand for an allocation."""

import asyncio
import json
import time
import uuid
from collections import Counter
from datetime import UTC, datetime

from chaos.sandbox import PATIENCE, Stuck
from chaos.wire import Json

from . import load, usage
from .load import Load, Rate
from .rig import MEMBER, NAMESPACE, Rig

RESOURCES = f"/apis/roadstead.dev/v1/namespaces/{NAMESPACE}"
# An agent undoes an attempt from an earlier term than its own.
LATE_EPOCH = 1_000_000_000_000
ENDED = {"status": {"state": "Shutdown"}}


def resource(kind: str, name: str, spec: Json) -> Json:
    metadata = {"name": name}
    return {"apiVersion": "roadstead.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}


def template(node: str, edition: int = 0) -> Json:
    game = {"name": "game", "image": f"game:{edition}", "command": ["roadstead", "demo-game"]}
    return {
        "ports": [{"name": "game", "containerPort": 7654, "protocol": "UDP"}],
        "template": {"spec": {"nodeSelector": {"roadstead.dev/node": node}, "containers": [game]}},
    }


def simulated(edition: int = 0) -> Json:
    """With the defaults, Kubernetes's scheduler and its disruption controller would each go
    through all pods for every new one, on the cores that are being measured."""
    thrifty = {"scheduling": "Distributed", "eviction": {"safe": "Always"}}
    return template("simulated", edition) | thrifty | {"sdk": "None"}


class Fleet:
    def __init__(self, rig: Rig, name: str, spec: Json, member: str = MEMBER) -> None:
        self.rig, self.name, self.spec, self.member = rig, name, spec, member
        self.request: Json = {"fleet": name, "scheduling": "Packed"}
        self.size = 0
        self._cluster = rig.sandbox.clusters[member]
        self._path = f"{RESOURCES}/fleets/{name}"

    async def apply(self, size: int, most: int | None = None) -> None:
        """Without `most`, a server that is allocated is not replaced."""
        self.size = size
        spec = {"buffer": size, "maxReplicas": most or size, "template": {"spec": self.spec}}
        await self._cluster.call("POST", f"{RESOURCES}/fleets", resource("Fleet", self.name, spec))
        await self._cluster.call("PATCH", self._path, {"spec": spec})

    async def fill(self, size: int, most: int | None = None) -> "Fleet":
        await self.apply(size, most)
        await self.restore()
        return self

    async def remove(self) -> None:
        await self._cluster.call("DELETE", self._path)
        names = {server["metadata"]["name"] for server in await self.servers()}
        await self._patch(names, ENDED)
        await self.reaches({})

    async def states(self) -> Counter[str]:
        metrics = await self.rig.metrics(await self.rig.leader(self.member))
        counts = usage.series(metrics, "roadstead_agent_servers")
        return +Counter({it["state"]: int(n) for it, n in counts if it["fleet"] == self.name})

    async def reaches(self, states: dict[str, int]) -> None:
        """Waits for as long as the fleet keeps changing."""
        last, since = None, time.monotonic()
        while (now := await self.states()) != Counter(states):
            if now != last:
                last, since = now, time.monotonic()
            if time.monotonic() - since > PATIENCE:
                raise Stuck(f"the fleet {self.name} stays at {dict(now)}")
            await asyncio.sleep(0.2)

    async def servers(self, limit: int = 0) -> list[Json]:
        query = f"labelSelector=roadstead.dev/fleet={self.name}&limit={limit}"
        return list((await self._cluster.call("GET", f"{RESOURCES}/gameservers?{query}"))["items"])

    async def status(self) -> Json:
        return (await self._cluster.call("GET", self._path)).get("status", {})

    async def restore(self, used: Load | None = None) -> None:
        """Makes servers Ready again by a direct write, which is much quicker than new pods."""
        names = {call.server for call in used.calls if call.server} if used else set()
        if not names and (await self.states())["Allocated"]:
            servers = await self.servers()
            names = {it["metadata"]["name"] for it in servers if it["status"].get("claims")}
        counters = {name: {"count": 0} for name in self.spec.get("counters", {})}
        status = {"state": "Ready", "claims": None, "shared": None, "counters": counters or None}
        await self._patch(names, {"metadata": {"annotations": None}, "status": status})
        await self.reaches({"Ready": self.size})
        await self.rig.rest()

    async def end_matches(self, used: Load) -> None:
        await self._patch({call.server for call in used.calls}, ENDED)

    async def _patch(self, names: set[str], patch: Json) -> None:
        """A server that has gone meanwhile is no failure. The wait that follows finds any other."""
        if names:
            target = load.api_server(self.rig.directory / f"{self.member}.kubeconfig")
            writes = [(f"{RESOURCES}/gameservers/{name}", json.dumps(patch)) for name in names]
            await load.send(target, {"mergePatch": writes}, clients=16)

    async def allocate(self, count: int, rate: Rate = None) -> Load:
        return (await self.rig.allocate(self.request, count, rate)).flawless()

    async def floor_writes(self, count: int) -> list[tuple[str, str]]:
        """What the agent would write to allocate that many servers, as paths and bodies."""
        servers = (await self.servers(limit=count))[:count]
        if len(servers) < count:
            raise Stuck(f"the fleet {self.name} has fewer than {count} servers")
        await self.rig.rest()
        return [
            (f"{RESOURCES}/gameservers/{it['metadata']['name']}", json.dumps(_allocated(it)))
            for it in servers
        ]

    async def floor(self, writes: list[tuple[str, str]], rate: Rate = None) -> Load:
        """Sends them under the agent's own account."""
        target = load.api_server(self.rig.directory / "state" / self.member / "account.kubeconfig")
        sent = (await load.send(target, {"put": writes}, rate)).flawless()
        for call, (path, _) in zip(sent.calls, writes):
            call.server = path.rpartition("/")[2]
        return sent


def _allocated(server: Json) -> Json:
    now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    claim = {
        "requestId": uuid.uuid4().hex,
        "fingerprint": uuid.uuid4().hex,
        "since": now,
        "attempts": [{"id": uuid.uuid4().hex[:24], "epoch": LATE_EPOCH}],
    }
    server["metadata"] |= {"managedFields": [{}], "annotations": {"agones.dev/last-allocated": now}}
    server["status"] |= {"state": "Allocated", "claims": [claim]}
    return server


async def arena(rig: Rig, size: int) -> Fleet:
    """The large fleet, which the measures share. Its growth is a measure too."""
    fleet = Fleet(rig, "arena", simulated())
    added = size - (await fleet.states()).total()
    began = time.monotonic()
    _, costs = await rig.costing(fleet.fill(size))
    if added > 0:
        figures = {f"{role}, CPU ms for each server": cost / added for role, cost in costs.items()}
        figures["servers a second"] = added / (time.monotonic() - began)
        rig.results.add(f"Growing from {size - added:,} to {size:,} servers", figures)
    return fleet
