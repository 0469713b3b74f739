"""Asks the store's members who leads and whether they are slow, without going through a hub."""

import asyncio
from collections.abc import Callable
from contextlib import closing

from .history import SLOW_STORE, Fault, History, now
from .observer import PROBE_INTERVAL, SLOW_READ
from .sandbox import STORES, Stuck, until
from .wire import BROKEN

# A frozen member takes a connection and never answers, so it is given this many seconds.
ANSWER_TIMEOUT = 2


class Store:
    def __init__(self, socket_of: Callable[[str], str]) -> None:
        self._socket_of = socket_of

    async def leader(self) -> str | None:
        """A leader that was frozen may still believe that it leads, so two claims tell nothing."""
        pages = await asyncio.gather(*(self._get(it, "/metrics") for it in STORES))
        claim = b"\netcd_server_is_leader 1\n"
        leaders = [it for it, page in zip(STORES, pages, strict=True) if page and claim in page]
        return leaders[0] if len(leaders) == 1 else None

    async def wait_for_health(self) -> None:
        """A probe that can never pass would excuse every call."""

        async def look() -> bool | None:
            return all([await self._is_healthy(it) for it in STORES]) or None

        await until("the store's health checks", look)

    async def probe(self, name: str, history: History) -> None:
        """Runs until cancelled."""
        while True:
            start = now()
            try:
                while not await self._is_healthy(name):
                    await asyncio.sleep(PROBE_INTERVAL)
            finally:
                if now() - start > SLOW_READ:
                    history.add(Fault(SLOW_STORE, name, start, now()))
            await asyncio.sleep(PROBE_INTERVAL)

    async def _is_healthy(self, name: str) -> bool:
        """etcd answers this with a read that needs a majority."""
        return await self._get(name, "/health") is not None

    async def _get(self, name: str, path: str) -> bytes | None:
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                reader, writer = await asyncio.open_unix_connection(self._socket_of(name))
                with closing(writer):
                    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                    reply = await reader.read()
        # A member that is stopped has no pid.
        except (*BROKEN, Stuck):
            return None
        return reply if reply.split(maxsplit=2)[1:2] == [b"200"] else None
