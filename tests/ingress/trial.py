"""The matchmaker and the players."""

import asyncio
import ssl
import time

from chaos.sandbox import NAMESPACE, RESOURCES, Sandbox, Stuck, until
from chaos.wire import BROKEN, Json

from .cluster import Endpoints, fleet
from .player import Player

PROXY = "127.0.0.1"
ALLOCATIONS = f"/v1/namespaces/{NAMESPACE}/allocations"
# The servers that a fleet starts at once. Traefik needs longer for the statuses of such a burst
# than a route is given to settle.
BURST = 50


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
        joining = []
        for number in range(count):
            joining.append(asyncio.create_task(self._join(await self._allocate(name, number))))
        await asyncio.gather(*joining)

    async def churn(self, count: int) -> None:
        """Returns once the proxy has served and dropped the routes of that many other servers."""
        await self._add_fleet("others", "Domain", count, is_real=False)
        matches = []
        for number in range(count):
            matches.append(await self._allocate("others", number))
            if player := await self._open(matches[-1]["url"]):
                player.leave()
            if len(matches) == BURST and number < count - 1:
                await self._release(matches)
                matches = []
                await self.check_players()
        # Or it would replace them.
        await self._member.call("DELETE", f"{RESOURCES}/fleets/others")
        await self._release(matches)
        for match in matches:
            await until(f"the proxy to drop {match['url']}", lambda: self._is_dropped(match["url"]))

    async def check_players(self) -> None:
        await asyncio.gather(*map(self._check, list(self.players)))

    async def _add_fleet(self, name: str, mode: str, most: int, is_real: bool) -> None:
        manifest = fleet(name, {"mode": mode, **self._ingress}, min(most, BURST), most, is_real)
        await self._member.call("POST", f"{RESOURCES}/fleets", manifest)

    async def _allocate(self, name: str, number: int) -> Json:
        request = {"fleet": name, "requestId": f"{name}-{number}", "waitForCapacity": True}
        try:
            return await self._call("POST", ALLOCATIONS, request)
        except Stuck as stuck:
            status = (await self._member.call("GET", f"{RESOURCES}/fleets/{name}")).get("status")
            raise Stuck(f"{stuck}. The status of {name} is {status}") from None

    async def _release(self, matches: list[Json]) -> None:
        for match in matches:
            await self._call("DELETE", f"{ALLOCATIONS}/{match['requestId']}")

    async def _call(self, method: str, path: str, body: Json = None) -> Json:
        """Repeats it until the hub agrees, which the request id makes safe."""
        refusal: Json = None

        async def once() -> Json:
            nonlocal refusal
            try:
                with self._hub.using(await self._hub.connect()) as connection:
                    status = await connection.ask(method, path, body)
                    reply = await connection.document()
            except BROKEN as error:
                status, reply = None, repr(error)
            if status == 200 or (method, status) == ("DELETE", 404):
                return reply
            refusal = reply
            return None

        try:
            return await until(f"{method} {path}", once)
        except Stuck as stuck:
            raise Stuck(f"{stuck}, and last got {refusal}") from None

    async def _join(self, match: Json) -> None:
        if player := await self._open(match["url"]):
            self.players[match["gameServer"]] = player
            await self._check(match["gameServer"])

    async def _open(self, url: str) -> Player | None:
        try:
            return await Player.connect(PROXY, self._tls, url)
        except BROKEN as error:
            # With the time, to compare with the proxy's log and the agent's.
            self.failures.append(f"{time.strftime('%T', time.gmtime())} {url} did not open: {error!r}")
            return None

    async def _is_dropped(self, url: str) -> bool | None:
        try:
            (await Player.connect(PROXY, self._tls, url)).leave()
        except ConnectionError:
            return True
        return None

    async def _check(self, server: str) -> None:
        try:
            answers = [await self.players[server].ask(text) for text in ("PING", server)]
        except BROKEN as error:
            answers = [repr(error)]
        if answers != [f"PONG {self.endpoints.games[server]}", server]:
            self.failures.append(f"the player of {server} got {answers}")
            del self.players[server]
