"""Live output on its way from a handler to the store, and as a reader gets it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Chunk(Generic[T_co]):
    """One value that a job emitted, or the news that some were withdrawn.

    If `rewind_to` is not None, forget every value whose position is greater. Such a chunk's own `value` is None.
    """

    value: T_co
    #: It rises with each chunk, and is never used again. `follow(after=)` takes it.
    position: int
    rewind_to: int | None = None


class Count(msgspec.Struct, frozen=True):
    """How many values an attempt has emitted on one topic: in all, and outside `once`."""

    values: int = 0
    outside: int = 0

    def values_stored(self, repeats: int) -> int:
        """`repeats` is how many values earlier runs of the step emitted outside `once` and kept."""
        return self.values - min(self.outside, repeats)


class Segment(msgspec.Struct):
    """Consecutive values, as JSON, all from inside one call of `once` or all from outside. They are stored together."""

    values: list[str]
    inside: bool
    #: Up to and including these.
    end: Count

    def new_values(self, repeats: int) -> list[str]:
        return self.values if self.inside else self.values[max(repeats - (self.end.outside - len(self.values)), 0) :]


class Emitted(msgspec.Struct):
    """One attempt's values on one topic, up to `end`. `segments` has those that may not be stored yet."""

    topic: str
    segments: list[Segment]
    end: Count
    #: Whether some of the attempt's values are known to be stored.
    started: bool

    @property
    def size(self) -> int:
        return sum(len(value) for segment in self.segments for value in segment.values)
