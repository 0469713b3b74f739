"""Finds circles among a crate's modules."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from .imports import Name


def circles(dependencies: set[tuple[Name, Name]]) -> list[list[tuple[Name, Name]]]:
    """Gives a circle for each folder that has one, as the imports that close it.

    The entries of a folder are its files, its own mod.rs and its subfolders. A subfolder counts as
    a whole, so two folders may not use each other even through unrelated files.
    """
    folders: dict[Name, dict[Name, dict[Name, tuple[Name, Name]]]] = defaultdict(dict)
    for user, used in sorted(dependencies):
        depth = 0
        while user[: depth + 1] == used[: depth + 1]:
            depth += 1
        entries = folders[user[:depth]]
        entries.setdefault(user[: depth + 1], {})[used[: depth + 1]] = (user, used)
    found = []
    for entries in folders.values():
        try:
            TopologicalSorter(entries).prepare()
        except CycleError as error:
            found.append([entries[user][used] for user, used in pairwise(error.args[1][::-1])])
    return found
