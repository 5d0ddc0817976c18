"""Logging: events as log lines, and a job's id and task on whatever its handler logs. `kept_log.py` keeps logs."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from functools import cache
from typing import Any, Final

from towline._common.text import printable
from towline._jobs.events import Event
from towline._jobs.row import Claim

logger = logging.getLogger("towline")
current: ContextVar[Claim | None] = ContextVar("towline_claim", default=None)

_LEVELS: Final = {
    "job.dead": logging.ERROR,
    "job.failed": logging.WARNING,
    "job.fell_back": logging.WARNING,
    "job.reaped": logging.WARNING,
    "job.aborted": logging.WARNING,
    "worker.stalled": logging.WARNING,
    "worker.disconnected": logging.WARNING,
}


def log_event(event: Event) -> None:
    level = _LEVELS.get(event.name, logging.DEBUG if event.job_id else logging.INFO)
    logger.disabled = False  # `dictConfig` disables every logger that it was not told of, and so would hide failures
    if not logger.isEnabledFor(level):
        return
    subject = f"job {event.job_id} ({event.task})" if event.job_id else f"worker {event.worker}"
    line = f"{subject} {event.name.partition('.')[2].replace('_', ' ')}"
    if event.error and event.attempt:
        line += f" on attempt {event.attempt}"
    if detail := event.error or event.reason:
        line += f": {detail}"
    lines = [line]
    if event.error and event.error.traceback and level > logging.INFO:
        # Indented, so that nothing in a message can pass for a log line of its own.
        lines += (f"  {each}" for each in event.error.traceback.rstrip().split("\n"))
    extra = {"event": event.name, **({"job_id": event.job_id, "task": event.task} if event.job_id else {})}
    logger.log(level, "%s", "\n".join(map(printable, lines)), extra=extra)


class _Overridable(dict[str, Any]):
    """A record's attributes. `logging` refuses an `extra` that is already one, and must not refuse for ours."""

    def __contains__(self, key: object) -> bool:
        return key not in ("job_id", "task") and super().__contains__(key)


@cache
def stamp_records() -> None:
    make = logging.getLogRecordFactory()

    def make_stamped(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if claim := current.get():
            record.__dict__ = _Overridable(record.__dict__, job_id=claim.id, task=claim.task)
        return record

    logging.setLogRecordFactory(make_stamped)
