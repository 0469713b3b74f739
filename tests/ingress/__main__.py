"""Takes each server the moment that it is offered, and connects to its URL with no second try."""

import argparse
import asyncio
import os
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

from chaos.sandbox import NAMESPACE, RESOURCES, Sandbox, running, until
from chaos.wire import BROKEN, Json

from .cluster import Endpoints, add_gateway, fleet
from .player import Player

PROXY = "127.0.0.1"
MODES = ("Domain", "Path")
ALLOCATIONS = f"/v1/namespaces/{NAMESPACE}/allocations"
# The servers that a fleet starts at once. Traefik needs longer for the statuses of two such bursts
# than a route is given to settle.
BURST = 25
# In each mode, this many of the matches have a game of their own.
REAL_GAMES = 2


class Trial:
    def __init__(self, sandbox: Sandbox, tls: ssl.SSLContext, ingress: Json) -> None:
        self._hub, self._member = sandbox.hubs["hub-0"], sandbox.clusters["eu"]
        self._tls, self._ingress = tls, ingress
        self.endpoints = Endpoints(self._member)
        self.players: dict[str, Player] = {}
        self.failures: list[str] = []

    async def play(self, mode: str, count: int, is_real: bool) -> None:
        """The fleet's servers start in bursts, which is when a proxy's status runs ahead."""
        name = f"{mode.lower()}-{'real' if is_real else 'simulated'}"
        await self._add_fleet(name, mode, count, is_real)
        async with asyncio.TaskGroup() as joining:
            for number in range(count):
                joining.create_task(self._join(await self._allocate(name, number)))

    async def churn(self, count: int) -> None:
        await self._add_fleet("others", "Domain", count, is_real=False)
        for number in range(count):
            match = await self._allocate("others", number)
            await self._call("DELETE", f"{ALLOCATIONS}/{match['requestId']}")
            if number % 25 == 0:
                await self.check_players()

    async def check_players(self) -> None:
        await asyncio.gather(*map(self._check, list(self.players)))

    async def _add_fleet(self, name: str, mode: str, most: int, is_real: bool) -> None:
        manifest = fleet(name, {"mode": mode, **self._ingress}, min(most, BURST), most, is_real)
        await self._member.call("POST", f"{RESOURCES}/fleets", manifest)

    async def _allocate(self, name: str, number: int) -> Json:
        request = {"fleet": name, "requestId": f"{name}-{number}", "waitForCapacity": True}
        return await until(f"a server of {name}", lambda: self._call("POST", ALLOCATIONS, request))

    async def _call(self, method: str, path: str, body: Json = None) -> Json:
        with self._hub.using(await self._hub.connect()) as connection:
            status = await connection.ask(method, path, body)
            reply = await connection.document()
        return reply if status == 200 else None

    async def _join(self, match: Json) -> None:
        try:
            self.players[match["gameServer"]] = await Player.connect(PROXY, self._tls, match["url"])
        except BROKEN as error:
            self.failures.append(f"{match['url']} did not open: {error!r}")
        else:
            await self._check(match["gameServer"])

    async def _check(self, server: str) -> None:
        try:
            answer = await self.players[server].ping()
        except BROKEN as error:
            answer = repr(error)
        if answer != f"PONG {self.endpoints.games[server]}":
            self.failures.append(f"the player of {server} got {answer}")
            del self.players[server]


async def prepare(sandbox: Sandbox, args: argparse.Namespace) -> Json:
    """Returns the fleets' settings."""
    for cluster in sandbox.clusters.values():
        await cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    await sandbox.clusters["eu"].call("GET", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default")
    await sandbox.clusters["hub"].call("POST", f"{RESOURCES}/allocationpolicies", {
        "apiVersion": "roadstead.dev/v1",
        "kind": "AllocationPolicy",
        "metadata": {"name": "default"},
        "spec": {"targets": [{"cluster": "eu"}]},
    })
    settle = {} if args.settle is None else {"settleSeconds": args.settle}
    if not args.gateway_crds:
        return {"className": "traefik", "tls": {"secretName": "play-tls"}, **settle}
    subprocess.run(["kubectl", "apply", "--server-side", "-f", args.gateway_crds], check=True)
    await add_gateway(sandbox.clusters["eu"])
    return {"gateway": {"name": "traefik", "sectionName": "https"}, "tls": {}, **settle}


async def is_listening() -> bool | None:
    try:
        _, writer = await asyncio.open_connection(PROXY, 443)
    except OSError:
        return None
    writer.close()
    return True


async def measure(trial: Trial, args: argparse.Namespace) -> None:
    began = time.monotonic()
    for count, is_real in ((REAL_GAMES, True), (args.matches - REAL_GAMES, False)):
        await asyncio.gather(*(trial.play(mode, count, is_real) for mode in MODES))
    opened = len(trial.players)
    print(f"{opened} of {args.matches * len(MODES)} URLs opened at once, in {time.monotonic() - began:.0f} s", flush=True)
    began = time.monotonic()
    await trial.churn(args.others)
    await trial.check_players()
    churn = f"{args.others} other servers came and went, in {time.monotonic() - began:.0f} s"
    print(f"{len(trial.players)} of {opened} connections stayed open while {churn}")


async def main(args: argparse.Namespace, folder: Path) -> list[str]:
    async with running(os.environ["ROADSTEAD"], folder / "sandbox", members=("eu",)) as sandbox:
        os.environ["KUBECONFIG"] = str(folder / "sandbox" / "eu.kubeconfig")
        ingress = await prepare(sandbox, args)
        flags = ["--providers.kubernetesGateway"] if args.gateway_crds else []
        command = [Path(__file__).with_name("traefik.sh"), PROXY, folder, NAMESPACE, *flags]
        with (folder / "traefik.log").open("w") as log:
            proxy = subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command], stdout=log, stderr=log)
        try:
            await until("Traefik", is_listening)
            trial = Trial(sandbox, ssl.create_default_context(cafile=folder / "proxy.crt"), ingress)
            async with asyncio.TaskGroup() as tasks:
                endpoints = tasks.create_task(trial.endpoints.run())
                await measure(trial, args)
                endpoints.cancel()
            return trial.failures
        finally:
            proxy.kill()
            proxy.wait()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hack/ingress", description=__doc__)
    parser.add_argument("--matches", type=int, default=50, help="in each mode, from 3 to 400")
    parser.add_argument("--others", type=int, default=50, help="servers that come and go afterwards")
    parser.add_argument("--settle", type=int, metavar="SECONDS", help="the fleets' settleSeconds")
    parser.add_argument("--gateway-crds", metavar="PATH", help="install these, and use HTTPRoutes")
    args = parser.parse_args()
    if not REAL_GAMES < args.matches <= 400:
        parser.error("--matches must be from 3 to 400")
    return args


options, home = arguments(), Path(os.environ["INGRESS_DIR"]).resolve()
shutil.rmtree(home / "sandbox", ignore_errors=True)
home.mkdir(parents=True, exist_ok=True)
if failures := asyncio.run(main(options, home)):
    sys.exit("\n".join([*failures[:10], f"{len(failures)} failures. The logs are in {home}."]))
