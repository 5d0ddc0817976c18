"""What only some jobs have. It is all in the column `extra`, which is null for the rest.

Version 1 neither reads nor resets that column. So what belongs to one step is kept with that step's number, and counts
only while the job is at it.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.stored import write
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, FINISHED, SCHEDULED

FIRST_ARGS_BYTES: Final = 1024


class ParkedAt(NamedTuple):
    """The key of the wait that a durable function parked at, and the topic on which a message wakes it."""

    kind: str
    name: str
    repeat: int
    topic: str | None


class Extra(msgspec.Struct, omit_defaults=True):
    """Its JSON is part of the stored format. Times are microseconds."""

    # For the job's life. A field that is added here must be added in `read` too.
    first_args: str | None = None  # a JSON object, once there has been a second step
    messages: int = 0  # how many have ever been sent to it

    # For one step.
    step: int = 1
    expires_at: int | None = None
    expires_after: int | None = None  # counts from `run_at`, and becomes `expires_at` before that is put off
    follows: tuple[int, ...] = ()  # the blockers that only make it wait its turn in a backfill
    skipped: int = 0  # the length of its history just after a skip, which counts only until the history grows
    reruns: int = 0  # how many times it was retried after it had completed
    checkpoints: bool = False  # whether it has any
    parked: ParkedAt | None = None  # it stays through the next attempt, which reads it to learn what woke the job


_decode: Final = msgspec.json.Decoder(Extra).decode


def read(stored: str | None, step: int) -> Extra:
    """As it applies to a job that is at this step."""
    found = _decode(stored) if stored else Extra(step=step)
    return found if found.step == step else Extra(first_args=found.first_args, messages=found.messages, step=step)


def text(extra: Extra) -> str | None:
    """What to store."""
    return None if extra == Extra(step=extra.step) else write(extra)


def deadline(stored: str | None, step: int, run_at: int, state: str) -> int | None:
    """When an unfinished job expires, if it does. A duration does not count until the job is unblocked."""
    if not stored or state in FINISHED:
        return None
    found = read(stored, step)
    if found.expires_after is None or state == BLOCKED:
        return found.expires_at
    return run_at + found.expires_after if run_at < clock.FOREVER else None


def deadline_of(row: Row) -> int | None:
    return deadline(row.extra, row.step, row.run_at, row.state)


def has_checkpoints(stored: str | None, step: int) -> bool:
    return bool(stored) and read(stored, step).checkpoints


def parked(row: Row) -> ParkedAt | None:
    """What a job waits for, if it is a parked function."""
    return read(row.extra, row.step).parked if row.extra and row.state in (BLOCKED, SCHEDULED) else None


def is_skipped(row: Row) -> bool:
    return bool(row.extra) and 0 < read(row.extra, row.step).skipped == row.entries


def first_args(args: str) -> str | None:
    """What a chain keeps of its first step's arguments: as many as fit, the smallest first."""
    if len(args) * 4 <= FIRST_ARGS_BYTES:
        return None if args == "{}" else args
    try:
        values = msgspec.json.decode(args, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):  # another producer wrote it
        return None
    kept, size = {}, 1
    for length, name in sorted((len(msgspec.json.encode(name)) + len(raw) + 2, name) for name, raw in values.items()):
        if (size := size + length) <= FIRST_ARGS_BYTES:
            kept[name] = values[name]
    return write(kept) if kept else None
