"""Measures Roadstead on a sandbox, and prints each figure's median and range over the runs.

Exits with 1 if a measure could not be taken, or a call failed or got another's server."""

import argparse
import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from chaos.sandbox import running

from .games import games, writes
from .growth import churn, estimator, scale
from .handover import handover
from .history import history
from .hub import hub
from .lives import lives, reuse
from .overload import MOST_SERVERS, overload
from .results import Results
from .rig import Rig
from .speed import dark, drain, rates, seats, turnover

Measure = Callable[[Rig], Awaitable[None]]
# In the default order. The large fleet comes late, since its pods slow the others.
MEASURES: dict[str, Measure] = {
    it.__name__: it
    for it in (
        *(games, writes, lives, dark, turnover, drain, rates, seats, reuse, overload, hub),
        *(estimator, handover, scale, history, churn),
    )
}
PODS_PER_NODE = 250
# For the small fleets.
SPARE_NODES = 10


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def positives(text: str) -> list[int]:
    return sorted(positive(it) for it in text.split(","))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hack/bench",
        description=__doc__,
        epilog="measures:" + "".join(f"\n  {name:<11}{it.__doc__}" for name, it in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="default: all but churn")
    for flag, kind, default, meaning in (
        ("--runs", positive, "3", "runs of each measure"),
        ("--servers", positive, "2000", "servers to drain, seats to take, and matches to play"),
        ("--seconds", positive, "10", "length of a steady load, which has 10 requests at least"),
        ("--store-members", positive, "1", "members of the store, which share one disk"),
        ("--rates", positives, "1,5,100,500", "rates: requests a second"),
        ("--seats", positives, "64,1000", "seats: a server's capacity"),
        ("--lives", positive, "1000", "lives: servers in a run"),
        ("--handover", positive, "10000", "handover: servers"),
        ("--members", positives, "2,100", "hub: members"),
        ("--calls", positive, "30000", "hub: calls in a run"),
        ("--sizes", positives, "2000,10000,20000", "scale: servers"),
        ("--records", positives, "1000,1000000", "history: records"),
        ("--minutes", positive, "30", "churn: its length"),
    ):
        meaning += f" ({default})"
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=meaning)
    parser.add_argument("--sandbox", type=Path, metavar="DIR", help="use this running sandbox")
    parser.add_argument("--agones", type=Path, metavar="FILE", help="drain: an allocator of Agones")
    options = parser.parse_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"no such measure: {', '.join(sorted(unknown))}")
    if options.agones and not options.sandbox:
        parser.error("--agones needs --sandbox, on one of whose members that allocator runs")
    options.measures = options.measures or [name for name in MEASURES if name != "churn"]
    return options


async def measure(options: argparse.Namespace, folder: Path) -> list[str]:
    """Returns the measures that failed."""
    binary, results, failed = os.environ["ROADSTEAD"], Results(folder / "results.json"), []
    directory = (options.sandbox or folder / "sandbox").resolve()
    async with AsyncExitStack() as stack:
        if not options.sandbox:
            most = max([options.servers, *(options.sizes if "scale" in options.measures else [])])
            most = max(most, MOST_SERVERS * ("overload" in options.measures))
            most = max(most, options.handover * ("handover" in options.measures))
            nodes = most // PODS_PER_NODE + SPARE_NODES
            flags = (f"--store-members={options.store_members}",)
            await stack.enter_async_context(running(binary, directory, nodes, more_flags=flags))
        rig = Rig(binary, directory, options, results)
        for name in options.measures:
            began, outcome = time.monotonic(), "done"
            try:
                await MEASURES[name](rig)
            except Exception as failure:
                failed.append(name)
                outcome = f"FAILED ({type(failure).__name__}: {failure})"
            results.print_new()
            print(f"\n=== {name}: {outcome} after {time.monotonic() - began:.0f} s", flush=True)
    return failed


def main() -> int:
    options, folder = parse_arguments(), Path(os.environ["BENCH_DIR"])
    folder.mkdir(parents=True, exist_ok=True)
    failed = asyncio.run(measure(options, folder))
    print(f"Every run's values are in {folder / 'results.json'}.")
    if failed:
        print(f"These failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
