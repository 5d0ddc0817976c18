"""Telling the log and the listeners what a worker did."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from towline._client.awaited import Awaited, flush
from towline._common import clock
from towline._common.stored import read_meta
from towline._jobs.events import Event, EventName, Listener, deliver, must_await
from towline._ops.transactions import LockedJobs
from towline._worker import logs
from towline._worker.attempt import Attempt


class Announcer:
    def __init__(self, worker: str, listeners: Sequence[Listener], of_client: Sequence[Listener]) -> None:
        self.worker = worker
        self.listeners = list(map(_on_this_loop, listeners))
        #: Those that hear what handlers do through `ctx.client`.
        self.for_handlers = [*self.listeners, *(_on_this_loop(each) for each in of_client if each not in listeners)]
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
        await flush(self.for_handlers)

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


def _on_this_loop(listener: Listener) -> Listener:
    if must_await(listener):
        return Awaited(listener, asyncio.get_running_loop(), contextvars.copy_context())
    return listener
