"""What the three executors share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from towline._worker.attempt import Attempt, Result

#: Takes an attempt's result, once, from any thread.
Finish: TypeAlias = Callable[[Attempt, Result], None]


class HandlerExecutor(Protocol):
    def start(self, attempt: Attempt) -> None:
        """On the worker's loop. It never blocks; the result goes to the `Finish` that the executor was made with."""

    async def close(self) -> None:
        """Whatever is still running has been aborted, and is not waited for."""
