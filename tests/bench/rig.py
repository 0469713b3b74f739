"""The sandbox under measurement, and what every measure does to it."""

import asyncio
import json
import resource
import uuid
from argparse import Namespace
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar
from urllib.request import ProxyHandler, build_opener

from chaos.sandbox import HUBS, Sandbox, Stuck, until
from chaos.wire import Json

from . import load, usage
from .load import Load, Rate
from .results import Results

MEMBER = "eu"
AGENTS = (f"{MEMBER}-agent-0", f"{MEMBER}-agent-1")
NAMESPACE = "default"
SYSTEM = "/api/v1/namespaces/roadstead-system"
ESTIMATOR_LABEL = "roadstead.dev/estimator"
# The sandbox is at rest once it uses less than this share of a core.
AT_REST = 0.3

T = TypeVar("T")


def pid_of(container_status: Json) -> int:
    return int(container_status["containerID"].removeprefix("process://"))


def each(costs: dict[str, float], count: int) -> dict[str, float]:
    return {role: cost / count for role, cost in costs.items()} | {"all": sum(costs.values()) / count}


class Rig:
    def __init__(self, binary: str, directory: Path, options: Namespace, results: Results) -> None:
        self.binary, self.directory = binary, directory
        self.options, self.results = options, results
        self.sandbox = Sandbox(binary, directory)
        self.member = self.sandbox.clusters[MEMBER]
        self.hub_cluster = self.sandbox.clusters["hub"]
        self._manifest = json.loads((directory / "sandbox.json").read_text())

    def runs(self) -> range:
        return range(self.options.runs)

    def hubs(self, names: tuple[str, ...] = HUBS) -> Json:
        return load.allocator([self.sandbox.urls[name] for name in names], self._manifest)

    async def allocate(
        self,
        request: Json,
        count: int,
        rate: Rate = None,
        target: Json = None,
        releases: bool = False,
    ) -> Load:
        """Paced calls share one connection to each hub replica, as a matchmaker's would."""
        request = {"namespace": NAMESPACE, "requestId": uuid.uuid4().hex, **request}
        target = target or self.hubs() | ({"connections": len(HUBS)} if rate else {})
        work = {"request": request, "count": count, "releases": releases}
        return await load.send(target, {"allocate": work}, rate)

    async def metrics(self, process: str) -> str:
        def fetch() -> str:
            url = f"{self._manifest['ops'][process]}/metrics"
            with build_opener(ProxyHandler({})).open(url, timeout=10) as reply:
                return str(reply.read().decode())

        return await asyncio.to_thread(fetch)

    async def leader(self, member: str = MEMBER) -> str:
        """Only the leading agent counts servers, and only once it has listed them."""

        async def look() -> str | None:
            for agent in (f"{member}-agent-0", f"{member}-agent-1"):
                try:
                    if "roadstead_agent_servers{" in await self.metrics(agent):
                        return agent
                except OSError:
                    continue
            return None

        return await until(f"a leader in {member}", look)

    async def members_are_usable(self, members: list[str]) -> None:
        wanted = {
            f'roadstead_hub_{gauge}{{member="{member}"}} 1'
            for gauge in ("member_up", "estimate_fresh")
            for member in members
        }

        async def look() -> bool | None:
            pages = [await self.metrics(hub) for hub in HUBS]
            return all(wanted <= set(page.splitlines()) for page in pages) or None

        await until("the hubs to reach every member", look)

    def store_pids(self) -> list[int]:
        members = map(self.sandbox.pid, self._manifest["store"])
        return [pid for member in members for pid in usage.process_group(member)]

    async def roles(self) -> dict[str, list[int]]:
        """The processes that an allocation passes through, by what they are."""
        leader, pid = await self.leader(), self.sandbox.pid
        path = f"{SYSTEM}/pods?labelSelector={ESTIMATOR_LABEL}={MEMBER}"
        pods = (await self.hub_cluster.call("GET", path))["items"]
        if not pods:
            raise Stuck(f"{MEMBER} has no estimator")
        return {
            "hubs": [pid(hub) for hub in HUBS],
            "store": self.store_pids(),
            "leading agent": [pid(leader)],
            "other agent": [pid(agent) for agent in AGENTS if agent != leader],
            "estimator": [pid_of(pods[0]["status"]["containerStatuses"][0])],
            "API server": [pid(f"{MEMBER}-apiserver")],
            "etcd": [pid(f"{MEMBER}-etcd")],
            "scheduler and controllers": [
                pid(f"{MEMBER}-{name}") for name in ("scheduler", "controller-manager")
            ],
            "the sandbox's node and links": [pid(f"{MEMBER}-node"), usage.parent(pid(leader))],
        }

    async def costing(
        self, work: Awaitable[T], more: dict[str, list[int]] | None = None
    ) -> tuple[T, dict[str, float]]:
        """Also gives the CPU milliseconds that each role spent meanwhile."""
        roles = await self.roles() | (more or {})

        def spent() -> dict[str, float]:
            ended = resource.getrusage(resource.RUSAGE_CHILDREN)
            running = {name: sum(map(usage.cpu_seconds, pids)) for name, pids in roles.items()}
            return running | {"load generator": ended.ru_utime + ended.ru_stime}

        before, outcome = spent(), await work
        return outcome, {name: 1000 * (now - before[name]) for name, now in spent().items()}

    async def memory(self) -> dict[str, float]:
        roles = await self.roles()
        return {
            f"{role}, {kind} MiB": max(usage.memory(pid)[kind] for pid in roles[role])
            for role in ("leading agent", "other agent", "estimator", "hubs", "store")
            for kind in ("resident", "private", "peak")
        }

    async def rest(self) -> None:
        """Waits for the last step's aftermath, such as a garbage collection, for up to 5 s."""
        pause = 0.2
        pids = {int(file.read_text()) for file in (self.directory / "pids").iterdir()}
        pids.update(self.store_pids())
        for _ in range(25):
            before = sum(map(usage.cpu_seconds, pids))
            await asyncio.sleep(pause)
            if sum(map(usage.cpu_seconds, pids)) - before < AT_REST * pause:
                return
