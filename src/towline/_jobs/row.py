"""A job as every store keeps it: one row for life. Times are microseconds, and payloads are opaque JSON text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import astuple

from towline._jobs.states import RUNNING

#: `args` and `output` of a row that was read without its payloads. Real JSON is never empty.
UNREAD: Final = ""
#: `key_for` of a key that holds until its job starts. None is until it finishes, and any other value is a duration.
UNTIL_STARTED: Final = 0
#: `place` while a job runs under a limit.
HOLDS_SLOT: Final = 0
#: `place` under an ordered limit, from a step's first start until it ends, so that it stays first between attempts.
KEEPS_PLACE: Final = -1


class Row(msgspec.Struct, gc=False):
    id: int
    state: str
    created_at: int
    meta: str | None
    origin: str | None  # the first step's task, once there has been a second step

    # The current step.
    step: int
    task: str
    args: str
    queue: str
    priority: int
    run_at: int
    fallback: str | None
    tick: int | None
    zone: str | None
    attempt: int
    failures: int
    crashes: int
    error: str | None
    error_type: str | None

    # The latest claim. `token` outlasts the outcome, so a worker that missed the reply can tell that it was stored.
    token: int | None
    holder: int | None  # the id of the worker's current run; set only while running
    worker: str | None
    started_at: int | None

    output: str | None
    finished_at: int | None
    kept_from: int | None  # retention counts from here

    blockers: int
    waiting: int  # how many of them have not been counted as done
    watched: int  # goes up whenever another job starts to wait on this one

    job_key: str | None
    key_hash: str | None  # unique; cleared when a newer job takes the key
    key_for: int | None

    part: str  # its partition, if its task has flow control
    gate: str | None  # the limit that it queues at or holds a slot of; see `_tasks/flow.py`
    place: int | None  # its position at that gate: since when it has queued, or one of the two values above

    # Totals, since the history keeps only its latest entries.
    entries: int  # ever added to the history
    runs: int  # attempts that have ended
    ran: int  # the time that they took

    extra: str | None  # what only some jobs have, as JSON; see `extra.py`

    def runs_under(self, token: int | None) -> bool:
        """Whether the claim with this token still holds."""
        return self.state == RUNNING and self.token == token


COLUMNS: Final[tuple[str, ...]] = Row.__struct_fields__


class NewRow(msgspec.Struct, gc=False, omit_defaults=True):
    """What is needed to insert a row. It is due at `run_at`, or else `delay` after the store's own now."""

    state: str
    task: str
    args: str
    queue: str
    priority: int
    part: str
    delay: int
    run_at: int | None = None
    meta: str | None = None
    fallback: str | None = None
    tick: int | None = None
    zone: str | None = None
    job_key: str | None = None
    key_hash: str | None = None
    key_for: int | None = None
    gate: str | None = None
    place: int | None = None
    watched: int | None = None
    extra: str | None = None


def by_column(rows: Sequence[NewRow]) -> dict[str, Sequence[Any]]:
    values: list[Any] = []  # one flat list, since a tuple kept for each row would keep the garbage collector busy
    for row in rows:
        values += astuple(row)
    names = NewRow.__struct_fields__
    return {name: values[index :: len(names)] for index, name in enumerate(names)}


class Claim(msgspec.Struct, gc=False):
    """The part of a row that a worker needs in order to run it."""

    id: int
    task: str
    args: str
    queue: str
    priority: int
    run_at: int
    step: int
    attempt: int
    crashes: int
    watched: int
    created_at: int
    started_at: int
    meta: str | None
    error: str | None
    tick: int | None
    zone: str | None
    token: int
    extra: str | None


CLAIM_COLUMNS: Final[tuple[str, ...]] = Claim.__struct_fields__
