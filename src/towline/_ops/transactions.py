"""Running an operation in one store transaction, which saves the jobs it changed and is repeated if it loses a race."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import compress
from operator import ne
from typing import Any, Concatenate, Final, ParamSpec, TypeVar, cast

from msgspec.structs import astuple

from towline._common.errors import Contended
from towline._common.stored import read_meta, write
from towline._db.contract import Deadlock, Mode, Op, Work
from towline._jobs import extra
from towline._jobs.checkpoint import CHECKPOINT
from towline._jobs.events import Entry, Event
from towline._jobs.row import COLUMNS, KEEPS_PLACE, NewRow, Row
from towline._jobs.states import COMPLETED, FINISHED, PENDING, RUNNING, WAITING
from towline._jobs.transitions import Transitions
from towline._notify.contract import Wake
from towline._ops import expiry_list, pointers, progress, timers
from towline._store.contract import CombiningTransaction, Store, StoreTransaction, in_turn
from towline._store.values import Head, JournalEntry

P = ParamSpec("P")
T = TypeVar("T")

#: A transaction that lost a race is repeated for this many seconds, unless it failed after a long wait for a lock.
_RETRY_FOR: Final = 2.0
_LONG_WAIT: Final = 0.05
#: A server takes a while to notice a deadlock, so those are repeated however long each took.
_RETRY_DEADLOCKS_FOR: Final = 30.0
_STATE, _GATE, _PLACE = map(COLUMNS.index, ("state", "gate", "place"))
_HEAD: Final = frozenset(Head._fields)


class LockedJobs(Transitions):
    """The jobs that one transaction has locked or added. Operations change these rows, and `save` writes them."""

    def __init__(self, db: StoreTransaction) -> None:
        super().__init__()
        self.db = db
        self.rows: dict[int, Row] = {}
        self.added: list[tuple[int, NewRow]] = []
        #: Entries for the journals of jobs that are locked, to be put all at once.
        self.journal: list[JournalEntry] = []
        self.wake = Wake.NONE
        #: Whether a blocker finished, so that `blockers.apply_results` has work to do.
        self.has_blocker_results = False
        #: Whether the INSERT itself has notified workers of the jobs added.
        self.notified = False
        #: For each task that has a key here, all its names. See `fleet.task_names`.
        self.task_names: dict[str, tuple[str, ...]] = {}
        self._saved: dict[int, tuple[Any, ...]] = {}

    def clock(self) -> Op[int]:
        """The store's time, read once for the whole transaction."""
        if not self.now:
            self.now = yield from self.db.now()
        return self.now

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        """The rows that exist, in the order asked. Each job has one `Row` however often it is locked."""
        if new := {job_id for job_id in ids if job_id not in self.rows}:
            for row in (yield from self.db.lock(new, skip=skip, payloads=payloads)):
                self.rows[row.id], self._saved[row.id] = row, astuple(row)
            yield from self.clock()
        return [self.rows[job_id] for job_id in dict.fromkeys(ids) if job_id in self.rows]

    def delete(self, rows: list[Row]) -> Op[None]:
        if any(row.state == RUNNING for row in rows):
            self.wake |= Wake.ABORT
        for row in rows:
            del self.rows[row.id]
        yield from self.db.delete(rows)
        if gates_left := [row.gate for row in rows if row.gate and row.place == KEEPS_PLACE]:
            yield from self._wake_those_behind(gates_left)
        yield from self.db.drop(progress.KIND, [str(row.id) for row in rows])

    def save(self) -> Op[None]:
        """Write the columns that changed, and leave blocker results for the dependants of jobs that finished."""
        batches: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        completed: list[int] = []
        failed: list[int] = []
        arrived: list[Head] = []
        gates_left: list[str] = []
        expiring: list[tuple[int, int]] = []
        for job_id, row in self.rows.items():
            before, after = self._saved[job_id], astuple(row)
            if before == after:
                continue
            self._saved[job_id] = after
            batches[columns := tuple(compress(COLUMNS, map(ne, before, after)))].append(row)
            if row.part and row.state == PENDING and not _HEAD.isdisjoint(columns):
                arrived.append(Head.of(row))
            if before[_PLACE] == KEEPS_PLACE != row.place and before[_STATE] != RUNNING:
                gates_left.append(before[_GATE])
            if row.extra and (deadline := extra.deadline_of(row)):
                old = Row(*before)
                if (old.step, extra.deadline_of(old)) != (row.step, deadline):
                    expiring.append((row.id, row.step))
            if row.watched and row.state in FINISHED and before[_STATE] not in FINISHED:
                (completed if row.state == COMPLETED else failed).append(job_id)
        yield from self._write(batches)
        if arrived or expiring:
            yield from self.db.put_items([*pointers.for_jobs(arrived), *expiry_list.items(expiring)])
        if gates_left:
            yield from self._wake_those_behind(gates_left)
        if self.checkpoints_dropped:
            dropped, self.checkpoints_dropped = self.checkpoints_dropped, []
            yield from self.db.drop_journals(dropped, CHECKPOINT)
        if completed:
            yield from self.db.add_blocker_results(completed, None, met=True)
        if failed:
            yield from self.db.add_blocker_results(failed, "run", met=True)
            yield from self.db.add_blocker_results(failed, "cancel", met=False)
        self.has_blocker_results |= bool(completed or failed)

    def _write(self, batches: dict[tuple[str, ...], list[Row]]) -> Op[None]:
        db, history, journal, self.history, self.journal = self.db, self.history, self.journal, [], []
        writes = [db.update(columns, rows) for columns, rows in batches.items()]
        if history:
            writes.append(db.append([(job_id, number, write(entry)) for job_id, number, entry in history]))
        if journal:
            writes.append(db.put_journal(journal))
        # Each mix of updates would be another statement for the server to plan and keep.
        if db.combines and len(batches) == 1 and journal:
            yield from cast("CombiningTransaction", db).write_together(*writes)
        else:
            yield from in_turn(writes)

    def _wake_those_behind(self, gates: list[str]) -> Op[None]:
        """The first job at these ordered gates has gone. The rest may be deferred until it was to be tried again."""
        self.wake |= Wake.WORK
        yield from timers.reset(self.db, gates)

    def wake_up(self) -> Wake:
        """What workers should be told."""
        wake = self.wake
        if self.has_blocker_results or (self.added and not self.notified):
            wake |= Wake.WORK
        for row, entry in self.happened:
            if row.state in WAITING:
                wake |= Wake.WORK
            if entry.started_at is not None and row.token is None:
                wake |= Wake.ABORT
        return wake

    def events(self) -> Iterator[Event]:
        now = self.now or time.time_ns() // 1000  # a plain enqueue never reads the store's clock
        for job_id, new in self.added:
            yield Entry("job.enqueued", now, 1, new.task, new.queue, 0).event(job_id, read_meta(new.meta))
        for row, entry in self.happened:
            yield entry.event(row.id, read_meta(row.meta))


def transact(
    store: Store, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs
) -> Work[T]:
    """Work that runs `op` in one transaction. An operation that moves jobs between states needs `change_jobs`."""

    def work(mode: Mode) -> Op[T]:
        began = tried = time.monotonic()
        while True:
            db = store.transaction(mode)
            try:
                result = yield from op(db, *args, **kwargs)
                yield from db.commit()
            except Exception as error:
                yield from db.rollback()
                now = time.monotonic()
                raced = isinstance(error, Contended) and now - began <= _RETRY_FOR and now - tried <= _LONG_WAIT
                if not (raced or (isinstance(error, Deadlock) and now - began < _RETRY_DEADLOCKS_FOR)):
                    raise
                tried = now
            else:
                return result

    return work


def change_jobs(
    store: Store, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
) -> Work[tuple[T, LockedJobs]]:
    """Work that runs `op` in one transaction, and saves the changes that it made to the jobs it locked."""

    def save(db: StoreTransaction) -> Op[tuple[T, LockedJobs]]:
        jobs = LockedJobs(db)
        result = yield from op(jobs, *args, **kwargs)
        if jobs.rows:
            yield from jobs.save()
        return result, jobs

    return transact(store, save)
