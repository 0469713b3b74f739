"""What reading the records of matches costs, as the store fills with them."""

import asyncio
import random
import time

from chaos.sandbox import HUBS, Stuck
from chaos.wire import Json

from . import usage
from .hub import NAME, stand_ins
from .results import percentile
from .rig import NAMESPACE, Rig

MATCHES = f"/v1/namespaces/{NAMESPACE}/matches"
GETS = 300
# Slower than this, in records a second, the history is taken not to be filling.
SLOWEST_FILL = 200
LISTS = {
    "the newest": "",
    "the newest 500": "pageSize=500",
    "a rare outcome": "outcome=CRASHED",
    "a fleet": f"fleet={NAME}",
    "a fleet that has none": "fleet=none",
}


async def history(rig: Rig) -> None:
    """Gets and lists, with more and more records of matches stored."""
    stored = 0
    for size in rig.options.records:
        section = f"History, with {size:,} records"
        async with stand_ins(rig, [NAME], range(stored, size)):
            began = time.monotonic()
            # A replica may be a few hundred behind the one that took the last.
            for number in range(size - 1, max(size - 1000, 0), -100):
                while (await _read(rig, f"/match-{number}"))[0] is None:
                    if time.monotonic() - began > 30 + size / SLOWEST_FILL:
                        raise Stuck(f"match-{number} was never recorded")
                    await asyncio.sleep(1)
            rate = (size - stored) / (time.monotonic() - began)
            rig.results.add(section, {"stored a second": rate})
        stored = size
        for _ in rig.runs():
            await rig.rest()
            gets = [await _time(rig, f"/match-{random.randrange(size)}") for _ in range(GETS)]
            figures = {"get, p50 ms": percentile(gets, 0.5), "get, p99 ms": percentile(gets, 0.99)}
            for name, query in LISTS.items():
                figures[f"list of {name}, ms"] = await _time(rig, f"?{query}")
            hubs = [usage.memory(rig.sandbox.pid(it))["private"] for it in HUBS]
            store = [usage.memory(it)["private"] for it in rig.store_pids()]
            memory = {"a hub, private MiB": max(hubs), "the store, private MiB": max(store)}
            rig.results.add(section, figures | memory | await _sizes(rig))


async def _sizes(rig: Rig) -> dict[str, float]:
    samples = [line.split() for line in (await rig.metrics(HUBS[0])).splitlines()]
    kinds = ("history", "store")
    names = {f"roadstead_hub_{it}_size_bytes": f"size of the {it}, MiB" for it in kinds}
    return {names[it[0]]: float(it[1]) / 2**20 for it in samples if it and it[0] in names}


async def _read(rig: Rig, path: str) -> tuple[Json, float]:
    """Gives the answer, or None for a refusal, and the milliseconds that it took."""
    hub = rig.sandbox.hubs[HUBS[0]]
    with hub.using(await hub.connect()) as connection:
        began = time.monotonic()
        status = await connection.ask("GET", MATCHES + path)
        answer = await connection.document()
        return answer if status == 200 else None, 1000 * (time.monotonic() - began)


async def _time(rig: Rig, path: str) -> float:
    answer, took = await _read(rig, path)
    if answer is None:
        raise Stuck(f"{MATCHES}{path} was refused")
    return took
