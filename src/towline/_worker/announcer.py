"""Telling the log and the listeners what a worker did."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from towline._common import clock
from towline._common.stored import read_meta
from towline._jobs.events import Event, EventName, Listener, deliver
from towline._ops.transactions import LockedJobs
from towline._worker import logs
from towline._worker.attempt import Attempt

#: What failed attempts raised, by job id.
Exceptions = Mapping[int, BaseException | None]


class Announcer:
    def __init__(self, worker: str, listeners: Sequence[Listener]) -> None:
        self.worker = worker
        self._listeners = (logs.log_event, *listeners)

    @property
    def attentive(self) -> bool:
        """Whether anyone wants the routine events. If not, they are never made."""
        return len(self._listeners) > 1 or logs.logger.isEnabledFor(logging.DEBUG)

    def emit(self, event: Event) -> None:
        deliver(self._listeners, event)

    def changed(self, changes: LockedJobs, exceptions: Exceptions) -> None:
        if self.attentive or any(entry.error for _, entry in changes.happened):
            for event in changes.events():
                self.emit(replace(event, exception=exceptions.get(event.job_id or 0)) if event.error else event)

    def of_worker(self, name: EventName, **details: Any) -> None:
        self.emit(Event(name=name, at=datetime.now(UTC), worker=self.worker, **details))

    def started(self, attempt: Attempt) -> None:
        claim = attempt.claim
        waited = max(claim.started_at - max(claim.run_at, claim.created_at), 0) / clock.SECOND
        self._of_attempt("job.started", attempt, 0, waited=waited)

    def ended(self, name: EventName, attempt: Attempt, **details: Any) -> None:
        duration = time.monotonic() - attempt.began
        self._of_attempt(name, attempt, duration, duration=duration, **details)

    def _of_attempt(self, name: EventName, attempt: Attempt, elapsed: float, **details: Any) -> None:
        claim = attempt.claim
        self.emit(
            Event(
                name=name,
                at=clock.to_datetime(claim.started_at + clock.micros(elapsed)),
                job_id=claim.id,
                task=claim.task,
                queue=claim.queue,
                step=claim.step,
                attempt=claim.attempt,
                worker=self.worker,
                meta=read_meta(claim.meta),
                **details,
            )
        )
