"""The store's probes, against servers that answer as etcd does."""

import asyncio
import tempfile
import unittest
from contextlib import closing
from functools import partial

from .history import SLOW_STORE, History
from .sandbox import STORES, Stuck, until
from .store import Store


class Probes(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.leaders, self.refusals = set(), 0
        for name in STORES[1:]:
            server = await asyncio.start_unix_server(partial(self.answer, name), self.socket(name))
            self.addCleanup(server.close)
        self.store = Store(self.socket)

    def socket(self, name):
        if name == STORES[0]:
            raise Stuck("it is stopped")
        return f"{self.folder}/{name}"

    async def answer(self, name, reader, writer):
        with closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            status = 503 if self.refusals > 0 else 200
            self.refusals -= 1
            body = f"# TYPE\netcd_server_is_leader {int(name in self.leaders)}\n"
            writer.write(f"HTTP/1.0 {status} Status\r\n\r\n{body}".encode())

    async def test_the_leader_is_the_only_member_that_says_so(self):
        for leaders, expected in (((), None), (STORES[2:], STORES[2]), (STORES, None)):
            self.leaders = leaders
            self.assertEqual(await self.store.leader(), expected)

    async def test_failed_checks_make_one_slow_spell(self):
        history, self.refusals = History(), 3
        probe = asyncio.create_task(self.store.probe(STORES[1], history))
        self.addCleanup(probe.cancel)

        async def look():
            return history.faults or None

        [spell] = await until("a slow spell", look)
        self.assertEqual((spell.kind, spell.target), (SLOW_STORE, STORES[1]))
        self.assertLess(self.refusals, 0)
