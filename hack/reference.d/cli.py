"""docs/cli.md, from each command's help."""

import re
import subprocess
from collections.abc import Iterator

import markdown

CONVENTIONS = """\
Results go to standard output, and progress and errors to standard error. Colour is used only on a
terminal, and never when `NO_COLOR` is set. [The API](api.md#from-the-command-line) says how a
command finds the hub and its credentials."""

OPTION = re.compile(r" {2,6}(\S+(?:,? \S+)*)(?: {2,}(.*))?")


def help_of(binary: str, words: list[str]) -> tuple[str, str, dict[str, list[str]]]:
    """The summary, the usage, and each section's lines by its heading."""
    # Help shows the values of the variables that it reads, so it gets none.
    text = subprocess.check_output([binary, *words, "-h"], env={}, encoding="utf-8")
    summary, rest = text.split("\n\nUsage: ", 1)
    usage, *lines = rest.splitlines()
    sections: dict[str, list[str]] = {}
    section: list[str] = []
    for line in filter(None, lines):
        if line.startswith(" "):
            section.append(line)
        else:
            section = sections.setdefault(line.rstrip(":"), [])
    return summary, usage, sections


def entries(lines: list[str]) -> list[tuple[str, str]]:
    """Each name with its meaning, which is beside it or on the lines below."""
    found: list[tuple[str, str]] = []
    for line in lines:
        if match := OPTION.fullmatch(line):
            found.append((match[1], match[2] or ""))
        else:
            found[-1] = (found[-1][0], f"{found[-1][1]} {line}")
    return [entry for entry in found if entry[0] not in ("help", "-h, --help")]


def table(heading: str, lines: list[str]) -> str:
    rows = [(f"`{name}`", markdown.prose(meaning)) for name, meaning in entries(lines)]
    return markdown.table([heading, "Meaning"], rows) if rows else ""


def command(binary: str, words: list[str], shared: dict[str, str]) -> Iterator[str]:
    """`shared` has the first command to show each table, so that later ones can point to it."""
    summary, usage, sections = help_of(binary, words)
    name = " ".join(words)
    yield f"{'#' * (len(words) + 1)} {name}"
    yield f"{summary}: `{usage}`"
    if examples := sections.pop("Examples", []):
        yield "\n".join(["```sh", *(line.strip() for line in examples), "```"])
    subcommands = entries(sections.pop("Commands", []))
    sections.pop("Global options", None)
    repeated: dict[str, list[str]] = {}
    for heading, lines in sections.items():
        text = table(heading, lines)
        first = shared.setdefault(text, name)
        if first != name and len(entries(lines)) > 2:
            repeated.setdefault(first, []).append(heading)
        else:
            yield text
    for first, headings in repeated.items():
        yield f"{', '.join(headings)}: as for [`{first}`](#{first.replace(' ', '-')})."
    for subcommand, _ in subcommands:
        yield from command(binary, [*words, subcommand], shared)


def page(binary: str) -> str:
    _, _, sections = help_of(binary, [])
    commands = entries(sections["Commands"])
    index = [(f"[`{name}`](#{name})", summary) for name, summary in commands]
    parts = [
        CONVENTIONS,
        markdown.table(["Command", "Does"], index),
        "## Global options",
        table("Option", sections["Global options"]),
        "## Exit codes",
        table("Code", sections["Exit codes"]),
    ]
    shared: dict[str, str] = {}
    for name, _ in commands:
        parts += command(binary, [name], shared)
    return markdown.page("The command line", "`roadstead --help`", parts)
