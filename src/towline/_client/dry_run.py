"""The client of a step that `towline run` is running. It reads the real store, and keeps none of its writes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, Final, ParamSpec, TypeVar

from towline._client.core import Core
from towline._db.contract import Mode, Op, Statement
from towline._ops.enqueue import Ref, enqueue
from towline._ops.transactions import LockedJobs, change_jobs
from towline._tasks.step import Step

P = ParamSpec("P")
T = TypeVar("T")

#: Far past any real job's.
_FIRST_ID: Final = 10**15
_SAVEPOINT: Final = "SAVEPOINT towline_run"


class RolledBack(Exception):
    """Leaves a transaction, to undo work that went well."""


class DroppedWrites:
    """What one run would have written through its clients."""

    def __init__(self) -> None:
        self.enqueued: list[Step] = []
        self.others = 0


class DryCore(Core):
    dropped: DroppedWrites

    def write(
        self, tx: object, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        """An enqueue gives ids that are made up, so that later calls can name them as blockers.

        Any other write is carried out for its result, and undone at once, also inside `tx`.
        """
        backend, results = self.backend, list[Any]()
        caller_tx = self._caller_tx(backend, tx)
        if self._guard and not caller_tx:
            self._guard()

        def undone(jobs: LockedJobs) -> Op[None]:
            yield from jobs.db.begin()
            results.append((yield from op(jobs, *args, **kwargs)))
            raise RolledBack

        def work(mode: Mode) -> Op[None]:
            if caller_tx:
                yield Statement(_SAVEPOINT)
            try:
                with suppress(RolledBack):
                    yield from change_jobs(backend.store, undone)(mode)
            finally:
                if caller_tx:
                    yield Statement(f"ROLLBACK TO {_SAVEPOINT}")

        if op is enqueue:
            results.append(self._pretend(args[0]))
        else:
            yield from self._run(backend, caller_tx, work, writes=True)
            self.dropped.others += 1
        result: T = results[-1]
        return result

    def _pretend(self, steps: Any) -> list[Ref]:
        first = _FIRST_ID + len(self.dropped.enqueued)
        self.dropped.enqueued += steps
        return [(first + index, True) for index in range(len(steps))]
