"""How a handler learns that it should stop."""

from __future__ import annotations

import threading
from contextlib import suppress

from towline._common import clock
from towline._common.errors import Aborted
from towline._jobs.outcome import Reason
from towline._worker.attempt import Attempt


class _Signal:
    __slots__ = ("_attempt",)

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def aborted(self) -> bool:
        """Whether this attempt has been told to stop. Nothing that it does from then on is committed."""
        return self._attempt.control.reason is not None

    @property
    def reason(self) -> Reason | None:
        """Why it was aborted, or None."""
        return self._attempt.control.reason

    @property
    def draining(self) -> bool:
        """Whether the worker has begun to stop. A long handler can save its place and reschedule itself."""
        return self._attempt.host.draining

    def check(self) -> None:
        """Raise `Aborted` if it has been aborted."""
        if reason := self._attempt.control.reason:
            raise Aborted(reason)


class Signal(_Signal):
    """`ctx.signal` in a `def` handler. A thread cannot be stopped, so a long one should ask."""

    __slots__ = ()

    def wait(self, timeout: clock.Duration | None = None) -> bool:
        """Sleep until the timeout or an abort. True if it was aborted."""
        seconds, aborted = _seconds(timeout), threading.Event()
        unwatch = self._attempt.control.watch(aborted.set)
        try:
            return aborted.wait(seconds)
        finally:
            unwatch()


class AsyncSignal(_Signal):
    """`ctx.signal` in an `async def` handler, which an abort also cancels."""

    __slots__ = ()

    async def wait(self, timeout: clock.Duration | None = None) -> bool:
        """Sleep until the timeout or an abort. True if it was aborted; it then returns instead of being cancelled."""
        import asyncio

        seconds, aborted, loop = _seconds(timeout), asyncio.Event(), asyncio.get_running_loop()
        unwatch = self._attempt.control.watch(lambda: loop.call_soon_threadsafe(aborted.set))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await aborted.wait()
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or self._attempt.control.interrupt != task.cancel or not self.aborted or task.uncancel():
                raise  # not our cancellation, or not ours alone
        finally:
            unwatch()
        return self.aborted


def _seconds(timeout: clock.Duration | None) -> float | None:
    seconds = None if timeout is None else clock.seconds(timeout, "timeout")
    return None if seconds is None or seconds > threading.TIMEOUT_MAX / 2 else seconds
