"""JSON over HTTP/1.1 and TLS. The standard library has no client for asyncio."""

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

Json = Any
# How a broken connection or a timeout shows.
BROKEN = (OSError, EOFError)
# Handshakes are dear. Unbounded, those that follow a restart can starve a small machine for good.
MOST_HANDSHAKES = 2


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, head: str):
        self._reader, self._writer, self._head = reader, writer, head
        self._headers: dict[str, str] = {}
        self._busy = False
        self.has_hung_up = False

    def is_reusable(self) -> bool:
        closed = self.has_hung_up or self._reader.at_eof() or self._writer.is_closing()
        return not (self._busy or closed or self._headers.get("connection") == "close")

    def abort(self) -> None:
        self._writer.transport.abort()

    def hang_up(self) -> None:
        """Closes only the sending half, so that a reply which is already on its way is read."""
        self.has_hung_up = True
        if transport_socket := self._writer.get_extra_info("socket"):
            with suppress(OSError):
                transport_socket.shutdown(socket.SHUT_WR)

    async def ask(self, method: str, path: str, body: Json = None) -> int:
        """Returns the status. The body follows from `document` or `lines`."""
        self._busy = True
        payload = b"" if body is None else json.dumps(body).encode()
        kind = "merge-patch+json" if method == "PATCH" else "json"
        head = f"{method} {path} HTTP/1.1\r\n{self._head}Content-Type: application/{kind}\r\n"
        self._writer.write(f"{head}Content-Length: {len(payload)}\r\n\r\n".encode() + payload)
        status, *fields = (await self._reader.readuntil(b"\r\n\r\n")).decode().splitlines()
        pairs = (line.lower().partition(":") for line in fields)
        self._headers = {name: value.strip() for name, _, value in pairs}
        return int(status.split()[1])

    async def document(self) -> Json:
        body = b"".join([chunk async for chunk in self._chunks()])
        try:
            return json.loads(body)
        except ValueError:
            return {"message": body.decode(errors="replace")}

    async def lines(self) -> AsyncIterator[Json]:
        rest = b""
        async for chunk in self._chunks():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                yield json.loads(line)

    async def _chunks(self) -> AsyncIterator[bytes]:
        if self._headers.get("transfer-encoding") == "chunked":
            while size := int(await self._reader.readuntil(b"\r\n"), 16):
                yield (await self._reader.readexactly(size + 2))[:-2]
            await self._reader.readexactly(2)
        else:
            yield await self._reader.readexactly(int(self._headers.get("content-length", 0)))
        self._busy = False


class Endpoint:
    def __init__(self, url: str, tls: ssl.SSLContext, token: str = "") -> None:
        self._url, self._tls = urlsplit(url), tls
        self._head = f"Host: {self._url.netloc}\r\n"
        if token:
            self._head += f"Authorization: Bearer {token}\r\n"
        self._idle: list[Connection] = []
        self._handshakes = asyncio.Semaphore(MOST_HANDSHAKES)

    async def connect(self) -> Connection:
        if connection := self._reuse():
            return connection
        async with self._handshakes:
            if connection := self._reuse():
                return connection
            host, port = self._url.hostname, self._url.port
            return Connection(*await asyncio.open_connection(host, port, ssl=self._tls), self._head)

    def _reuse(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).is_reusable():
                return connection
            connection.abort()
        return None

    @contextmanager
    def using(self, connection: Connection) -> Iterator[Connection]:
        """Hangs up unless the whole reply was read."""
        try:
            yield connection
        finally:
            if connection.is_reusable():
                self._idle.append(connection)
            else:
                connection.abort()


def trusting(ca_pem: str) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=ca_pem)
    return tls
