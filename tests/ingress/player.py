"""A browser's side of a websocket, as far as short text messages need it.

As a program: player.py PROXY_ADDRESS CA_FILE URL prints the game's answer to PING.
"""

import asyncio
import os
import ssl
import sys
from base64 import b64encode
from itertools import cycle
from urllib.parse import urlsplit

# Only a failing check waits this long, in seconds.
PATIENCE = 30
TEXT, MASKED = 0x81, 0x80


class Player:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def connect(cls, proxy: str, tls: ssl.SSLContext, url: str) -> "Player":
        """One try. The proxy's address stands in for DNS; its certificate must fit the URL."""
        parts = urlsplit(url)
        if parts.scheme != "wss":
            raise ConnectionError(f"{url} is not wss")
        head = [
            f"GET {parts.path or '/'} HTTP/1.1",
            f"Host: {parts.netloc}",
            "Connection: Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Version: 13",
            f"Sec-WebSocket-Key: {b64encode(os.urandom(16)).decode()}",
        ]
        async with asyncio.timeout(PATIENCE):
            reader, writer = await asyncio.open_connection(
                proxy, parts.port or 443, ssl=tls, server_hostname=parts.hostname
            )
            writer.write("\r\n".join([*head, "", ""]).encode())
            status = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[0]
        if status.split()[1] != "101":
            writer.close()
            raise ConnectionError(status)
        return cls(reader, writer)

    def leave(self) -> None:
        self._writer.transport.abort()

    async def ask(self, text: str) -> str:
        mask = os.urandom(4)
        masked = bytes(a ^ b for a, b in zip(text.encode(), cycle(mask)))
        self._writer.write(bytes([TEXT, MASKED | len(masked)]) + mask + masked)
        async with asyncio.timeout(PATIENCE):
            kind, length = await self._reader.readexactly(2)
            if kind != TEXT:
                raise ConnectionError(f"a frame of kind {kind:#x}")
            return (await self._reader.readexactly(length)).decode()


async def main(proxy: str, ca_file: str, url: str) -> None:
    player = await Player.connect(proxy, ssl.create_default_context(cafile=ca_file), url)
    print(await player.ask("PING"))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
