"""Runs the load generator, whose source is in load/."""

import asyncio
import json
import os
from asyncio.subprocess import PIPE, Process
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from chaos.sandbox import Stuck
from chaos.wire import Json

from .results import percentile

CLIENTS = 64
# A rate in calls a second, or None for CLIENTS clients that each send as fast as they can.
Rate = int | None


@dataclass
class Call:
    sent: float
    took: float
    cluster: str
    server: str
    error: str


@dataclass
class Load:
    calls: list[Call]

    def per_second(self) -> float:
        """Of the calls that succeeded."""
        served = len(self.calls) - len(self.errors())
        return served / max(call.sent + call.took for call in self.calls)

    def milliseconds(self, share: float) -> float:
        return 1000 * percentile([call.took for call in self.calls], share)

    def mean_milliseconds(self) -> float:
        return 1000 * sum(call.took for call in self.calls) / len(self.calls)

    def errors(self) -> list[str]:
        return [call.error for call in self.calls if call.error]

    def duplicates(self) -> int:
        servers = [(call.cluster, call.server) for call in self.calls if call.server]
        return len(servers) - len(set(servers))

    def flawless(self, shared: bool = False) -> "Load":
        """Failures are quick, so a load that has any would give flattering figures."""
        if errors := self.errors():
            raise Stuck(f"{len(errors)} of {len(self.calls)} calls failed, first with {errors[0]}")
        if not shared and self.duplicates():
            raise Stuck(f"{self.duplicates()} servers were given out twice")
        return self


def api_server(kubeconfig: Path) -> Json:
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    url = urlsplit(cluster["server"])
    return {
        "addresses": [url.netloc],
        "serverName": url.hostname,
        "ca": b64decode(cluster["certificate-authority-data"]).decode(),
        "token": config["users"][0]["user"]["token"],
    }


def allocator(urls: list[str], settings: Json) -> Json:
    """`settings` has the paths `ca`, `cert` and `key`, and may have a `serverName`."""
    return {
        "addresses": [urlsplit(url).netloc for url in urls],
        "serverName": settings.get("serverName", urlsplit(urls[0]).hostname),
        **{name: Path(settings[name]).read_text() for name in ("ca", "cert", "key")},
    }


async def start(job: Json) -> Process:
    # A backtrace for each refused call would cost more than the call.
    environment = os.environ | {"RUST_LIB_BACKTRACE": "0"}
    process = await asyncio.create_subprocess_exec(
        os.environ["ROADSTEAD_LOAD"], stdin=PIPE, stdout=PIPE, env=environment
    )
    assert process.stdin
    process.stdin.write(json.dumps(job).encode() + b"\n")
    return process


async def send(target: Json, work: Json, rate: Rate = None, clients: int = CLIENTS) -> Load:
    """Each client has a connection of its own, unless the target says how many there are."""
    pace = {"clients": clients} if rate is None else {"perSecond": rate}
    target = {"connections": clients, **target}
    process = await start({"load": {"target": target, "pace": pace, "work": work}})
    output, _ = await process.communicate()
    if process.returncode:
        raise Stuck("the load generator failed")
    return Load([Call(**call) for call in json.loads(output)])
