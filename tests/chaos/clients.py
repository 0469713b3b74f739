"""Matchmakers. Each request id has one, whose choices follow from the seed and its number."""

import asyncio
import random
import socket
from contextlib import suppress
from dataclasses import dataclass

from . import fleets
from .history import NO_REPLY, NOT_SENT, OK, Call, History, Request, from_timestamp, now
from .observer import Observer
from .sandbox import HUBS, NAMESPACE, Sandbox
from .wire import BROKEN, Json

# A whole server that is played on costs the control plane a pod. Seats and dropped holds do not.
MIX = {"server": 7, "held-server": 20, "seats": 47, "held-seats": 16, "game": 2, "game-seats": 8}
# Calls without an id come at a pace of their own, so that they go on while the store is down.
ANONYMOUS = "anonymous"
FLEETS = {
    "server": fleets.WHOLE,
    "held-server": fleets.WHOLE,
    "seats": fleets.SHARED,
    "held-seats": fleets.SHARED,
    "game": fleets.WHOLE_GAME,
    "game-seats": fleets.SHARED_GAME,
    ANONYMOUS: fleets.WHOLE,
}
PASSING = {NO_REPLY, NOT_SENT, "UNREACHABLE", "OVERLOADED", "DEADLINE"}
# After these, the guarantees tell a caller that gives up to release the id.
UNSURE = {NO_REPLY, "UNREACHABLE", "DEADLINE"}
ALLOCATE_TRIES = 4
# The rest are seconds.
TIMEOUTS = (0.5, 3, 5, 5)
HOLDS = (1, 3, 3, 6)
# That of a call which has no `timeout` field.
DEFAULT_TIMEOUT = 10
REPLY_GRACE = 2
EXIT_PATIENCE = 20
# The most that a match lasts, and the share of matches for which that holds.
MATCHES = {2: 83, 25: 15, 180: 2}


class Throttle:
    """How many callers may be asking for a server at once. It follows what the machine can bear,
    since an attempt that times out wastes a server, and so slows the next ones further."""

    FEWEST, MOST = 3, 32

    def __init__(self) -> None:
        self.asking = 0
        self.limit: float = self.FEWEST

    def note(self, call: Call) -> None:
        if call.outcome == OK and call.end - call.start < 0.5:
            self.limit = min(self.limit + 0.5, self.MOST)
        elif call.outcome in PASSING:
            self.limit = max(self.limit * 0.9, self.FEWEST)


@dataclass(frozen=True)
class Surroundings:
    """What all matchmakers of a run share."""

    seed: int
    sandbox: Sandbox
    history: History
    observers: dict[str, Observer]
    closing: asyncio.Event
    throttle: Throttle
    # Calls without an id are counted apart, so that the others' retries leave room for them.
    anonymous: Throttle


