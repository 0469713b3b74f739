"""Records every stored version of a member's GameServers.

A restarted API server cannot resume a watch from before its start. It can still list the servers as
they were at any recent revision, and so the versions in between are found by bisection.
"""

import asyncio
import re
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable

from .fleets import ANNOTATION
from .history import DELETED, SLOW, Census, Fault, History, Version, from_timestamp, now
from .sandbox import NAMESPACE, RESOURCES, Cluster
from .wire import BROKEN, Json

SERVERS = f"{RESOURCES}/gameservers"
# An empty list, which costs little and still names etcd's current revision.
NOTHING = f"/api/v1/namespaces/{NAMESPACE}/limitranges"
# These two are seconds.
PROBE_INTERVAL = 0.2
SLOW_READ = 0.5
# GameServers by name.
Snapshot = dict[str, Json]
# A revision, a server as it was stored then, and whether that was its deletion.
Change = tuple[int, Json, bool]


def revision_of(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])


def revisions(snapshot: Snapshot) -> dict[str, int]:
    return {name: revision_of(server) for name, server in snapshot.items()}


async def changes_between(
    first: tuple[int, Snapshot],
    last: tuple[int, Snapshot],
    snapshot_at: Callable[[int], Awaitable[Snapshot]],
) -> AsyncIterator[Change]:
    (low, before), (high, after) = first, last
    if revisions(before) == revisions(after):
        return
    if high - low > 1:
        revision = (low + high) // 2
        middle = (revision, await snapshot_at(revision))
        for half in ((first, middle), (middle, last)):
            async for change in changes_between(*half, snapshot_at):
                yield change
        return
    for name in before.keys() - after.keys():
        yield high, before[name], True
    for server in after.values():
        if revision_of(server) == high:
            yield high, server, False


class Observer:
    def __init__(self, member: str, cluster: Cluster, history: History) -> None:
        self._member, self._cluster, self._history = member, cluster, history
        self._revision = 0
        self._servers: Snapshot = {}
        # Each revision was the latest at some time after its probe began.
        self._probes: list[tuple[int, float]] = []

    async def begin(self) -> None:
        self._probes.append((0, now()))
        self._revision, servers = await self._list()
        for server in servers.values():
            self._record(revision_of(server), server, False)

    async def follow(self) -> None:
        """Runs until cancelled."""
        while True:
            try:
                failure = await self._watch()
            except BROKEN:
                failure = {}
            if failure.get("code") == 410:
                await self._catch_up(failure["message"])
            await asyncio.sleep(0.25)

    async def probe(self) -> None:
        """Runs until cancelled. A version with a later revision was stored after the probe began,
        which tells a late write from a late watch."""
        while True:
            start = now()
            self._probes.append((revision_of(await self._cluster.call("GET", NOTHING)), start))
            if now() - start > SLOW_READ:
                self._history.add(Fault(SLOW, self._member, start, now()))
            await asyncio.sleep(PROBE_INTERVAL)

    def shows(self, server: str) -> bool:
        """Whether the watch still shows a match on that server."""
        return self._servers.get(server, {}).get("status", {}).get("state") == "Allocated"

    async def take_census(self) -> None:
        self._history.add(Census(self._member, revisions((await self._list())[1])))

    async def _watch(self) -> Json:
        """Returns the Status with which the watch ended, or an empty one."""
        query = f"watch=true&allowWatchBookmarks=true&resourceVersion={self._revision}"
        endpoint = self._cluster.endpoint
        with endpoint.using(await endpoint.connect()) as connection:
            if await connection.ask("GET", f"{SERVERS}?{query}") != 200:
                return await connection.document()
            async for event in connection.lines():
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    return item
                self._revision = revision_of(item)
                if kind != "BOOKMARK":
                    self._record(self._revision, item, kind == "DELETED")
        return {}

    async def _catch_up(self, complaint: str) -> None:
        # "too old resource version: 7 (12)" names the first revision that can be watched from.
        oldest = re.search(r"\((\d+)\)", complaint)
        last = await self._list(int(oldest[1]) if oldest else None)

        async def snapshot_at(revision: int) -> Snapshot:
            return (await self._list(revision))[1]

        first = (self._revision, dict(self._servers))
        async for change in changes_between(first, last, snapshot_at):
            self._record(*change)
        self._revision = last[0]

    async def _list(self, revision: int | None = None) -> tuple[int, Snapshot]:
        query = f"?resourceVersionMatch=Exact&resourceVersion={revision}" if revision else ""
        found = await self._cluster.call("GET", SERVERS + query)
        return revision_of(found), {item["metadata"]["name"]: item for item in found["items"]}

    def _record(self, revision: int, server: Json, deleted: bool) -> None:
        metadata, status = server["metadata"], server.get("status", {})
        if deleted:
            self._servers.pop(metadata["name"], None)
        else:
            self._servers[metadata["name"]] = server
        seats, claims = status.get("counters", {}).get("seats", {}), status.get("claims", [])
        annotation = metadata.get("annotations", {}).get(ANNOTATION, "")
        # The ids that callers choose have no dash. The history knows the others by the annotation.
        ids = [annotation if "-" in it["requestId"] else it["requestId"] for it in claims]
        seen, (_, earliest) = now(), self._probes[bisect_left(self._probes, (revision, 0)) - 1]
        version = Version(
            time=seen,
            member=self._member,
            server=metadata["name"],
            uid=metadata["uid"],
            revision=revision,
            state=DELETED if deleted else status.get("state", "Starting"),
            reason=status.get("reason", ""),
            claims=ids,
            annotation=annotation,
            players=status.get("lists", {}).get("players", {}).get("values", []),
            seats=seats.get("count", 0),
            capacity=seats.get("capacity", 0),
            taken={id: from_timestamp(it["since"]) for id, it in zip(ids, claims)},
            fleet=metadata.get("labels", {}).get("roadstead.dev/fleet", ""),
            withheld=bool(status.get("withheld")) or "deletionTimestamp" in metadata,
            lag=seen - earliest,
        )
        self._history.add(version)
