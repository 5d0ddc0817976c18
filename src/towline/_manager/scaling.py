"""How many worker processes there should be. Nothing here does I/O or reads a clock."""

from __future__ import annotations

from typing import NamedTuple


class Range(NamedTuple):
    least: int
    most: int

    def __str__(self) -> str:
        return str(self.least) if self.least == self.most else f"{self.least}..{self.most}"


#: Recent demand: when each size was last wanted. Sizes fall from first to last, so the first is the peak.
Demand = tuple[tuple[float, int], ...]


def scale(demand: Demand, now: float, backlog: int, concurrency: int, size: Range, quiet: float) -> tuple[int, Demand]:
    """The most processes that the last `quiet` seconds have called for, and the demand to pass next time."""
    wanted = min(max(-(-backlog // concurrency), size.least), size.most)
    demand = (*((at, count) for at, count in demand if count > wanted and now - at < quiet), (now, wanted))
    return demand[0][1], demand


def to_start(target: int, serving: int, draining: int, size: Range) -> int:
    """Draining processes count against the most, but never keep the fleet below its least."""
    return max(min(target, size.most - draining) - serving, size.least - serving, 0)
