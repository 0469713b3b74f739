"""Plans faults from a seed, and injects them. Each one puts right what it broke."""

import asyncio
import itertools
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from signal import SIGCONT, SIGKILL, SIGSTOP

from . import fleets
from .history import Fault, History, from_timestamp, now
from .sandbox import HUBS, MEMBERS, RESOURCES, Crash, Sandbox, until

CLUSTERS = ("hub", *MEMBERS)
MOST_AT_ONCE = 3
LEASE = "/apis/coordination.k8s.io/v1/namespaces/roadstead-system/leases/roadstead-agent"
SYSTEM_PODS = "/api/v1/namespaces/roadstead-system/pods"


@dataclass(frozen=True)
class Kind:
    weight: int
    targets: tuple[str, ...]
    # Two faults in one part of one target take turns. All others may overlap.
    part: str
    seconds: tuple[float, float] = (1, 3)


KINDS = {
    "cut": Kind(2, MEMBERS, "link"),
    "cut-replies": Kind(3, MEMBERS, "link"),
    "delay": Kind(2, MEMBERS, "link", (2, 5)),
    "kill-hub": Kind(1, HUBS, "process"),
    "stop-hub": Kind(1, HUBS, "process", (0, 1)),
    "pause-hub": Kind(2, HUBS, "process", (1, 5)),
    "kill-leader": Kind(1, MEMBERS, "agents"),
    "stop-leader": Kind(1, MEMBERS, "agents", (0, 1)),
    # Most of these outlast the lease.
    "pause-leader": Kind(1, MEMBERS, "agents", (4, 9)),
    "kill-follower": Kind(1, MEMBERS, "agents", (0, 1)),
    "kill-estimator": Kind(1, MEMBERS, "estimator"),
    "pause-estimator": Kind(1, MEMBERS, "estimator", (2, 5)),
    "kill-apiserver": Kind(1, CLUSTERS, "control-plane", (0, 1)),
    "pause-apiserver": Kind(1, CLUSTERS, "control-plane"),
    "pause-etcd": Kind(1, MEMBERS, "control-plane"),
    "roll-fleets": Kind(1, MEMBERS, "fleets"),
}


@dataclass(frozen=True)
class Step:
    kind: str
    target: str
    seconds: float
    # For a delay.
    milliseconds: int
    # Where in its share of the run it begins, from 0 to 1.
    offset: float


def plan(seed: int) -> Iterator[Step]:
    """Each kind once, and then shuffled decks in which each has its weight."""
    chance = random.Random(f"{seed}/faults")
    weighted = [name for name, kind in KINDS.items() for _ in range(kind.weight)]
    for deck in itertools.chain([list(KINDS)], itertools.repeat(weighted)):
        for name in chance.sample(deck, len(deck)):
            kind = KINDS[name]
            target, seconds = chance.choice(kind.targets), chance.uniform(*kind.seconds)
            yield Step(name, target, seconds, chance.randint(100, 1500), chance.random())


def could_not_start(crash: Crash, faults: list[Fault]) -> bool:
    """A replica that starts while its API server is down gives up, and is started again."""
    active = {(it.kind, it.target) for it in faults if it.start <= crash.time <= it.end}
    cluster, _, role = crash.process.partition("-")
    if role.startswith("agent-"):
        restarts = {(it, cluster) for it in ("kill-leader", "stop-leader", "kill-follower")}
    else:
        restarts = {(it, crash.process) for it in ("kill-hub", "stop-hub")}
    gave_up = crash.status == "exit status: 1"
    return gave_up and ("kill-apiserver", cluster) in active and bool(restarts & active)


