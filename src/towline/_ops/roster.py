"""Each worker with the jobs that it holds, those that have lately gone silent included."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import datetime
from typing import Final, NamedTuple

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.stats import WorkerInfo
from towline._ops import fleet, stranded
from towline._store.contract import StoreTransaction

#: A worker that went silent and holds no job is listed for this long. One that stops properly is not listed at all.
_LOST_FOR: Final = clock.DAY // 24
_JOBS_EACH: Final = 20
#: Jobs are listed one by one until this many have been read. The other workers' are only counted by task.
_MOST_READ: Final = 5000


class Held(NamedTuple):
    id: int
    task: str
    started_at: datetime


class ListedWorker(NamedTuple):
    info: WorkerInfo
    lost: bool
    #: How many jobs of each task it holds, and those that have run longest.
    tasks: Counter[str]
    jobs: list[Held]
    #: Whether it runs version 1 of Towline.
    outdated: bool


def page(db: StoreTransaction, offset: int, size: int) -> Op[tuple[list[ListedWorker], int]]:
    """Those that take no jobs come first. Also gives how many there are in all."""
    beats, groups, now = yield from db.together(fleet.last_beats(db, None), db.running_groups(), db.now())
    held: dict[int, Counter[str]] = defaultdict(Counter)
    for group in groups:
        held[group.holder][group.task] += group.jobs
        beats.setdefault(group.holder, fleet.Beat(0, "", group.oldest))  # its last heartbeat has expired
    listed = [holder for holder, beat in beats.items() if holder in held or now - beat.at < _LOST_FOR]
    workers = {
        holder: ListedWorker(
            fleet.worker_info(profile, beats[holder], held[holder]),
            not beats[holder].is_fresh(now),
            held[holder],
            [],
            profile.signatures is None,
        )
        for holder, profile in (yield from fleet.profiles(db, listed)).items()
    }
    shown, read = sorted(workers, key=lambda holder: _order(workers[holder]))[offset : offset + size], 0
    for holder in shown:
        if held[holder] and (read := read + held[holder].total()) <= _MOST_READ:
            claims = sorted((yield from db.claims(holder)), key=lambda claim: (claim[3], claim[0]))[:_JOBS_EACH]
            workers[holder].jobs.extend(Held(job, task, clock.to_datetime(at)) for job, _, task, at in claims)
    return [workers[holder] for holder in shown], len(workers)


def _order(worker: ListedWorker) -> tuple[int, datetime, str]:
    rank = (0 if worker.tasks else 3) if worker.lost else 2 if stranded.takes_jobs(worker.info) else 1
    return rank, worker.info.started_at, worker.info.id
