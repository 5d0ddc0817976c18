"""Checkpoints that different jobs reach at the same time share one statement and one commit.

There is no timer: a checkpoint waits for company only while another is on its way. This is only a shortcut. One
that it does not store, for whatever reason, is then saved alone, which finds out why.
"""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, cast

from towline._client.backend import Backend
from towline._db.contract import Op
from towline._ops.transactions import transact
from towline._store.contract import CombiningTransaction, StoreTransaction
from towline._store.values import ClaimedEntry

if TYPE_CHECKING:  # `import towline` does not load it
    import asyncio

#: With two groups on their way, the store works on one while the worker prepares the other.
_GROUPS_AT_ONCE: Final = 2
_MOST_IN_A_GROUP: Final = 500
_LARGEST_ENTRY: Final = 8_000


class GroupCommit:
    """For the `async def` handlers of one process, on a store that `combines`."""

    def __init__(self) -> None:
        #: How many of their checkpoints are being saved, alone or not.
        self.saving = 0
        self._waiting: list[tuple[ClaimedEntry, asyncio.Future[bool]]] = []
        self._senders: set[asyncio.Task[None]] = set()
        self._starting = False

    def join(self, backend: Backend, write: ClaimedEntry) -> asyncio.Future[bool] | None:
        """Whether it was stored with a group. None if it is better sent alone."""
        if self.saving <= 1 or len(write.entry.value) > _LARGEST_ENTRY:
            return None
        import asyncio

        loop = asyncio.get_running_loop()
        self._waiting.append((write, stored := loop.create_future()))
        self._senders = {each for each in self._senders if not each.done()}
        if not self._starting and len(self._senders) < _GROUPS_AT_ONCE:
            self._starting = True
            self._senders.add(loop.create_task(self._send(backend), context=contextvars.Context()))
        return stored

    async def _send(self, backend: Backend) -> None:
        self._starting = False
        while group := self._waiting[:_MOST_IN_A_GROUP]:
            del self._waiting[: len(group)]
            written = [False] * len(group)
            try:
                written = await backend.async_pool.run(transact(backend.store, _write, [each for each, _ in group]))
            except Exception:
                continue
            finally:
                for (_, stored), result in zip(group, written, strict=True):
                    if not stored.done():  # or its handler was cancelled
                        stored.set_result(result)


def _write(db: StoreTransaction, writes: Sequence[ClaimedEntry]) -> Op[list[bool]]:
    return cast("CombiningTransaction", db).write_journals(writes)
