"""Finds which modules of a crate use which. Test code does not count."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The names from the crate's root down to a module, or to an item in it.
Name = tuple[str, ...]

NOT_CODE = re.compile(
    r"""//[^\n]*|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
# rustfmt ends a top-level item at a line that begins with its closing brace.
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\n(?:pub[^\n]*? )?mod \w+(?:;| \{.*?\n\})", re.DOTALL)
CHILD = re.compile(r"^(?:pub[^\n]*? )?mod (\w+);", re.MULTILINE)
USE = re.compile(r"^ *(pub[^\n]*? )?use ([^;]+);", re.MULTILINE)
# A lone word in lower case is a variable or a field, unless it is called.
PATH = re.compile(r"(?<![\w:])(?<![^.]\.)(?:\w+(?:::\w+)+|[A-Z]\w*|\w+(?=\())")
IMPL = re.compile(r"^impl(?:<.*?>)? (?:[\w:<>' ]+ for )?(\w+)(.*?)^\}", re.DOTALL | re.MULTILINE)
METHOD = re.compile(r"\bfn (\w+)")
METHOD_CALL = re.compile(r"\b(?:self\s*\.|Self::)(\w+)\(")


@dataclass
class Module:
    # What each `use` brings in, by the name that it has here.
    imports: dict[str, Name] = field(default_factory=dict)
    # Every path that the code spells out. A `pub use` that only passes an item on is not one.
    mentions: set[Name] = field(default_factory=set)
    # The methods that it defines, and those that it calls on `self`, each with its type's name.
    methods: set[tuple[str, str]] = field(default_factory=set)
    method_calls: set[tuple[str, str]] = field(default_factory=set)


def read_crate(root: Path) -> dict[Name, Module]:
    return dict(_read(root / "lib.rs", ()))


def dependencies(modules: dict[Name, Module]) -> set[tuple[Name, Name]]:
    """An item that is re-exported counts for the module that defines it."""
    found = {
        (user, owner)
        for user, module in modules.items()
        for path in module.mentions
        if (owner := _owner(modules, user, path)) is not None
    }
    # A type's methods may be spread over several files, which then use each other unseen.
    definers = {
        (_owner(modules, name, ("self", kind)), kind, method): name
        for name, module in modules.items()
        for kind, method in module.methods
    }
    for user, module in modules.items():
        for kind, method in module.method_calls - module.methods:
            key = (_owner(modules, user, ("self", kind)), kind, method)
            found.add((user, definers.get(key, user)))
    return {(user, used) for user, used in found if user != used}


def glob_importers(modules: dict[Name, Module]) -> list[Name]:
    """The modules that import `*` from their own crate, which hides what they use."""
    globs = ((name, it.imports["*"]) for name, it in modules.items() if "*" in it.imports)
    return [name for name, path in globs if _owner(modules, name, path) is not None]


def _read(file: Path, name: Name) -> Iterator[tuple[Name, Module]]:
    code, module = TEST_MODULE.sub("", NOT_CODE.sub("", file.read_text())), Module()
    for is_public, tree in USE.findall(code):
        for alias, path in _leaves(tree):
            module.imports[alias] = path
            if not is_public:
                module.mentions.add(path)
    body = CHILD.sub("", USE.sub("", code))
    module.mentions |= {tuple(path.split("::")) for path in PATH.findall(body)}
    for kind, block in IMPL.findall(body):
        module.methods |= {(kind, method) for method in METHOD.findall(block)}
        module.method_calls |= {(kind, method) for method in METHOD_CALL.findall(block)}
    yield name, module
    for child in CHILD.findall(code):
        flat = file.parent / f"{child}.rs"
        yield from _read(flat if flat.exists() else file.parent / child / "mod.rs", (*name, child))


def _leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """Gives each name that a `use` tree binds, with its whole path."""
    prefixes: list[Name] = [()]
    for leaf, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        spelled, _, alias = " ".join(leaf.split()).partition(" as ")
        path = prefixes[-1] + tuple(it for it in spelled.split("::") if it not in ("", "self"))
        if mark == "{":
            prefixes.append(path)
        elif spelled:
            yield alias or path[-1], path
        if mark == "}":
            prefixes.pop()


def _owner(modules: dict[Name, Module], start: Name, path: Name) -> Name | None:
    """The module that defines what `path` names in `start`. None for another crate's item."""
    here = start
    for position, word in enumerate(path):
        imported = modules[here].imports.get(word)
        if word == "crate":
            here = ()
        elif word == "super":
            here = here[:-1]
        elif (*here, word) in modules and (position + 1 < len(path) or imported is None):
            here = (*here, word)
        elif imported and (imported[0] != word or (*here, word) in modules):
            return _owner(modules, here, imported + path[position + 1 :])
        elif word != "self":
            return here if position else None
    # A module that is only named is not used yet. The paths that go through it will tell.
    return None
