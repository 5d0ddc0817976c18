"""A step's checkpoints, as entries in its job's journal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import msgspec
from msgspec.structs import replace

from towline._common.stored import digest, write
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.checkpoint import CHECKPOINT, Checkpoint, ChildResult, Key
from towline._jobs.row import Claim, Row
from towline._store.contract import StoreTransaction
from towline._store.values import JournalEntry

#: The kind of the keys under which a wait's results are kept, apart from its checkpoint since they can be large.
_RESULTS: Final = "results"

decode: Final = msgspec.json.Decoder(Checkpoint).decode
decode_page: Final[Callable[[str], list[ChildResult]]] = msgspec.json.Decoder(list[ChildResult]).decode


def entry(job: Claim | Row, key: Key, value: Checkpoint | list[ChildResult]) -> JournalEntry:
    return JournalEntry(job.id, CHECKPOINT, f"{key.kind} {key.name}", key.repeat, job.step, write(value))


def key_of(stored: JournalEntry) -> Key:
    kind, _, name = stored.name.partition(" ")
    return Key(kind, name, stored.seq)


def page_key(wait: Key, number: int) -> Key:
    return Key(_RESULTS, digest(write(wait).encode(), 16), number)


def read(db: StoreTransaction, job_id: int, step: int) -> Op[dict[Key, str]]:
    """The JSON of each. Version 1 may have left those of an earlier step, which are passed over."""
    return {key_of(each): each.value for each in (yield from db.journal(job_id, CHECKPOINT)) if each.step == step}


def calls(saved: dict[Key, str]) -> list[tuple[Key, Checkpoint]]:
    return [(key, decode(text)) for key, text in saved.items() if key.kind != _RESULTS]


def results(saved: dict[Key, str], wait: Key, checkpoint: Checkpoint) -> list[ChildResult]:
    numbers = range(checkpoint.first_page, checkpoint.first_page + checkpoint.pages)
    return [each for number in numbers for each in decode_page(saved[page_key(wait, number)])]


def note_progress(row: Row) -> None:
    """What a new checkpoint does to its job's row."""
    row.failures = row.crashes = 0
    row.extra = with_checkpoints(row.extra, row.step)


def with_checkpoints(stored: str | None, step: int) -> str | None:
    """Having begun its work, the step no longer expires."""
    found = extra.read(stored, step)
    return stored if found.checkpoints else write(replace(found, checkpoints=True, expires_at=None, expires_after=None))


def first_change(claim: Claim) -> str | None:
    """The `extra` to store with an attempt's first checkpoint, unless `note_progress` would change nothing."""
    changed = with_checkpoints(claim.extra, claim.step)
    return changed if changed != claim.extra or claim.attempt > 1 else None
