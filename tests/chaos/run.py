"""One run: load and faults until both targets are met, then calm until nothing is left over."""

import asyncio
import itertools
import sys
from dataclasses import dataclass

from . import fleets
from .checker import Limits, check
from .clients import Matchmaker, Throttle
from .faults import Injector, could_not_start
from .history import STALL, Ending, Fault, History, now
from .observer import Observer
from .sandbox import MEMBERS, Sandbox

# With this many callers waiting or retrying, no new one comes.
MOST_UNSERVED = 80
# The rest are seconds. With every fault over, this is ample for any call, revocation or expiry.
CALM = 60
SHORTEST_STALL = 1
PROGRESS_INTERVAL = 10


@dataclass(frozen=True)
class Settings:
    seed: int
    allocations: int
    faults: int
    rate: float
    seconds: float
    mix: dict[str, int]
    limits: Limits


class Run:
    def __init__(self, sandbox: Sandbox, history: History, settings: Settings) -> None:
        self._sandbox, self._history, self._settings = sandbox, history, settings
        self._observers = [Observer(it, sandbox.clusters[it], history) for it in MEMBERS]
        self._injector = Injector(sandbox, history)
        self._calling: dict[asyncio.Task[None], Matchmaker] = {}
        self._served_and_gone = 0
        self._closing = asyncio.Event()
        self._began = now()

    async def run(self) -> None:
        await fleets.install(self._sandbox)
        for observer in self._observers:
            await observer.begin()
        settings, self._began = self._settings, now()
        async with asyncio.TaskGroup() as tasks:
            chores = [*(it.follow() for it in self._observers), self._keep_time()]
            background = [tasks.create_task(chore) for chore in chores]
            load = tasks.create_task(self._send_matchmakers(tasks))
            await self._injector.run(settings.seed, settings.faults, self._reach)
            met_targets = await self._reach(1) and self._injector.begun == settings.faults
            load.cancel()
            shortfalls = await self._finish_calls()
            await self._settle()
            for task in background:
                task.cancel()
        if not met_targets:
            shortfalls.append(f"the targets were not met in {settings.seconds:.0f} s")
        for crash in self._sandbox.crashes():
            if not could_not_start(crash, self._history.faults):
                shortfalls.append(f"a process crashed: {crash}")
        self._history.add(Ending(settings.seed, now() - self._began, shortfalls))

    def _served(self) -> int:
        return self._served_and_gone + sum(it.was_served for it in self._calling.values())

    def _waiting(self) -> int:
        return sum(not it.is_playing for it in self._calling.values())

    async def _reach(self, fraction: float) -> bool:
        """False once the time is up."""
        while now() - self._began < self._settings.seconds:
            if self._served() >= fraction * self._settings.allocations:
                return True
            await asyncio.sleep(0.05)
        return False

    def _see_off(self, task: asyncio.Task[None]) -> None:
        self._served_and_gone += self._calling.pop(task).was_served

    async def _send_matchmakers(self, tasks: asyncio.TaskGroup) -> None:
        settings, due, throttle = self._settings, now(), Throttle()
        for number in itertools.count():
            # Time that was lost is not made up for with a burst.
            due = max(due + 1 / settings.rate, now() - 0.2)
            await asyncio.sleep(due - now())
            while throttle.asking >= throttle.limit or self._waiting() >= MOST_UNSERVED:
                await asyncio.sleep(0.02)
            matchmaker = Matchmaker(
                number,
                settings.seed,
                settings.mix,
                self._sandbox,
                self._history,
                self._closing,
                throttle,
            )
            task = tasks.create_task(matchmaker.run())
            self._calling[task] = matchmaker
            task.add_done_callback(self._see_off)

    async def _finish_calls(self) -> list[str]:
        self._closing.set()
        if self._calling:
            await asyncio.wait(self._calling, timeout=CALM)
        unfinished = [task.cancel() for task in self._calling]
        if unfinished:
            return [f"{len(unfinished)} callers had no answer {CALM} s after the last fault"]
        return []

    async def _settle(self) -> None:
        """Waits while time could still mend a finding, so that slow is not called broken."""
        deadline = now() + CALM
        while True:
            for observer in self._observers:
                await observer.take_census()
            await asyncio.sleep(1)
            verdict = check(self._history, self._settings.limits)
            if now() > deadline or not verdict.may_change():
                return

    async def _keep_time(self) -> None:
        report_at = now() + PROGRESS_INTERVAL
        while True:
            asleep = now()
            await asyncio.sleep(0.1)
            if now() - asleep > SHORTEST_STALL and not self._closing.is_set():
                self._history.add(Fault(STALL, "", asleep, now()))
            if now() > report_at:
                report_at += PROGRESS_INTERVAL
                progress = f"{self._served()} allocations, {self._injector.begun} faults"
                print(f"{now() - self._began:4.0f} s: {progress}", file=sys.stderr)