class Injector:
    def __init__(self, sandbox: Sandbox, history: History) -> None:
        self._sandbox, self._history = sandbox, history
        self._turns: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._editions = dict.fromkeys(MEMBERS, 0)
        self.begun = 0

    async def run(self, seed: int, count: int, reach: Callable[[float], Awaitable[bool]]) -> None:
        """Returns when the last fault is over. `reach` waits until that fraction of the run's
        allocations is made, so a slow machine gets fewer faults a second and can recover."""
        room = asyncio.Semaphore(MOST_AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            for number, step in zip(range(count), plan(seed)):
                await room.acquire()
                if not await reach((number + step.offset) / count):
                    return
                self.begun += 1
                tasks.create_task(self._inject(step)).add_done_callback(lambda _: room.release())

    async def _inject(self, step: Step) -> None:
        async with self._turns[step.target, KINDS[step.kind].part]:
            act = await self._aim(step)
            start = now()
            try:
                await act
            finally:
                self._history.add(Fault(step.kind, step.target, start, now()))

    async def _aim(self, step: Step) -> Awaitable[None]:
        """Finding the victim can take long, and is no part of the fault."""
        target = step.target
        match step.kind.split("-"):
            case ["cut"]:
                return self._spoil_link(step, "cut", target)
            case ["cut", "replies"]:
                return self._spoil_link(step, "cut", target, "--replies")
            case ["delay"]:
                return self._spoil_link(step, "delay", target, str(step.milliseconds))
            case ["roll", "fleets"]:
                return self._roll(target)
            case [verb, "estimator"]:
                pod, pid = await self._estimator(target)
                return self._pause(step, pid) if verb == "pause" else self._evict(target, pod, pid)
            case [verb, "leader" | "follower" as role]:
                process = (await self._agents(target))[role == "follower"]
            case [verb, "hub"]:
                process = target
            case [verb, part]:
                process = f"{target}-{part}"
        pid = self._sandbox.pid(process)
        return self._pause(step, pid) if verb == "pause" else self._restart(step, process, pid)

    async def _spoil_link(self, step: Step, *order: str) -> None:
        await self._sandbox.order(*order)
        await asyncio.sleep(step.seconds)
        await self._sandbox.order("heal", step.target)

    async def _pause(self, step: Step, pid: int) -> None:
        self._sandbox.signal(pid, SIGSTOP)
        try:
            await asyncio.sleep(step.seconds)
        finally:
            self._sandbox.signal(pid, SIGCONT)

    async def _restart(self, step: Step, process: str, pid: int) -> None:
        if step.kind.startswith("kill"):
            # The command would take a while to start, and blur the time of death.
            self._sandbox.signal(pid, SIGKILL)
            await self._sandbox.order("stop", process, "--kill")
        else:
            await self._sandbox.order("stop", process)
        await asyncio.sleep(step.seconds)
        await self._sandbox.order("start", process)

    async def _evict(self, member: str, pod: str, pid: int) -> None:
        """A new pod spares the run the node's growing pauses between restarts."""
        self._sandbox.signal(pid, SIGKILL)
        await self._sandbox.clusters["hub"].call("DELETE", f"{SYSTEM_PODS}/{pod}")
        await self._estimator(member)

    async def _roll(self, member: str) -> None:
        self._editions[member] += 1
        for fleet in fleets.BUFFERS:
            patch = {"spec": fleets.spec(fleet, self._editions[member])}
            await self._sandbox.clusters[member].call("PATCH", f"{RESOURCES}/fleets/{fleet}", patch)

    async def _agents(self, member: str) -> list[str]:
        """The leader, and then the follower."""

        async def look() -> list[str] | None:
            lease = (await self._sandbox.clusters[member].call("GET", LEASE))["spec"]
            holder = f"https://{lease.get('holderIdentity')}"
            names = [f"{member}-agent-{index}" for index in (0, 1)]
            names.sort(key=lambda name: self._sandbox.urls[name] != holder)
            is_live = now() - from_timestamp(lease["renewTime"]) < 2
            return names if is_live and self._sandbox.urls[names[0]] == holder else None

        return await until(f"a leader in {member}", look)

    async def _estimator(self, member: str) -> tuple[str, int]:
        """The name and pid of its ready pod."""

        async def look() -> tuple[str, int] | None:
            path = f"{SYSTEM_PODS}?labelSelector=roadstead.dev/estimator%3D{member}"
            for pod in (await self._sandbox.clusters["hub"].call("GET", path))["items"]:
                for status in pod["status"].get("containerStatuses", []):
                    if status["ready"] and "deletionTimestamp" not in pod["metadata"]:
                        pid = int(status["containerID"].removeprefix("process://"))
                        if self._sandbox.owns(pid):
                            return pod["metadata"]["name"], pid
            return None

        return await until(f"the estimator of {member}", look)
