"""Running an operation as one atomic unit, and again if it lost a race."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Concatenate, Final, ParamSpec, TypeVar

from towline._common.errors import Contended
from towline._db.contract import Deadlock, Mode, Op, Work
from towline._ops.locked_jobs import LockedJobs
from towline._store.contract import Store, StoreTransaction

P = ParamSpec("P")
T = TypeVar("T")

#: How long to go on repeating a unit that lost a race. A long wait for a lock is not repeated.
_PERSISTENCE: Final = 2.0
_QUICK: Final = 0.05
#: A server takes a while to notice a deadlock, so those are repeated however slowly they came.
_DEADLOCK_PERSISTENCE: Final = 30.0


def transact(
    store: Store, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs
) -> Work[T]:
    """Run `op` as one unit. It is for operations that change no job through `Changes`."""

    def work(mode: Mode) -> Op[T]:
        began = time.monotonic()
        while True:
            db, tried = store.transaction(mode), time.monotonic()
            try:
                result = yield from op(db, *args, **kwargs)
                yield from db.commit()
            except Exception as error:
                yield from db.rollback()
                now = time.monotonic()
                raced = isinstance(error, Contended) and now - began <= _PERSISTENCE and now - tried <= _QUICK
                if not (raced or (isinstance(error, Deadlock) and now - began < _DEADLOCK_PERSISTENCE)):
                    raise
            else:
                return result

    return work


def change_jobs(
    store: Store, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
) -> Work[tuple[T, LockedJobs]]:
    """Run `op` as one unit and save what it changed."""

    def save(db: StoreTransaction) -> Op[tuple[T, LockedJobs]]:
        jobs = LockedJobs(db)
        result = yield from op(jobs, *args, **kwargs)
        if jobs.rows:
            yield from jobs.save()
        return result, jobs

    return transact(store, save)
