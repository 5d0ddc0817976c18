"""The little that a manager does in the store, over one connection."""

from __future__ import annotations

from collections.abc import Collection

import msgspec

from towline._client.backend import Backend
from towline._db.contract import Op
from towline._jobs.events import Event
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome
from towline._manager.depth import depth
from towline._manager.messages import Hello
from towline._ops import fleet, reaping
from towline._ops.transactions import LockedJobs
from towline._tasks.retry import Retry
from towline._worker.connection import Connection


class StoreLink:
    def __init__(self, hello: Hello) -> None:
        self.address = hello.address
        self._backend = Backend(hello.address, hello.notify)
        self._connection = Connection(self._backend)

    async def depth(self, hello: Hello, holders: Collection[int], enough: int) -> int:
        return await self._connection.read(depth, hello.tasks, hello.queues, holders, enough)

    async def release(self, hello: Hello, error: JobError) -> tuple[bool, list[Event]]:
        """Take back a dead worker's jobs. False if some were locked, and it must be done again."""
        done, changes = await self._connection.write(_release, hello, error)
        if wake := changes.wake_up():
            self._backend.notifier.send(wake)
        return done, list(changes.events())

    async def close(self) -> None:
        await self._connection.close()
        await self._backend.aclose()


def _release(changes: LockedJobs, hello: Hello, error: JobError) -> Op[bool]:
    outcomes = [
        Outcome(job_id, token, Ending.CRASHED, error=error, retry=Retry(**msgspec.structs.asdict(hello.retries[task])))
        for job_id, token, task, _ in (yield from changes.db.claims(hello.holder))
    ]
    count = yield from reaping.take_back(changes, outcomes)
    yield from fleet.leave(changes.db, hello.holder)
    return count == len(outcomes)
