"""The features that version 1 lacks. A worker ignores any that it does not know, so people are told of such a worker.

Each is named here once, with how to tell that it is in use. The names are stored in workers' profiles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Final, NamedTuple

from towline._common.text import first_few
from towline._db.contract import Op
from towline._jobs import extra, inheritance
from towline._jobs.row import Row
from towline._ops import expiry_list, fleet
from towline._ops.flow import corrections, overrides
from towline._ops.schedules import from_code, run_time
from towline._store.contract import StoreTransaction
from towline._store.values import Filter
from towline._tasks.settings import Settings

_IN_TASKS: Final[dict[str, Callable[[Settings], object]]] = {
    "several rules": lambda task: task.limit[1:] or task.rate[1:],
    "batches": lambda task: task.batch,
    "logs": lambda task: task.logs,
    "costs": lambda task: any(rate.cost for rate in task.rate),
    "at_most_once": lambda task: task.at_most_once,
    "on_dead": lambda task: task.on_dead,
    "only_on": lambda task: task.retry.only_on is not None,
}
_IN_STORE: Final[dict[str, Callable[[StoreTransaction], Op[object]]]] = {
    "overrides": overrides.exist,
    "Throttled": corrections.any_closed,
    "expires": expiry_list.first,
    run_time.FEATURE: run_time.exist,
    "paused schedules": from_code.any_paused,
}
#: Nothing but a job that uses one of these shows it, and no index finds such jobs. So only a sample is read.
_IN_JOBS: Final[dict[str, Callable[[Row], object]]] = {
    "durable functions": lambda job: extra.has_checkpoints(job.extra, job.step),
    "inherit": inheritance.kept_by,
}
SUPPORTED: Final = (*_IN_TASKS, *_IN_STORE, *_IN_JOBS)
_JOBS_READ: Final = 500


class Lack(NamedTuple):
    features: tuple[str, ...]
    workers: list[str]  # their ids

    def __str__(self) -> str:
        return f"Workers of an older release ignore {', '.join(self.features)}: {first_few(self.workers)}."


def used_by(tasks: Collection[Settings]) -> tuple[str, ...]:
    return tuple(name for name, is_used in _IN_TASKS.items() if any(map(is_used, tasks)))


def lacking(db: StoreTransaction) -> Op[list[Lack]]:
    """The live workers that lack features in use, grouped by which."""
    workers = yield from fleet.live_profiles(db)
    in_use = {name for worker in workers for name in worker.uses}
    for name, find in _IN_STORE.items():
        if any(name not in worker.features for worker in workers) and (yield from find(db)):
            in_use.add(name)
    if any(_IN_JOBS.keys() - worker.features for worker in workers):
        jobs = yield from _sample(db)
        in_use.update(name for name, is_used in _IN_JOBS.items() if any(map(is_used, jobs)))
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for worker in workers:
        if missing := in_use.difference(worker.features):
            groups[tuple(sorted(missing))].append(worker.id)
    return [Lack(features, sorted(ids)) for features, ids in sorted(groups.items())]


def _sample(db: StoreTransaction) -> Op[list[Row]]:
    """The newest jobs, and the oldest that have a journal, as a function does that has long been parked."""
    newest = yield from db.page(Filter(), None, _JOBS_READ, payloads=False)
    return [*newest, *(yield from db.read((yield from db.with_journals(0, _JOBS_READ))))]
