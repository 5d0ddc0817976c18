"""What handlers report with `ctx.progress`. It is a record beside the row, so it never waits for their transactions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

import msgspec

from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.job import Progress
from towline._jobs.row import Claim, Row
from towline._store.contract import StoreTransaction

KIND: Final = "progress"


class _StoredProgress(msgspec.Struct):
    step: int
    progress: Progress
    started_at: int = 0  # of the attempt that reported it; version 1 leaves it out


_decode: Final = msgspec.json.Decoder(_StoredProgress).decode


def progress_of(db: StoreTransaction, rows: Sequence[Row]) -> Op[dict[int, Progress]]:
    """What these jobs' handlers last reported."""
    records = yield from db.records(KIND, [str(row.id) for row in rows if row.started_at is not None])
    return {int(name): _decode(record.value).progress for name, record in records.items()}


def put_progress(db: StoreTransaction, reports: Mapping[int, tuple[Claim, Progress]]) -> Op[None]:
    new, late = {}, []
    for row in (yield from db.read(reports)):
        claim, progress = reports[row.id]
        if row.token == claim.token or row.step > claim.step:
            new[str(row.id)] = _StoredProgress(claim.step, progress, claim.started_at)
            if row.token != claim.token:
                late.append(str(row.id))
    # A step's last report may come after the next step has started. It must not replace that of a later attempt.
    for name, text in (yield from db.lock_records(KIND, late)).items() if late else ():
        if text and ((old := _decode(text)).step, old.started_at) > (new[name].step, new[name].started_at):
            del new[name]
    if new:
        yield from db.put(KIND, {name: write(each) for name, each in new.items()})
