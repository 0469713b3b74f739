"""Reads the API's proto files with their comments. A line that it does not know is an error."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

IGNORED = re.compile(r"(syntax|package|import|reserved) .*;")
BLOCK = re.compile(r"(message|enum|service) (\w+) \{(\})?")
RPC = re.compile(r"rpc (\w+)\((\w+)\) returns \((stream )?(\w+)\);")
FIELD = re.compile(r"(?:(optional|repeated) )?(?:map<string, ([\w.]+)>|([\w.]+)) (\w+) = \d+;")
CONSTANT = re.compile(r"(\w+) = \d+;")


@dataclass
class Field:
    name: str
    type: str
    shape: str
    """Empty, "optional", "repeated" or "map"."""
    comment: str


@dataclass
class Block:
    kind: str
    comment: str
    fields: list[Field] = field(default_factory=list)
    """An enum's constants are fields without a type."""


@dataclass
class Rpc:
    name: str
    request: str
    reply: str
    streams: bool
    comment: str
    routes: list[list[str]]
    """A method and a path for each line "REST: METHOD PATH" of its comment."""


def camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def read(files: Iterable[Path]) -> tuple[list[Rpc], dict[str, Block]]:
    """A nested block's name is OUTER.INNER."""
    rpcs: list[Rpc] = []
    blocks: dict[str, Block] = {}
    scope: list[str] = []
    comment: list[str] = []
    for line in (line.strip() for file in files for line in file.read_text("utf-8").splitlines()):
        if line.startswith("//"):
            comment.append(line[2:].strip())
            continue
        routes = [text.split()[1:] for text in comment if text.startswith("REST: ")]
        text = " ".join(text for text in comment if text and not text.startswith("REST: "))
        comment = []
        if match := BLOCK.fullmatch(line):
            blocks[".".join([*scope, match[2]])] = Block(match[1], text)
            scope += [] if match[3] else [match[2]]
        elif line == "}":
            scope.pop()
        elif match := RPC.fullmatch(line):
            rpcs.append(Rpc(match[1], match[2], match[4], bool(match[3]), text, routes))
        elif match := FIELD.fullmatch(line):
            kind, owner = match[2] or match[3], ".".join(scope)
            kind = f"{owner}.{kind}" if f"{owner}.{kind}" in blocks else kind
            shape = "map" if match[2] else match[1] or ""
            blocks[owner].fields.append(Field(camel_case(match[4]), kind, shape, text))
        elif match := CONSTANT.fullmatch(line):
            blocks[".".join(scope)].fields.append(Field(match[1], "", "", text))
        elif line and not IGNORED.fullmatch(line):
            raise SystemExit(f"cannot describe this line of a proto file: {line}")
    return rpcs, blocks
