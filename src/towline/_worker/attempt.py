"""One run of a step, as both its handler and the worker's loop see it."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, TypeAlias

from towline._jobs.events import Event
from towline._jobs.outcome import Outcome
from towline._jobs.row import Claim
from towline._notify.contract import Wake

if TYPE_CHECKING:
    import asyncio

    from towline._worker.handlers import Handler
    from towline._worker.host import Host
    from towline._worker.transactions import OpenTransaction

Reason: TypeAlias = Literal[
    "taken_by_another_worker", "already_completed", "not_found", "error", "cancelled", "timeout", "shutdown"
]

#: How long an aborted handler has to clean up before its job goes on without it.
GRACE: Final = 1.0

_WATCHERS = threading.Lock()


class Receipt(NamedTuple):
    """What a handler's own transaction stored. `events` is None for a plain completion."""

    events: list[Event] | None
    wake: Wake


class Attempt:
    # Most attempts set few of these, so the class holds their defaults.
    #: Why it was told to stop.
    reason: Reason | None = None
    #: Set from when its own transaction starts to store its outcome.
    committing = False
    #: How it ended, unless that is in `receipt`.
    outcome: Outcome | None = None
    receipt: Receipt | None = None
    exception: BaseException | None = None
    #: Set once the loop has taken its result, or has given up waiting for one.
    reported = False
    transaction: OpenTransaction | None = None
    #: What each middleware yielded, by its id.
    values: dict[int, Any] | None = None
    #: Stops it by force, where that is possible.
    interrupt: Callable[[], object] | None = None
    timer: asyncio.TimerHandle | None = None
    _watchers: tuple[Callable[[], object], ...] = ()

    def __init__(self, claim: Claim, handler: Handler, host: Host, began: float) -> None:
        self.claim = claim
        self.handler = handler
        self.host = host
        self.began = began  # on the monotonic clock

    def abort(self, reason: Reason) -> None:
        """From any thread. The first reason stands."""
        with _WATCHERS:
            if self.reason:
                return
            self.reason = reason
        for watcher in self._watchers:
            with suppress(RuntimeError):  # its loop has closed
                watcher()
        if self.interrupt:
            self.interrupt()
        if self.transaction and not self.committing:
            self.transaction.interrupt()

    def let_go(self, *, keep_frames: bool = False) -> None:
        """An exception and its frames form a cycle, which would keep a handler's locals until a collection."""
        exception, self.exception, seen = self.exception, None, set()
        while exception is not None and id(exception) not in seen and not keep_frames:
            seen.add(id(exception))
            traceback.clear_frames(exception.__traceback__)
            exception = exception.__cause__ or exception.__context__

    def watch(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Call back on an abort, at once if there has been one. Returns how to stop watching."""
        with _WATCHERS:
            self._watchers += (callback,)
            aborted = self.reason
        if aborted:
            callback()

        def unwatch() -> None:
            with _WATCHERS:
                self._watchers = tuple(each for each in self._watchers if each is not callback)

        return unwatch
