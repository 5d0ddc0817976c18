"""The call option `inherit`. The priority travels in `meta`, which already reaches later steps and children."""

from __future__ import annotations

import re
from typing import Final

from msgspec.structs import replace

from towline._common.stored import read_meta, write
from towline._jobs.row import NewRow, Row
from towline._tasks.step import Step

KEY: Final = "towline.priority"


def kept_by(row: Row) -> str | None:
    """The priority that a job passes on, if it does."""
    return read_meta(row.meta).get(KEY) if KEY in (row.meta or "") else None


def apply(row: Row | NewRow, step: Step) -> None:
    """For a row that has just been given this step's priority and meta."""
    if not (step.inherit or KEY in (row.meta or "")):
        return
    meta = read_meta(row.meta)
    kept = meta.get(KEY, "")
    if step.inherit is False:
        meta.pop(KEY, None)
    elif not step.own_priority and re.fullmatch(r"-?([0-9]{1,2}|100)", kept):  # anyone can write to `meta`
        row.priority = int(kept)
    if step.inherit:
        meta[KEY] = str(row.priority)
    row.meta = write(meta) if meta else None


def without_priority(meta: dict[str, str] | None) -> dict[str, str] | None:
    """For a job's blockers, which take their priority from that job alone: it may have ended the inheritance."""
    return {name: value for name, value in meta.items() if name != KEY} if meta and KEY in meta else meta


def blockers_of(row: Row, step: Step) -> list[Step]:
    """The step's blockers that are calls, each with the priority that the job passes on."""
    calls = [each for each in step.blockers if isinstance(each, Step)]
    if not (kept := kept_by(row)):
        return calls
    return [replace(each, meta=(each.meta or {}) | {KEY: kept}) for each in calls]
