"""The log records that are kept with a job: one entry in its journal for each attempt that logged."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Final

import msgspec

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.row import Row
from towline._ops import views
from towline._store.contract import StoreTransaction
from towline._store.values import JournalEntry

_KIND: Final = "log"
_ATTEMPTS_KEPT: Final = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class LogEntry:
    """One record that a handler logged. `level` is a name such as "INFO", and `message` ends with any traceback."""

    at: datetime
    step: int
    attempt: int
    level: str
    logger: str
    message: str


class StoredRecord(msgspec.Struct):
    at: int
    attempt: int
    level: str
    logger: str
    message: str


def put(db: StoreTransaction, row: Row, log: str) -> Op[None]:
    """Keep the log, a JSON list of `StoredRecord`, of the attempt that is about to end. The job must be locked."""
    yield from db.put_journal([JournalEntry(row.id, _KIND, "", row.runs, row.step, log)])
    if row.runs >= _ATTEMPTS_KEPT:
        yield from db.trim_journal(row.id, _KIND, "", row.runs - _ATTEMPTS_KEPT + 1)


def read(db: StoreTransaction, job_id: int) -> Op[list[LogEntry]]:
    yield from views.row(db, job_id, payloads=False)  # it raises if there is no such job
    return [
        LogEntry(
            at=clock.to_datetime(record.at),
            step=entry.step,
            attempt=record.attempt,
            level=record.level,
            logger=record.logger,
            message=record.message,
        )
        for entry in (yield from db.journal(job_id, _KIND))
        for record in msgspec.json.decode(entry.value, type=list[StoredRecord])
    ]