class Matchmaker:
    def __init__(self, number: int, mix: dict[str, int], around: Surroundings) -> None:
        self._random = random.Random(f"{around.seed}/{number}")
        self._sandbox, self._history = around.sandbox, around.history
        self._observers, self._closing = around.observers, around.closing
        [kind] = self._random.choices(list(mix), list(mix.values()))
        has_game = kind.startswith("game")
        self._request = Request(
            f"r{number}",
            seats=self._random.choice((1, 1, 2, 3)) if kind.endswith("seats") else 0,
            hold=kind.startswith("held") or (has_game and self._chance(0.25)),
            fleet=FLEETS[kind],
            anonymous=kind == ANONYMOUS,
            waits=self._chance(0.5 if has_game else 0.1),
        )
        self._hold_for = self._random.choice(HOLDS)
        self._throttle = around.anonymous if self._request.anonymous else around.throttle
        # From the latest answer.
        self._id = self._request.id
        self._game_address = ("", 0)
        self.was_served = False
        self.is_playing = False

    async def run(self) -> None:
        self._history.add(self._request)
        while True:
            self._throttle.asking += 1
            answer = await self._obtain()
            self._throttle.asking -= 1
            if answer is None:
                return
            self.was_served = True
            has_exited = await (self._hold(answer) if self._request.hold else self._play(answer))
            is_reused = self._chance(0.7 if has_exited else 0.08)
            if not is_reused or self._request.anonymous or self._closing.is_set():
                return

    async def _obtain(self) -> Call | None:
        is_unsure, has_id = False, not self._request.anonymous
        for tries_left in reversed(range(self._random.randint(1, ALLOCATE_TRIES if has_id else 1))):
            # Some callers ask both replicas at once, and some hang up within 1 ms to 300 ms.
            hubs = HUBS if has_id and self._chance(0.1) else [self._any_hub()]
            hang_up = 10 ** self._random.uniform(-3, -0.5) if self._chance(0.1) else None
            calls = await asyncio.gather(*(self._call("allocate", it, hang_up) for it in hubs))
            if not calls[0].hung_up:
                self._throttle.note(calls[0])
            if answer := next((call for call in calls if call.outcome == OK), None):
                return answer
            # One that leaves with a hang-up or a refusal says no more, and the hub must tidy up.
            walks_away = not tries_left and len(calls) == 1 and calls[0].hung_up
            is_unsure |= not walks_away and any(call.outcome in UNSURE for call in calls)
            if tries_left:
                await asyncio.sleep(self._random.uniform(0.1, 1.5))
        if is_unsure and has_id and not self._request.hold:
            self._throttle.asking -= 1
            await self._insist("release")
            self._throttle.asking += 1
        return None

    async def _hold(self, answer: Call) -> bool:
        """Returns whether a match followed, and its game exited."""
        if self._chance(0.3):
            again = await self._call(self._random.choice(("allocate", "get")), self._any_hub())
            answer = again if again.outcome == OK else answer
        if self._chance(0.4):
            await asyncio.sleep(self._random.uniform(0, 1.2))
            committed = await self._insist("commit", answer)
            return committed.outcome == OK and await self._play(committed)
        if self._chance(0.4):
            await self._insist("release")
        else:
            # Its id may be used again just before the hold expires, or just after.
            await self._wait(answer.expires - now() + self._random.uniform(-0.3, 0.5))
        return False

    async def _play(self, answer: Call) -> bool:
        """Most matches are short. Some outlast several faults, and a few the run. Returns whether
        the game exited, which leaves the hub to find out that the id is free."""
        if self._chance(0.2):
            await self._ask_again(answer)
        stays = self._chance(0.01)
        [longest] = self._random.choices(list(MATCHES), list(MATCHES.values()))
        for _ in range(3 if longest > 25 else 1):
            await self._wait(None if stays else self._random.uniform(0, min(longest, 60)))
            if stays or longest > 2 or self._chance(0.1):
                await self._ask_again(answer)
        if stays:
            return False
        if self._request.fleet == fleets.WHOLE_GAME and self._chance(0.6):
            if await self._tell_game_to_exit(answer):
                return True
        await self._insist("release")
        return False

    async def _wait(self, seconds: float | None) -> None:
        self.is_playing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closing.wait()
        self.is_playing = False

    async def _tell_game_to_exit(self, answer: Call) -> bool:
        """It is said only once, since the port may soon be another game's."""
        observer, start = self._observers[answer.member], now()
        if not observer.shows(answer.server):
            return False
        self._history.add(Call(self._request.id, "exit", "", start, start, OK))
        with socket.socket(type=socket.SOCK_DGRAM) as player:
            player.sendto(b"EXIT", self._game_address)
        while observer.shows(answer.server) and now() < start + EXIT_PATIENCE:
            await asyncio.sleep(0.05)
        return not observer.shows(answer.server)

    async def _ask_again(self, answer: Call) -> None:
        verb = self._random.choice(("commit" if self._request.hold else "allocate", "get"))
        await self._call("get" if self._request.anonymous else verb, self._any_hub(), about=answer)

    async def _insist(self, verb: str, about: Call | None = None) -> Call:
        """Only the end of the run bounds this."""
        while True:
            call = await self._call(verb, self._any_hub(), about=about)
            if call.outcome not in PASSING:
                return call
            await asyncio.sleep(self._random.uniform(0.3, 1.5))

    async def _call(
        self, verb: str, hub: str, hang_up: float | None = None, about: Call | None = None
    ) -> Call:
        """As behind a load balancer, a replica that takes no connection is passed over."""
        call = await self._send(verb, hub, hang_up, about)
        if call.outcome == NOT_SENT:
            return await self._send(verb, HUBS[1 - HUBS.index(hub)], hang_up, about)
        return call

    async def _send(self, verb: str, hub: str, hang_up: float | None, about: Call | None) -> Call:
        timeout = self._random.choice(TIMEOUTS) if verb == "allocate" else DEFAULT_TIMEOUT
        path = f"/v1/namespaces/{NAMESPACE}/allocations"
        own_path = f"{path}/{self._id}"
        named: Json = {}
        if verb == "commit" and about:
            named = {"cluster": about.member, "gameServer": about.server}
        method, path, body = {
            "allocate": ("POST", path, self._allocation(timeout)),
            "commit": ("POST", f"{own_path}:commit", named),
            "get": ("GET", own_path, None),
            "release": ("DELETE", own_path, None),
        }[verb]
        endpoint, start, outcome, reply = self._sandbox.hubs[hub], now(), NOT_SENT, named
        hung_up = False
        try:
            async with asyncio.timeout(timeout + REPLY_GRACE):
                connection = await endpoint.connect()
            outcome = NO_REPLY
            patience = hang_up or timeout + REPLY_GRACE
            timer = asyncio.get_running_loop().call_later(patience, connection.hang_up)
            with endpoint.using(connection):
                try:
                    status = await connection.ask(method, path, body)
                    document = await connection.document()
                finally:
                    timer.cancel()
                    hung_up = bool(hang_up) and connection.has_hung_up
            outcome, reply = (OK, document) if status == 200 else (_reason(document), named)
        except BROKEN:
            pass
        finally:
            # A call that the end of the run cuts short may have had its effect too.
            expiry = reply.get("expireTime")
            call = Call(
                *(self._request.id, verb, hub, start, now(), outcome),
                state=reply.get("state", ""),
                member=reply.get("cluster", ""),
                server=reply.get("gameServer", ""),
                expires=from_timestamp(expiry) if expiry else 0,
                timeout=timeout,
                hung_up=hung_up,
            )
            self._history.add(call)
        if outcome == OK and verb != "release":
            self._id, self._game_address = reply["requestId"], _address(reply)
        return call

    def _allocation(self, timeout: float) -> Json:
        request = self._request
        body: Json = {"fleet": request.fleet, "timeout": f"{timeout}s"}
        if not request.anonymous:
            body["requestId"] = request.id
        if request.waits:
            body["waitForCapacity"] = True
        if request.hold:
            body["holdFor"] = f"{self._hold_for}s"
        if not request.seats:
            metadata = {"annotations": {fleets.ANNOTATION: request.id}}
            return body | {"metadata": metadata}
        room = {"seats": {"minAvailable": request.seats}}
        return body | {
            "selectors": [{"gameServerState": "ALLOCATED", "counters": room}, {"counters": room}],
            "counters": {"seats": {"action": "Increment", "amount": request.seats}},
            "lists": {"players": {"addValues": [request.id]}},
        }

    def _any_hub(self) -> str:
        return self._random.choice(HUBS)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def _address(reply: Json) -> tuple[str, int]:
    return reply["address"], reply["ports"][0]["port"]


def _reason(error: Json) -> str:
    reasons = (it["reason"] for it in error.get("details", []) if "reason" in it)
    reason = next(reasons, "UNKNOWN")
    return (
        f"{reason}: {error.get('message')}" if reason in ("UNKNOWN", "INVALID_REQUEST") else reason
    )
