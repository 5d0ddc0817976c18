"""What the attempts in one process share: resources, lent connections, and a way to reach the store."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

from towline._client.backend import Backend
from towline._client.core import Core
from towline._db.contract import AsyncHandlerPool, HandlerPool
from towline._jobs.events import Listener
from towline._jobs.job import Progress
from towline._jobs.row import Claim
from towline._store.contract import Store
from towline._tasks.registry import Registry
from towline._worker.attempt import Attempt
from towline._worker.config import Config

if TYPE_CHECKING:
    from towline._worker.processes.pool import Processes

#: The most connections lent to handlers of each kind. More handlers than that wait their turn.
LENT_CONNECTIONS = 10


class Host:
    def __init__(
        self, config: Config, backend: Backend, worker: str, report: Callable[[Claim, Progress], None]
    ) -> None:
        self.config = config
        self.backend = backend
        self.worker = worker
        self.report = report
        self.max_payload = config.client.max_payload
        #: Whether this is a child process, which runs one attempt at a time.
        self.isolated = False
        #: The children that it opens and closes along with its resources.
        self.processes: Processes | None = None
        self._draining = False
        #: Called in each attempt's own thread and context, as it starts.
        self.on_start: Callable[[Attempt], None] | None = None
        self.resources: dict[int, Any] = {}
        self._lenders: dict[bool, HandlerPool | AsyncHandlerPool] = {}
        self._opened = AsyncExitStack()

    @property
    def store(self) -> Store:
        return self.backend.store

    @property
    def draining(self) -> bool:
        return self._draining

    @draining.setter
    def draining(self, draining: bool) -> None:
        self._draining = draining
        if draining and self.processes:
            self.processes.drain()

    @property
    def listeners(self) -> list[Listener]:
        """Those of `ctx.client`: the worker's, and its client's."""
        ours = self.config.listeners
        return [*ours, *(each for each in self.config.client.listeners if each not in ours)]

    @property
    def installation(self) -> str:
        assert self.backend.schema
        return self.backend.schema.installation

    async def open(self, registries: Iterable[Registry]) -> None:
        if self.processes:
            await self.processes.open()
        for resource in (resource for registry in registries for resource in registry._resources):
            if resource._is_async:
                value = await self._opened.enter_async_context(asynccontextmanager(resource._fn)())
            else:
                value = self._opened.enter_context(contextmanager(resource._fn)())
            self.resources[id(resource)] = value

    async def close(self) -> None:
        if self.processes:
            self._opened.push_async_callback(self.processes.close)
        try:
            await self._opened.aclose()
        finally:
            for lender in self._lenders.values():
                if inspect.isawaitable(closing := lender.close()):
                    await closing

    def lender(self, is_async: bool) -> HandlerPool | AsyncHandlerPool:
        if is_async not in self._lenders:
            driver, size = self.store.driver, min(self.config.concurrency, LENT_CONNECTIONS)
            self._lenders.setdefault(
                is_async, driver.async_handler_pool(size) if is_async else driver.handler_pool(size)
            )
        return self._lenders[is_async]

    def client(self, inherited: dict[str, str], guard: Callable[[], None], *, is_async: bool) -> Core:
        model = self.config.client

        def meta() -> dict[str, str]:
            return {**inherited, **((model.meta and model.meta()) or {})}

        return Core(
            None, None, self.listeners, meta, self.max_payload, is_async=is_async, backend=self.backend, guard=guard
        )
