"""Making jobs for a range of a schedule's ticks, beside the regular ones.

Each job has a key that names its tick, which is how a second backfill finds it. Without `overlap`, each also follows
the one made before it (`blockers.follow`). A record keeps the last one's id, and its lock makes backfills take turns.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from itertools import islice, takewhile
from typing import Final

from msgspec.structs import replace

from towline._common import clock
from towline._common.errors import InvalidJob
from towline._db.contract import Op
from towline._jobs import transitions
from towline._jobs.states import CANCELLED, DEAD
from towline._ops import blockers, fleet
from towline._ops.enqueue import Meta, Ref, enqueue
from towline._ops.schedules import rules
from towline._ops.transactions import LockedJobs
from towline._tasks.schedule import Schedule
from towline._tasks.step import Step

MOST_TICKS: Final = 100_000
_LAST_JOB: Final = "backfill"
_REMEMBERED: Final = 366 * clock.DAY


def ticks(schedule: Schedule, start: date, end: date) -> list[int]:
    """From `start` up to but not including `end`."""
    first = clock.day_or_instant(start, "start", schedule.zone)
    stop = clock.day_or_instant(end, "end", schedule.zone)
    if stop <= first:
        raise InvalidJob("a backfill's end must be later than its start, since the range stops just before end")
    found = list(islice(takewhile(lambda tick: tick < stop, schedule.all_after(first - 1)), MOST_TICKS + 1))
    if len(found) > MOST_TICKS:
        raise InvalidJob(f"that range has over {MOST_TICKS:,} ticks of {schedule.name!r}; backfill it in parts")
    return found


def add(jobs: LockedJobs, schedule: Schedule, some: Sequence[int], priority: int | None, meta: Meta) -> Op[list[Ref]]:
    """The job of each of these ticks: the one that it has, unless that is dead or cancelled, or else a new one."""
    last = int((yield from jobs.db.lock_record(_LAST_JOB, schedule.name)) or 0)
    steps = [_step(schedule, tick, priority) for tick in some]
    refs = yield from _existing(jobs, steps)
    new = [step for step in steps if step.key not in refs]
    if schedule.overlap:
        made = yield from enqueue(jobs, new, meta)
    else:
        made = yield from _enqueue_in_turn(jobs, new, meta, last)
    refs.update((step.key, ref) for step, ref in zip(new, made, strict=True))
    yield from jobs.db.put(_LAST_JOB, {schedule.name: str(made[-1][0] if made else last)}, _REMEMBERED)
    return [refs[step.key] for step in steps]


def _step(schedule: Schedule, tick: int, priority: int | None) -> Step:
    """The call's own key is left off. It would make all the ticks one job, and could turn a regular tick away."""
    key = f"backfill {schedule.name} {clock.to_datetime(tick).isoformat()}"
    step = replace(rules.step_at(schedule.step, tick, schedule.zone), key=key, key_until="finished", replace=False)
    return step if priority is None else replace(step, priority=priority, own_priority=True, inherit=True)


def _existing(jobs: LockedJobs, steps: Sequence[Step]) -> Op[dict[str | None, Ref]]:
    names = (yield from fleet.task_names(jobs.db, steps[:1]))[steps[0].task]
    found = yield from jobs.db.by_key({transitions.key_hash(name, step.key or "") for name in names for step in steps})
    return {row.job_key: (row.id, False) for row in found if row.state not in (DEAD, CANCELLED)}


def _enqueue_in_turn(jobs: LockedJobs, steps: Sequence[Step], meta: Meta, last: int) -> Op[list[Ref]]:
    """A tick's job follows the previous tick's, and so do the blockers that its call brings with it."""
    if not steps:
        return []
    previous = yield from blockers.unfinished_before(jobs, last)
    refs: list[Ref] = []
    added: list[list[int]] = []  # for each tick, its job and the blockers that came with it
    if steps[0].blockers:
        for step in steps:
            before = len(jobs.added)
            refs += yield from enqueue(jobs, [step], meta)
            added.append([job_id for job_id, _ in jobs.added[before:]])
    else:
        refs = yield from enqueue(jobs, steps, meta)
        added = [[job_id] if created else [] for job_id, created in refs]
    pairs = []
    for (job_id, created), ids in zip(refs, added, strict=True):
        pairs += [(each, previous) for each in ids if previous]
        previous = job_id if created else previous
    yield from blockers.follow(jobs, pairs)
    return refs
