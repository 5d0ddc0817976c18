"""A job's inbox: a series in its journal for each topic, numbered by the count of messages in the job's `extra`."""

from __future__ import annotations

from typing import Final

import msgspec
from msgspec.structs import replace

from towline._common.errors import InvalidJob, JobNotFound
from towline._common.stored import digest, write
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.job import JobFinished
from towline._jobs.states import FINISHED, SCHEDULED
from towline._ops import views
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._store.values import JournalEntry, JournalSpan

UNREAD: Final = "message"
SET_ASIDE: Final = "bad message"
_KEYS: Final = "message key"
MOST_UNREAD: Final = 10_000
_MOST_SET_ASIDE: Final = 100


class StoredMessage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its JSON is part of the stored format."""

    topic: str
    at: int
    value: str  # JSON
    #: Why it was set aside, if it was.
    problem: str | None = None


decode: Final = msgspec.json.Decoder(StoredMessage).decode


def send(jobs: LockedJobs, job_id: int, topic: str, value: str, key: str | None) -> Op[bool]:
    """Keep a message, and wake the job if it is parked for one. False if the key was sent before."""
    db, rows = jobs.db, (yield from jobs.lock([job_id]))
    if not rows:
        raise JobNotFound(job_id)
    [row], name = rows, None if key is None else digest(key.encode(), 16)
    found = extra.read(row.extra, row.step)
    full = found.messages >= MOST_UNREAD and (yield from db.count_journal(job_id, UNREAD)) >= MOST_UNREAD
    if full or row.state in FINISHED:
        if name and (yield from _first(db, job_id, _KEYS, name, 0)):
            return False
        if row.state in FINISHED:
            raise JobFinished(f"job {job_id} is already {row.state}", (yield from views.get(db, job_id)))
        raise InvalidJob(
            f"job {job_id} has {MOST_UNREAD:,} unread messages, which is the most; let it catch up, send fewer and "
            "larger ones, or enqueue a job for each"
        )
    if name and not (yield from db.add_to_journal(JournalEntry(job_id, _KEYS, name, 0, 0, write(found.messages)))):
        return False
    jobs.journal.append(
        JournalEntry(job_id, UNREAD, topic, found.messages, 0, write(StoredMessage(topic, jobs.now, value)))
    )
    row.extra = write(replace(found, messages=found.messages + 1))
    if row.state == SCHEDULED and found.parked and found.parked.topic == topic:
        jobs.wake_parked(row)
    return True


def oldest(db: StoreTransaction, job_id: int, topic: str, start: int = 0) -> Op[JournalEntry | None]:
    """It needs no lock: later messages have higher numbers, and only the job's own attempt takes any."""
    return _first(db, job_id, UNREAD, topic, start)


def set_aside(stored: JournalEntry, problem: str) -> JournalEntry:
    """The entry that keeps a message which did not decode. It may take the place of a much older one."""
    value = write(replace(decode(stored.value), problem=problem))
    return JournalEntry(stored.job, SET_ASIDE, "", stored.seq % _MOST_SET_ASIDE, 0, value)


def _first(db: StoreTransaction, job_id: int, kind: str, name: str, start: int) -> Op[JournalEntry | None]:
    [found] = yield from db.journal_pages([JournalSpan(job_id, kind, name, start, 1)])
    return found[0] if found else None
