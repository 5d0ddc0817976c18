"""Putting jobs in the partitions that the rules give them, and replacing the pointers that they lack.

A *stray* is a pending job whose label (its `part`) its task's rules did not make: it was enqueued by name, or by code
with other rules. Workers that disagree would relabel each other's jobs for ever, so each lane's labels have one owner.

Version 1 writes no pointers, and a worker may die between making jobs pending and writing theirs. So the partitions
themselves are walked, in the background, for any that have none.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from towline._db.contract import Op
from towline._jobs.row import KEEPS_PLACE
from towline._jobs.states import PENDING
from towline._ops import fleet, pointers
from towline._ops.pointers import PartitionKey
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._store.values import Head
from towline._tasks.flow import Flow

BATCH: Final = 1000
_BATCH_BYTES: Final = 8 * 2**20
#: Of a walk. It is short, since the worker's loop does nothing else while it reads one.
PAGE: Final = 100
_FOREIGN_LANES_AT_ONCE: Final = 10


def strays(db: StoreTransaction, flows: Mapping[str, Flow], lanes: Sequence[Head]) -> Op[list[Head]]:
    """In each of these lanes that has strays, the first. `lanes` are as `lane_heads` gives them."""
    found: list[Head] = []
    while lanes:
        ours = [head for head in lanes if head.part.startswith(flows[head.task].signatures)]
        found += set(lanes).difference(ours)
        lanes = yield from db.next_partitions([(*head[:2], head.part.partition(".")[0] + "~") for head in ours])
    return sorted(found, key=lambda head: head.key)


class Owners:
    """Who may relabel a lane's jobs: workers with the rules of the newest one that serves it.

    Version 1 relabels whatever it did not make, so while one of its workers serves the lane, its rules are the ones.
    """

    def __init__(self, workers: Collection[fleet.Profile], tasks: Mapping[str, fleet.Definition]) -> None:
        self._workers = sorted(workers, key=lambda each: (each.signatures is not None, -each.started_at, each.id))
        self._tasks = tasks

    @classmethod
    def read(cls, db: StoreTransaction) -> Op[Owners]:
        workers = yield from fleet.live_profiles(db)
        old = any(worker.signatures is None for worker in workers)
        return cls(workers, (yield from fleet.definitions(db)) if old else {})

    def allow(self, lane: Head, flow: Flow | None) -> bool:
        ours = flow.signatures if flow else ("",)
        for worker in self._workers:
            if lane.task in worker.tasks and (worker.queues is None or lane.queue in worker.queues):
                if worker.signatures is not None:
                    return worker.signatures.get(lane.task, "") in ours
                return lane.task in self._tasks and fleet.version_1_signature(self._tasks[lane.task]) in ours
        return True


def relabel(jobs: LockedJobs, lanes: Sequence[Head], flows: Mapping[str, Flow]) -> Op[tuple[int, bool]]:
    """Label a batch of the strays that these are the first of. A task that is not in `flows` gets the empty label.

    Returns how many, and whether that was a whole batch.
    """
    db, partitions = jobs.db, [head for head in lanes if not head.part][:BATCH]
    for lane in [head for head in lanes if head.part][:_FOREIGN_LANES_AT_ONCE]:
        if (room := BATCH - len(partitions)) > 0:
            ours = flows[lane.task].signatures if lane.task in flows else ()
            page = yield from db.partition_heads(lane.task, lane.queue, lane.part.partition(".")[0], room)
            partitions += (head for head in page if not head.part.startswith(ours))
    depth = -(-BATCH // max(len(partitions), 1))
    tasks = {head.id: head.task for head in (yield from db.first_in_partitions([(*p[:3], depth) for p in partitions]))}
    first, *others = yield from by_size(db, list(tasks))
    rows = yield from jobs.lock(first, skip=True, payloads=True)
    rows = [row for row in rows if row.state == PENDING and row.task == tasks[row.id]]
    for row in rows:
        part, gate = flows[row.task].partition_for(row.args) if row.task in flows else ("", None)
        if gate != row.gate or row.place != KEEPS_PLACE:
            row.place = row.run_at if gate else None
        row.part, row.gate = part, gate
    return len(rows), len(tasks) >= BATCH or bool(others)


def by_size(db: StoreTransaction, ids: Sequence[int]) -> Op[list[list[int]]]:
    """These jobs in one or more batches, each with no more arguments than should be in memory at once."""
    sizes = (yield from db.payload_sizes(ids)) if len(ids) > 1 else {}
    batches: list[list[int]] = [[]]
    total = 0
    for job_id in ids:
        if total >= _BATCH_BYTES:
            batches.append([])
            total = 0
        batches[-1].append(job_id)
        total += sizes.get(job_id, 0)
    return batches


def unpointed(db: StoreTransaction, flow: Flow, after: PartitionKey) -> Op[tuple[list[Head], PartitionKey | None]]:
    """In a page of one lane's partitions, the first job of each that has no pointer; and where the next page starts."""
    page = yield from db.partition_heads(*after, PAGE)
    ours = [head for head in page if head.part.startswith(flow.signatures)]
    found = yield from db.items([pointers.to_partition(PartitionKey(*head[:3])) for head in ours])
    missing = [head for head, items in zip(ours, found, strict=True) if not items]
    # A partition that has been emptied since its head was read rightly has none.
    missing = yield from db.first_in_partitions([(*head[:3], 1) for head in missing])
    return missing, PartitionKey(*page[-1][:3]) if len(page) == PAGE else None


def drop_unused_pointers(db: StoreTransaction, start: str) -> Op[tuple[int, str]]:
    """From a page of all pointers, those whose partitions are empty, which no worker may ever read.

    Returns how many that was, and where the next page starts.
    """
    [items] = yield from db.items([pointers.to_any(start, PAGE)])
    keys = [pointers.read(item).key for item in items]
    in_use = {head[:3] for head in (yield from db.first_in_partitions([(*key, 1) for key in set(keys)]))}
    unused = [item for item, key in zip(items, keys, strict=True) if key not in in_use]
    yield from db.drop_items(unused)
    return len(unused), items[-1].name + " " if len(items) == PAGE else ""
