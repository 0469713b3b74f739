"""Sets of stretches of time."""

from collections.abc import Iterable, Iterator
from math import inf

Span = tuple[float, float]


class Spans:
    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._spans: list[Span] = []
        for start, end in sorted(it for it in spans if it[0] < it[1]):
            if self._spans and start <= self._spans[-1][1]:
                start, earlier_end = self._spans.pop()
                end = max(end, earlier_end)
            self._spans.append((start, end))

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    def __or__(self, other: "Spans") -> "Spans":
        return Spans([*self, *other])

    def __invert__(self) -> "Spans":
        starts, ends = [-inf, *(end for _, end in self)], [*(start for start, _ in self), inf]
        return Spans(zip(starts, ends, strict=True))

    def __and__(self, other: "Spans") -> "Spans":
        return ~(~self | ~other)

    def extended(self, seconds: float) -> "Spans":
        return Spans((start, end + seconds) for start, end in self)

    def touches(self, start: float, end: float) -> bool:
        return any(low <= end and start <= high for low, high in self)

    def longest_gap(self, start: float, end: float) -> float:
        """The most seconds in a row, between two times, that lie outside every span."""
        longest = 0.0
        for low, high in self:
            if low >= end:
                break
            longest = max(longest, low - start)
            start = max(start, high)
        return max(longest, end - start)

    def end_of_gap(self, start: float, seconds: float) -> float:
        """When, after `start`, so many seconds in a row have first passed outside every span."""
        for low, high in self:
            if low - start >= seconds:
                break
            start = max(start, high)
        return start + seconds
