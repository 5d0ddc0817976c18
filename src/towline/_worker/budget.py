"""Keeps work that may find nothing to a small share of the loop's time."""

from __future__ import annotations

import time
from typing import Final

_BURST: Final = 0.03


class Budget:
    """A little time may be spent at once; past that, only `share` of it.

    Nothing is put off for more than `longest`, since time spent waiting on a busy machine is no measure of the work.
    """

    def __init__(self, share: float = 0.03, longest: float = 5.0) -> None:
        self._share, self._longest = share, longest
        #: When, on the monotonic clock, it may be done again.
        self.ready_at = 0.0

    def spend(self, since: float, weight: float = 1) -> None:
        now = time.monotonic()
        start = max(self.ready_at, now - _BURST / self._share)
        self.ready_at = min(start + (now - since) * weight / self._share, now + self._longest)
