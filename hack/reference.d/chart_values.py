"""docs/chart-values.md, from each chart's values.yaml and the comments in it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import markdown

INTRODUCTION = """\
Each chart's schema refuses an unknown or malformed value. [Install](install.md#values) says which
values a production cluster should set."""

# For values whose name is that of the Kubernetes field that they fill.
PLAIN = {
    "As in a pod.": "nodeSelector tolerations affinity topologySpreadConstraints priorityClassName",
    "As in a container.": "pullPolicy requests limits",
    "As in a Service.": "port loadBalancerClass loadBalancerSourceRanges externalTrafficPolicy",
    "As in a PodDisruptionBudget.": "maxUnavailable",
    "Added to the object.": "labels annotations",
    "Added to each pod.": "podLabels podAnnotations",
    "Added to the container's own.": "extraArgs extraEnv",
}

ENTRY = re.compile(r"( *)([\w./-]+):(?: +(.+))?")


class Value(NamedTuple):
    path: str
    default: str
    choices: str
    meaning: str


def choices(schema: dict[str, Any], path: list[str]) -> str:
    for key in path:
        schema = schema.get("properties", {}).get(key, {})
    return ", ".join(f"`{choice}`" for choice in schema.get("enum", []) if choice != "")


def values(chart: Path) -> list[Value]:
    """Reads block mappings whose other values each fit on one line."""
    schema = json.loads((chart / "values.schema.json").read_text("utf-8"))
    found: list[Value] = []
    path: list[str] = []
    comment: list[str] = []
    for line in filter(str.strip, (chart / "values.yaml").read_text("utf-8").splitlines()):
        if line.lstrip().startswith("#"):
            comment.append(line.lstrip("# "))
            continue
        if not (entry := ENTRY.fullmatch(line)):
            raise SystemExit(f"{chart.name}/values.yaml: expected KEY: VALUE on one line: {line}")
        indent, key, default = entry.groups()
        path[len(indent) // 2 :] = [key]
        plain = [meaning for meaning, keys in PLAIN.items() if key in keys.split()]
        meaning = markdown.prose(" ".join(comment or plain))
        if default or comment:
            found.append(Value(f"`{'.'.join(path)}`", f"`{default}`" if default else "", choices(schema, path), meaning))
        comment = []
    return found


def page(root: Path) -> str:
    hub, agent = (values(root / f"charts/roadstead-{role}") for role in ("hub", "agent"))
    groups = {
        "Both charts": [value for value in hub if value in agent],
        "roadstead-hub": [value for value in hub if value not in agent],
        "roadstead-agent": [value for value in agent if value not in hub],
    }
    parts = [INTRODUCTION]
    for title, rows in groups.items():
        parts += [f"## {title}", markdown.table(["Value", "Default", "One of", "Meaning"], rows)]
    return markdown.page("Chart values", "each chart's values.yaml", parts)
