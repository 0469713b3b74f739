"""What callers notice when a member's leading agent stops on purpose."""

import asyncio
from itertools import pairwise

from .fleets import arena
from .rig import MEMBER, Rig

RATE = 100
SECONDS = 5
STOP_AFTER = 1.5


async def handover(rig: Rig) -> None:
    """The leading agent stops amid a steady load, for which no other member has servers."""
    fleet = await arena(rig, rig.options.handover)

    async def stop(leader: str) -> None:
        await asyncio.sleep(STOP_AFTER)
        await rig.sandbox.order("stop", leader)

    for _ in rig.runs():
        leader, count = await rig.leader(), min(RATE * SECONDS, fleet.size)
        try:
            sent, _ = await asyncio.gather(rig.allocate(fleet.request, count, RATE), stop(leader))
        finally:
            await rig.sandbox.order("start", leader)
        answers = sorted(call.sent + call.took for call in sent.calls)
        figures = {
            "requests that failed": len(sent.errors()),
            "p50 ms": sent.milliseconds(0.5),
            "slowest request, ms": sent.milliseconds(1),
            "longest time without an answer, ms": 1000 * max(b - a for a, b in pairwise(answers)),
        }
        rig.results.add(f"A change of leader with {fleet.size:,} servers", figures)
        sent.flawless()
        await rig.members_are_usable([MEMBER])
        await fleet.restore(sent)
