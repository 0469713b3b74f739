"""Figures, each with its value in every run. They are saved as they come."""

import json
import math
from pathlib import Path
from statistics import median


def percentile(values: list[float], share: float) -> float:
    """By nearest rank, so p99 of fewer than 100 values is the largest."""
    return sorted(values)[max(math.ceil(share * len(values)) - 1, 0)]


def _text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sections: dict[str, dict[str, list[float]]] = {}
        self._printed: set[str] = set()

    def add(self, section: str, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._sections.setdefault(section, {}).setdefault(name, []).append(value)
        self._path.write_text(json.dumps(self._sections, indent=1) + "\n")

    def print_new(self) -> None:
        """The median of each figure, then its lowest and highest."""
        for section, figures in self._sections.items():
            if section in self._printed:
                continue
            self._printed.add(section)
            print(f"\n{section}")
            for name, values in figures.items():
                spread = f"({_text(min(values))} to {_text(max(values))})" * (len(values) > 1)
                print(f"  {name:<52}{_text(median(values)):>9}  {spread}".rstrip(), flush=True)
