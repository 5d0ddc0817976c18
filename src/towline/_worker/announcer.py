"""Telling the log and the listeners what a worker did."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from towline._common import clock
from towline._common.stored import read_meta
from towline._jobs.events import Event, EventName, Listener, deliver
from towline._ops.transactions import LockedJobs
from towline._worker import logs
from towline._worker.attempt import Attempt


class Announcer:
    def __init__(self, worker: str, listeners: Iterable[Listener]) -> None:
        self.worker = worker
        self.listeners = [_Awaited(each) if inspect.iscoroutinefunction(each) else each for each in listeners]
        self._all = (logs.log_event, *self.listeners)
        self.check_log_level()

    def check_log_level(self) -> None:
        logs.logger.disabled = False
        #: Whether anyone wants the routine events. If not, they are never made.
        self.verbose = bool(self.listeners) or logs.logger.isEnabledFor(logging.DEBUG)

    def emit(self, event: Event) -> None:
        deliver(self._all, event)

    def changed(self, jobs: LockedJobs, exceptions: Mapping[int, BaseException | None]) -> None:
        """`exceptions` are what failed attempts raised, by job id."""
        if self.verbose or any(entry.error for _, entry in jobs.happened):
            for event in jobs.events():
                self.emit(replace(event, exception=exceptions.get(event.job_id or 0)) if event.error else event)

    def of_worker(self, name: EventName, **details: Any) -> None:
        self.emit(Event(name=name, at=datetime.now(UTC), worker=self.worker, **details))

    def started(self, attempt: Attempt) -> None:
        self._of_attempt("job.started", attempt, None)

    def ended(self, name: EventName, attempt: Attempt, reason: str | None = None) -> None:
        self._of_attempt(name, attempt, time.monotonic() - attempt.began, reason)

    async def flush(self) -> None:
        """Wait until the `async def` listeners have heard everything."""
        await asyncio.sleep(0)
        if running := [each.running for each in self.listeners if isinstance(each, _Awaited) and each.running]:
            await asyncio.wait(running)

    def _of_attempt(self, name: EventName, attempt: Attempt, duration: float | None, reason: str | None = None) -> None:
        for claim in attempt.claims:
            waited = max(claim.started_at - max(claim.run_at, claim.created_at), 0) / clock.SECOND
            self.emit(
                Event(
                    name=name,
                    at=clock.to_datetime(claim.started_at + clock.micros(duration or 0)),
                    job_id=claim.id,
                    task=claim.task,
                    queue=claim.queue,
                    step=claim.step,
                    attempt=claim.attempt,
                    worker=self.worker,
                    waited=waited if duration is None else None,
                    duration=duration,
                    reason=reason,
                    meta=read_meta(claim.meta),
                )
            )


class _Awaited:
    """An `async def` listener. It hears events in order, in a task of its own on the worker's loop."""

    def __init__(self, listener: Any) -> None:
        self.running: asyncio.Task[None] | None = None
        self._listener, self._loop = listener, asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._events: deque[Event] = deque()

    def __call__(self, event: Event) -> None:
        self._events.append(event)
        with suppress(RuntimeError):  # the worker has stopped
            self._loop.call_soon_threadsafe(self._start, context=self._context)

    def _start(self) -> None:
        if not self.running or self.running.done():
            self.running = self._loop.create_task(self._deliver())

    async def _deliver(self) -> None:
        while self._events:
            event = self._events.popleft()
            try:
                await self._listener(event)
            except Exception:
                logs.logger.exception("the listener %r failed on %s", self._listener, event.name)
