"""How many worker processes there should be. Nothing here does I/O or reads a clock."""

from __future__ import annotations

from typing import Final, NamedTuple

#: How long demand must stay below the fleet's size before the fleet shrinks.
QUIET: Final = 10.0


class Range(NamedTuple):
    least: int
    most: int

    def __str__(self) -> str:
        return str(self.least) if self.least == self.most else f"{self.least}..{self.most}"


#: Recent demand: when each size was last wanted. Sizes fall from first to last, so the first is the peak.
Memory = tuple[tuple[float, int], ...]


def scale(memory: Memory, now: float, depth: int, concurrency: int, size: Range, quiet: float) -> tuple[int, Memory]:
    """The most processes that the last `quiet` seconds have called for, and the memory to pass next time."""
    wanted = min(max(-(-depth // concurrency), size.least), size.most)
    memory = (*((at, count) for at, count in memory if count > wanted and now - at < quiet), (now, wanted))
    return memory[0][1], memory


def to_start(target: int, serving: int, draining: int, size: Range) -> int:
    """Draining processes count against the most, but never keep the fleet below its least."""
    return max(min(target, size.most - draining) - serving, size.least - serving, 0)
