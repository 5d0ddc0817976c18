"""What the context of one job (`context.py`) and that of a batch (`batches/context.py`) have in common."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from datetime import datetime
from typing import Any, TypeVar, overload

from towline._client.async_client import AsyncClient
from towline._client.client import Client
from towline._client.core import Core
from towline._common import clock
from towline._common.errors import ConfigError, TransactionError
from towline._common.text import brief
from towline._db.runner import Steps, adrive, drive
from towline._ops.flow import corrections
from towline._tasks.flow import Rate
from towline._tasks.middleware import Middleware
from towline._tasks.registry import Resource
from towline._tasks.task import ContextBase
from towline._worker.signal import AsyncSignal, Signal
from towline._worker.transactions import Scope, Source

T = TypeVar("T")


class SharedContext(ContextBase):
    __slots__ = ("_attempt", "_claim", "_costs", "_scope")

    def __init__(self, scope: Scope) -> None:
        self._scope, self._attempt, self._claim = scope, scope.attempt, scope.attempt.claims[0]
        self._costs: list[int] | None = None

    @property
    def task(self) -> str:
        """The name of this step's task."""
        return self._attempt.handler.task.name

    @property
    def worker(self) -> str:
        """The id of the worker that runs it."""
        return self._attempt.host.worker

    @property
    def meta(self) -> dict[str, str]:
        """What the jobs that it enqueues inherit."""
        raise NotImplementedError

    def now(self) -> datetime:
        """The time by the store's clock, in UTC. It makes no request, and in a sandbox it is the fake time."""
        return clock.to_datetime(self._attempt.now())

    def spent(self, rate: Rate | str, amount: float) -> None:
        """Say what this attempt really cost under one of its task's rates. It never blocks."""
        flow = self._attempt.handler.flow
        index = corrections.position(self.task, flow, rate)
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < 2**53:
            raise ConfigError(f"spent takes an amount from 0 up, not {brief(amount)}")
        costs = self._costs = self._costs or self._estimated_costs()
        before, costs[index] = costs[index], math.ceil(amount)
        if costs[index] != before:
            self._attempt.host.report_spent(self._claim, index, costs[index] - before)

    def get(self, source: Resource[T] | Middleware[T], /) -> T:
        """The value of a resource, or what a middleware's hook yielded."""
        values = self._scope.values if isinstance(source, Middleware) else self._attempt.host.resources.values
        if id(source) not in values:
            raise ConfigError(
                f"{brief(source)} is neither a resource of this worker nor a middleware whose hook has run"
            )
        value: T = values[id(source)]
        return value

    def _here(self) -> Scope:
        """The scope of the code that is running."""
        return self._scope

    def _begin(self, source: Source | None) -> Steps[Any]:
        return self._scope.begin(self, source)

    def _core(self) -> Core:
        made_in, host = self._here(), self._attempt.host

        def check_write() -> None:
            made_in.check_abort()
            if host.store.single_writer and (made_in.in_transaction or self._here().in_transaction):
                raise TransactionError(
                    "this step's transaction holds SQLite's one write lock, so ctx.client would wait for it for ever; "
                    "pass that transaction as tx="
                )

        return host.client(self.meta, check_write, is_async=self._is_async)

    def _estimated_costs(self) -> list[int]:
        """What this start was charged under each of its task's rules."""
        flow = self._attempt.handler.flow
        assert flow
        return flow.costs(self._claim.args)


class Blocking(SharedContext):
    """For a `def` handler."""

    __slots__ = ()
    _is_async = False

    @property
    def signal(self) -> Signal:
        """Tells when this attempt should stop."""
        return Signal(self._attempt)

    @property
    def client(self) -> Client:
        """A client on the worker's store. The jobs that it enqueues inherit `ctx.meta`."""
        client = Client.__new__(Client)
        client._core = self._core()
        return client

    @overload
    def begin(self, source: None = None) -> Any: ...
    @overload
    def begin(self, source: Callable[[], AbstractContextManager[T]]) -> T: ...
    def begin(self, source: Source | None = None) -> Any:
        """Open the transaction that commits with this step's completion, when the handler returns."""
        return drive(self._begin(source))

    @overload
    def prepare(self, source: None = None) -> AbstractContextManager[Any]: ...
    @overload
    def prepare(self, source: Callable[[], AbstractContextManager[T]]) -> AbstractContextManager[T]: ...
    def prepare(self, source: Source | None = None) -> AbstractContextManager[Any]:
        """A short transaction that commits at the end of its block, if the job is still ours."""
        return self._prepared(source)

    @contextmanager
    def _prepared(self, source: Source | None) -> Iterator[Any]:
        scope = self._here()
        connection = drive(scope.begin(self, source, final=False))
        try:
            yield connection
        except BaseException as error:
            drive(scope.end_prepare(error))
        else:
            drive(scope.end_prepare(None))


class Awaiting(SharedContext):
    """For an `async def` handler."""

    __slots__ = ()
    _is_async = True

    @property
    def signal(self) -> AsyncSignal:
        """Tells when this attempt should stop."""
        return AsyncSignal(self._attempt)

    @property
    def client(self) -> AsyncClient:
        """A client on the worker's store. The jobs that it enqueues inherit `ctx.meta`."""
        client = AsyncClient.__new__(AsyncClient)
        client._core = self._core()
        return client

    @overload
    async def begin(self, source: None = None) -> Any: ...
    @overload
    async def begin(self, source: Callable[[], AbstractAsyncContextManager[T]]) -> T: ...
    async def begin(self, source: Source | None = None) -> Any:
        """Open the transaction that commits with this step's completion, when the handler returns."""
        return await adrive(self._begin(source))

    @overload
    def prepare(self, source: None = None) -> AbstractAsyncContextManager[Any]: ...
    @overload
    def prepare(self, source: Callable[[], AbstractAsyncContextManager[T]]) -> AbstractAsyncContextManager[T]: ...
    def prepare(self, source: Source | None = None) -> AbstractAsyncContextManager[Any]:
        """A short transaction that commits at the end of its block, if the job is still ours."""
        return self._prepared(source)

    @asynccontextmanager
    async def _prepared(self, source: Source | None) -> AsyncIterator[Any]:
        scope = self._here()
        connection = await adrive(scope.begin(self, source, final=False))
        try:
            yield connection
        except BaseException as error:
            await adrive(scope.end_prepare(error))
        else:
            await adrive(scope.end_prepare(None))
