"""What the attempts in one process share: resources, connections for handlers, and a way to reach the store."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from towline._client.backend import Backend
from towline._client.core import Core, MetaSource
from towline._db.contract import HandlerPool
from towline._jobs.events import Listener
from towline._jobs.job import Progress
from towline._jobs.row import Claim
from towline._store.contract import Store
from towline._worker.emissions import Emissions
from towline._worker.group_commit import GroupCommit

if TYPE_CHECKING:  # it needs asyncio, which `import towline` does not load
    from towline._worker.resources import Resources

#: The most connections for `def` handlers, and for `async def` ones. More handlers than that wait their turn.
HANDLER_CONNECTIONS: Final = 10


@dataclass(kw_only=True)
class Host:
    backend: Backend
    worker: str
    concurrency: int
    resources: Resources
    report_progress: Callable[[Claim, Progress], None]
    #: Takes the position of a rate among the task's rules, and what to add to the start's cost under it.
    report_spent: Callable[[Claim, int, int], None]
    #: Told of each value that an attempt emits.
    report_emitted: Callable[[Emissions], None]
    # The settings of `ctx.client`.
    max_payload: int
    meta: MetaSource | None
    listeners: Sequence[Listener]
    #: Takes the place of the worker's own connections in `ctx.begin()` and `ctx.prepare()`.
    source: Callable[[], Any] | None = None
    #: Under `towline run`: transactions are rolled back, and checkpoints are kept in memory only.
    dry_run: bool = False
    #: In a sandbox: whether a function starts again after each checkpoint, and the jobs that are to crash next time.
    replay: bool = False
    crashes: set[int] = field(default_factory=set)
    group_commit: GroupCommit = field(default_factory=GroupCommit)
    in_child: bool = False
    draining: bool = False
    _pools: dict[bool, HandlerPool] = field(default_factory=dict)
    _core_class: type[Core] = Core

    @property
    def store(self) -> Store:
        return self.backend.store

    @property
    def installation(self) -> str:
        assert self.backend.schema
        return self.backend.schema.installation

    def default_source(self, is_async: bool) -> Callable[[], Any]:
        if self.source:
            return self.source
        if is_async not in self._pools:
            driver, size = self.store.driver, min(self.concurrency, HANDLER_CONNECTIONS)
            self._pools.setdefault(is_async, driver.handler_pool(size, is_async=is_async))
        return self._pools[is_async]

    def client(self, inherited: dict[str, str], check_write: Callable[[], None], *, is_async: bool) -> Core:
        def meta() -> dict[str, str]:
            return {**inherited, **((self.meta and self.meta()) or {})}

        settings = self.listeners, meta, self.max_payload
        return self._core_class(None, None, *settings, is_async=is_async, backend=self.backend, guard=check_write)

    async def close(self, seconds: float) -> None:
        """`seconds` is how long resources have to close."""
        try:
            await self.resources.close(seconds)
        finally:
            for pool in self._pools.values():
                if inspect.isawaitable(closing := pool.close()):
                    await closing
