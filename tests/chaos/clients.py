"""Matchmakers. Each request id has one, whose choices follow from the seed and its number."""

import asyncio
import random
from contextlib import suppress

from . import fleets
from .history import NO_REPLY, NOT_SENT, OK, Call, History, Request, from_timestamp, now
from .sandbox import HUBS, NAMESPACE, Sandbox
from .wire import BROKEN, Json

# A whole server that is played on costs the control plane a pod. Seats and dropped holds do not.
MIX = {"server": 14, "held-server": 22, "seats": 48, "held-seats": 16}
PASSING = {NO_REPLY, NOT_SENT, "UNREACHABLE", "OVERLOADED", "DEADLINE"}
ALLOCATE_TRIES = 4
# The rest are seconds.
TIMEOUTS = (0.5, 2, 2, 5)
HOLDS = (1, 3, 3, 6)
# That of a call which has no `timeout` field.
DEFAULT_TIMEOUT = 10
REPLY_GRACE = 2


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


class Matchmaker:
    def __init__(
        self,
        number: int,
        seed: int,
        mix: dict[str, int],
        sandbox: Sandbox,
        history: History,
        closing: asyncio.Event,
        throttle: Throttle,
    ) -> None:
        self._random = random.Random(f"{seed}/{number}")
        self._sandbox, self._history, self._closing = sandbox, history, closing
        [kind] = self._random.choices(list(mix), list(mix.values()))
        seats = self._random.choice((1, 1, 2, 3)) if kind.endswith("seats") else 0
        self._request = Request(f"r{number}", seats, hold=kind.startswith("held"))
        self._hold_for = self._random.choice(HOLDS)
        self._throttle = throttle
        self._lost_a_reply = False
        self.was_served = False
        self.is_playing = False

    async def run(self) -> None:
        self._history.add(self._request)
        self._throttle.asking += 1
        answer = await self._obtain()
        self._throttle.asking -= 1
        if answer is None:
            # After a plain refusal the caller owes nothing: the hub must give back what it took.
            if self._lost_a_reply and not self._request.hold:
                await self._insist("release")
            return
        self.was_served = True
        if not self._request.hold:
            await self._play(answer)
        elif self._chance(0.4):
            await asyncio.sleep(self._random.uniform(0, 1.2))
            committed = await self._insist("commit", answer)
            if committed.outcome == OK:
                await self._play(committed)
        elif self._chance(0.4):
            await self._insist("release")

    async def _obtain(self) -> Call | None:
        for _ in range(self._random.randint(1, ALLOCATE_TRIES)):
            # Some callers ask both replicas at once, and some hang up at once.
            hubs = HUBS if self._chance(0.1) else [self._random.choice(HUBS)]
            hang_up = self._random.uniform(0.002, 0.1) if self._chance(0.04) else None
            calls = await asyncio.gather(*(self._call("allocate", it, hang_up) for it in hubs))
            self._throttle.note(calls[0])
            if answer := next((call for call in calls if call.outcome == OK), None):
                return answer
            await asyncio.sleep(self._random.uniform(0.1, 1.5))
        return None

    async def _play(self, answer: Call) -> None:
        """Most matches are short. Some outlast several faults, and a few the run."""
        if self._chance(0.2):
            await self._ask_again(answer)
        stays = self._chance(0.01)
        longest = 25 if self._chance(0.15) else 2
        self.is_playing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(None if stays else self._random.uniform(0, longest)):
                await self._closing.wait()
        self.is_playing = False
        if stays or longest > 2 or self._chance(0.1):
            await self._ask_again(answer)
        if not stays:
            await self._insist("release")

    async def _ask_again(self, answer: Call) -> None:
        verb = "commit" if self._request.hold else self._random.choice(("allocate", "get"))
        await self._call(verb, self._random.choice(HUBS), about=answer)

    async def _insist(self, verb: str, about: Call | None = None) -> Call:
        """Only the end of the run bounds this."""
        while True:
            call = await self._call(verb, self._random.choice(HUBS), about=about)
            if call.outcome not in PASSING:
                return call
            await asyncio.sleep(self._random.uniform(0.3, 1.5))

    async def _call(
        self, verb: str, hub: str, hang_up: float | None = None, about: Call | None = None
    ) -> Call:
        timeout = self._random.choice(TIMEOUTS) if verb == "allocate" else DEFAULT_TIMEOUT
        path = f"/v1/namespaces/{NAMESPACE}/allocations"
        own_path = f"{path}/{self._request.id}"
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
        try:
            async with asyncio.timeout(REPLY_GRACE):
                connection = await endpoint.connect()
            outcome = NO_REPLY
            with endpoint.using(connection):
                async with asyncio.timeout(hang_up or timeout + REPLY_GRACE):
                    status = await connection.ask(method, path, body)
                    document = await connection.document()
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
            )
            self._history.add(call)
        self._lost_a_reply |= outcome == NO_REPLY
        return call

    def _allocation(self, timeout: float) -> Json:
        request = self._request
        body: Json = {"requestId": request.id, "timeout": f"{timeout}s"}
        if request.hold:
            body["holdFor"] = f"{self._hold_for}s"
        if not request.seats:
            metadata = {"annotations": {fleets.ANNOTATION: request.id}}
            return body | {"fleet": fleets.WHOLE, "metadata": metadata}
        room = {"seats": {"minAvailable": request.seats}}
        return body | {
            "fleet": fleets.SHARED,
            "selectors": [{"gameServerState": "ALLOCATED", "counters": room}, {"counters": room}],
            "counters": {"seats": {"action": "Increment", "amount": request.seats}},
            "lists": {"players": {"addValues": [request.id]}},
        }

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def _reason(error: Json) -> str:
    reasons = (it["reason"] for it in error.get("details", []) if "reason" in it)
    reason = next(reasons, "UNKNOWN")
    return (
        f"{reason}: {error.get('message')}" if reason in ("UNKNOWN", "INVALID_REQUEST") else reason
    )
