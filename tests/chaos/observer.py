"""Records every stored version of a member's GameServers.

A restarted API server cannot resume a watch from before its start. It can still list the servers as
they were at any recent revision, and so the versions in between are found by bisection.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable

from .fleets import ANNOTATION
from .history import DELETED, Census, History, Version, from_timestamp, now
from .sandbox import RESOURCES, Cluster
from .wire import BROKEN, Json

SERVERS = f"{RESOURCES}/gameservers"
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

    async def begin(self) -> None:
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
        version = Version(
            time=now(),
            member=self._member,
            server=metadata["name"],
            uid=metadata["uid"],
            revision=revision,
            state=DELETED if deleted else status.get("state", "Starting"),
            reason=status.get("reason", ""),
            claims=[claim["requestId"] for claim in claims],
            annotation=metadata.get("annotations", {}).get(ANNOTATION, ""),
            players=status.get("lists", {}).get("players", {}).get("values", []),
            seats=seats.get("count", 0),
            capacity=seats.get("capacity", 0),
            taken={it["requestId"]: from_timestamp(it["since"]) for it in claims},
        )
        self._history.add(version)
