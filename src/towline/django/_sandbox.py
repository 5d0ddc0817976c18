"""A sandbox on Django's connection, and so inside a test's own transaction.

That connection belongs to the test's thread. So the worker's loop runs in another one, and sends both `def` handlers
and its own operations back through `sync_to_async`, the way that Django's async ORM does.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, Final, TypeVar

from asgiref.sync import async_to_sync, sync_to_async
from django import db
from django.db import connections, transaction

from towline._client.async_client import AsyncClient
from towline._client.backend import Backend
from towline._client.client import Client
from towline._common.errors import ConfigError, Reschedule, TransactionError
from towline._db.contract import AsyncPool, Op, Work
from towline._db.runner import drive, on_a_loop
from towline._jobs.job_error import describe
from towline._jobs.outcome import Ending
from towline._store.contract import Store
from towline._tasks.registry import Registry
from towline._worker import logs
from towline._worker.attempt import Attempt, Result
from towline._worker.execute import execute
from towline._worker.executors.contract import Finish, HandlerExecutor
from towline.django import _cleanup, _settings
from towline.django._client import DjangoBackend, async_client, client
from towline.django._connections import DjangoPool, atomic
from towline.testing._sandbox import Sandbox

T = TypeVar("T")

_CAUGHT: Final = (
    "the handler caught a database error, which inside the caller's transaction undoes its earlier writes, "
    "although a worker would keep them: put the statement that may fail in `transaction.atomic()`"
)


class DjangoSandbox(Sandbox):
    _source = staticmethod(atomic)  # a connection of the worker's could not see into the test's transaction

    def __init__(
        self,
        *registries: Registry,
        capture: Iterable[Client | AsyncClient] = (),
        now: datetime | None = None,
        eager: bool | None = None,
        replay: bool = False,
    ) -> None:
        """Unless `eager` is given it follows TOWLINE["EAGER"], which a test may override part way through."""
        super().__init__(*registries, capture=[client, *capture], now=now, eager=eager or False, replay=replay)
        self._follows_setting = eager is None

    def drain(self, *, raise_errors: bool = True) -> None:
        if on_a_loop():
            raise ConfigError("drain() blocks, and this test is async; await the sandbox's `adrain()`")
        async_to_sync(self.adrain)(raise_errors=raise_errors)

    async def _run_worker(self) -> None:
        token = _cleanup.borrowed.set(True)
        try:
            await super()._run_worker()
        finally:
            _cleanup.borrowed.reset(token)

    def _after_write(self, caller_tx: Any, is_async: bool) -> Op[None]:
        if self._follows_setting:
            self._eager = _settings.read()["EAGER"]
        return super()._after_write(None, is_async)  # the worker shares the connection, so it needs no commit

    def _open_backend(self, exits: ExitStack) -> Backend:
        self.client, self.async_client = client, async_client
        return SharedBackend(_settings.address(), False, lambda: self._now)

    def _install(self, exits: ExitStack) -> None:
        """Django's migration has created the tables already."""

    def _executor(self, finish: Finish) -> HandlerExecutor:
        return _TestThread(finish)


class SharedBackend(DjangoBackend):
    """The worker and each `ctx.client` use the test's connection, since no other can see into its transaction."""

    def twin(self) -> Backend:
        return SharedBackend(self.address, False, self.store.clock)

    @property
    def pool(self) -> DjangoPool:
        return DjangoPool(self.store, atomic=True)

    @property
    def async_pool(self) -> AsyncPool:
        return _AsyncPool(self.pool)

    def dedicated(self, size: int, timeout: float, lock_wait: float) -> tuple[Store, AsyncPool]:
        return self.store, self.async_pool


class _AsyncPool:
    def __init__(self, pool: DjangoPool) -> None:
        self._pool = pool

    async def run(self, work: Work[T]) -> T:
        result: T = await sync_to_async(self._pool.run)(work)
        return result

    async def close(self) -> None:
        """It has no connection of its own to close."""


class _TestThread:
    """The executor that runs `def` handlers on the test's own thread."""

    def __init__(self, finish: Finish) -> None:
        self._finish = finish
        self._running: set[asyncio.Task[None]] = set()

    def start(self, attempt: Attempt) -> None:
        self._running.add(task := asyncio.create_task(self._run(attempt)))
        task.add_done_callback(self._running.discard)

    async def close(self) -> None:
        """It has no thread of its own to stop."""

    async def _run(self, attempt: Attempt) -> None:
        self._finish(attempt, await sync_to_async(_run_here)(attempt))


class _Savepoint:
    """Keeps a handler's failed statement from spoiling the rest of the test."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._block = connection, ExitStack()
        self._block.enter_context(transaction.atomic(using=connection.alias))
        self._kept: bool | None = None

    def close(self) -> bool:
        """Whether the writes since it were kept. It may be called again."""
        if self._kept is None:
            self._kept, usable = False, not self._connection.needs_rollback
            with suppress(db.DatabaseError):
                self._block.close()
                self._kept = usable
        return self._kept


def _counts_on_its_writes(result: Result) -> bool:
    """Whether any job is to go on as if the handler had succeeded. In a batch, some do although others have failed."""
    if result.commit and result.commit.failed:
        return False
    succeeded = any(outcome.ending in (Ending.COMPLETED, Ending.CONTINUED) for outcome in result.outcomes)
    return succeeded or isinstance(result.exception, Reschedule | None)


def _run_here(attempt: Attempt) -> Result:
    connection = connections[_settings.alias()]
    if not connection.in_atomic_block:
        return drive(execute(attempt))
    earlier, savepoint = len(connection.run_on_commit), _Savepoint(connection)

    def before_end(error: BaseException | None) -> None:
        """A Celery task stores its own outcome, which needs a usable connection and must outlast the savepoint."""
        if not savepoint.close() and error is None:
            raise TransactionError(_CAUGHT)

    try:
        result = drive(execute(attempt, before_end))
    finally:
        kept = savepoint.close()
    if not kept and _counts_on_its_writes(result):
        error = TransactionError(_CAUGHT)
        result = Result(attempt.outcomes(Ending.FATAL, error=describe(error)), exception=error)
    if connection.vendor == "postgresql":  # ctx.begin() sets this timeout, and the test's transaction outlives it
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    # With a worker these would have run by now, and a test's transaction never commits.
    while _settings.under_test() and len(connection.run_on_commit) > earlier:
        try:
            connection.run_on_commit.pop(earlier)[1]()
        except Exception:
            logs.logger.exception("An on_commit callback failed after its step had committed")
    return result
