"""What processes and API servers have spent."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from chaos.sandbox import Cluster

WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
# These are questions, and nothing is stored.
REVIEWS = ("tokenreviews", "subjectaccessreviews")


def cpu_seconds(pid: int) -> float:
    """By the clock that clock_getcpuclockid(3) names. /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def process_group(leader: int) -> list[int]:
    """A sandbox's process and its helpers, such as a store member and its etcd."""
    members = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError):
            if os.getpgid(int(entry.name)) == leader:
                members.append(int(entry.name))
    return members


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def memory(pid: int) -> dict[str, float]:
    """In MiB. `private` is what the process has written to, and no other can share."""
    text = "".join(Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "smaps_rollup"))
    sizes = {name: int(size) / 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
    return {"resident": sizes["VmRSS"], "peak": sizes["VmHWM"], "private": sizes["Anonymous"]}


def open_files(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def series(metrics: str, name: str) -> Iterator[tuple[dict[str, str], float]]:
    for labels, value in re.findall(rf"^{name}\{{(.*)\}} (\S+)$", metrics, re.MULTILINE):
        yield dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)


async def writes(cluster: Cluster) -> Counter[str]:
    """The API server's own count of the writes that it was asked for, such as `PUT gameservers`."""
    metrics = (await cluster.call("GET", "/metrics"))["message"]
    counts: Counter[str] = Counter()
    for labels, count in series(metrics, "apiserver_request_total"):
        if labels["verb"] in WRITES and labels["resource"] not in REVIEWS:
            resource = f"{labels['resource']}/{labels['subresource']}".rstrip("/")
            counts[f"{labels['verb']} {resource}"] += int(count)
    return counts


def writes_to(counts: Counter[str], resource: str) -> int:
    return sum(count for name, count in counts.items() if name.endswith(f" {resource}"))
