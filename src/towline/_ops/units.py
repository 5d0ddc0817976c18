"""Running an operation as one atomic unit, and again if it lost a race."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Concatenate, Final, ParamSpec, TypeVar

from towline._drivers.contract import Deadlock, Mode, Op, Work
from towline._model.errors import Contended
from towline._ops.changes import Changes
from towline._store.contract import Store, Unit

P = ParamSpec("P")
T = TypeVar("T")

#: How long to go on repeating a unit that lost a race. A long wait for a lock is not repeated.
_PERSISTENCE: Final = 2.0
_QUICK: Final = 0.05
#: A server takes a while to notice a deadlock, so those are repeated however slowly they came.
_DEADLOCK_PERSISTENCE: Final = 30.0


def reading(store: Store, op: Callable[Concatenate[Unit, P], Op[T]], *args: P.args, **kwargs: P.kwargs) -> Work[T]:
    """Run `op` as one unit. It is for operations that change no job through `Changes`."""

    def work(mode: Mode) -> Op[T]:
        began = time.monotonic()
        while True:
            unit, tried = store.unit(mode), time.monotonic()
            try:
                result = yield from op(unit, *args, **kwargs)
                yield from unit.commit()
            except Exception as error:
                yield from unit.rollback()
                now = time.monotonic()
                raced = isinstance(error, Contended) and now - began <= _PERSISTENCE and now - tried <= _QUICK
                if not (raced or (isinstance(error, Deadlock) and now - began < _DEADLOCK_PERSISTENCE)):
                    raise
            else:
                return result

    return work


def writing(
    store: Store, op: Callable[Concatenate[Changes, P], Op[T]], *args: P.args, **kwargs: P.kwargs
) -> Work[tuple[T, Changes]]:
    """Run `op` as one unit and save what it changed."""

    def save(unit: Unit) -> Op[tuple[T, Changes]]:
        changes = Changes(unit)
        result = yield from op(changes, *args, **kwargs)
        if changes.rows:
            yield from changes.save()
        return result, changes

    return reading(store, save)
