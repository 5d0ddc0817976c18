"""What a batch's handler is given."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NoReturn, TypeVar, overload

from towline._client.client import AsyncClient, Client
from towline._common.stored import read_meta
from towline._common.text import no_attribute
from towline._db.runner import adrive, drive
from towline._worker.batches.scope import BatchScope
from towline._worker.shared_context import SharedContext
from towline._worker.signal import AsyncSignal, Signal
from towline._worker.transactions import Source

T = TypeVar("T")

#: For what only one job's context has: what to use here.
_INSTEAD: Final = {
    **{name: f"ctx.items[i].{name}" for name in ("job_id", "attempt", "idempotency_key")},
    **dict.fromkeys(
        ("once", "run", "gather", "sleep", "receive", "emit", "progress", "outputs", "blockers"),
        "an ordinary task, which an item can continue with by returning its call",
    ),
}


@dataclass(frozen=True, slots=True)
class BatchItem:
    """The job behind one item of a batch. Its fields mean what they do on `Context`."""

    job_id: int
    attempt: int
    meta: dict[str, str]
    idempotency_key: str


class _BatchContext(SharedContext):
    __slots__ = ("_items",)
    _is_batch = True
    _scope: BatchScope

    def __init__(self, scope: BatchScope) -> None:
        super().__init__(scope)
        self._items: tuple[BatchItem, ...] = ()

    @property
    def items(self) -> tuple[BatchItem, ...]:
        """The job behind each item that the handler was given, in the same order."""
        attempt = self._attempt
        self._items = self._items or tuple(
            BatchItem(claim.id, claim.attempt, read_meta(claim.meta), attempt.idempotency_key(claim))
            for claim in attempt.claims
        )
        return self._items

    @property
    def meta(self) -> dict[str, str]:
        """The entries that all the members' `meta` have in common, which the jobs that it enqueues inherit."""
        first, *others = map(read_meta, {claim.meta for claim in self._attempt.claims})
        return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute(self, name, _INSTEAD)

    def _estimated_costs(self) -> list[int]:
        flow = self._attempt.handler.flow
        assert flow
        if self._attempt.is_repeat:  # the batch's start paid for its first call only
            return [0] * len(flow.rules)
        by_rule = zip(*(flow.costs(claim.args) for claim in self._attempt.claims), strict=True)
        rules = zip(flow.rules.values(), by_rule, strict=True)
        return [sum(costs) if getattr(rule, "cost", None) else 1 for rule, costs in rules]


class BatchContext(_BatchContext):
    """The context of a `def` handler under `@tasks.batch`."""

    __slots__ = ()
    _is_async = False

    @property
    def signal(self) -> Signal:
        """Tells when this call should stop."""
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
        """Open the transaction that commits with every member's outcome, when the handler returns."""
        return drive(self._scope.begin(self, source))

    @overload
    def prepare(self, source: None = None) -> AbstractContextManager[Any]: ...
    @overload
    def prepare(self, source: Callable[[], AbstractContextManager[T]]) -> AbstractContextManager[T]: ...
    def prepare(self, source: Source | None = None) -> AbstractContextManager[Any]:
        """A short transaction that commits at the end of its block, if every member is still ours."""
        return self._prepared(source)

    @contextmanager
    def _prepared(self, source: Source | None) -> Iterator[Any]:
        connection = drive(self._scope.begin(self, source, final=False))
        try:
            yield connection
        except BaseException as error:
            drive(self._scope.leave_prepare(error))
        else:
            drive(self._scope.leave_prepare(None))


class AsyncBatchContext(_BatchContext):
    """The context of an `async def` handler under `@tasks.batch`: `BatchContext`, with whatever waits awaited."""

    __slots__ = ()
    _is_async = True

    @property
    def signal(self) -> AsyncSignal:
        """Tells when this call should stop."""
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
        """Open the transaction that commits with every member's outcome, when the handler returns."""
        return await adrive(self._scope.begin(self, source))

    @overload
    def prepare(self, source: None = None) -> AbstractAsyncContextManager[Any]: ...
    @overload
    def prepare(self, source: Callable[[], AbstractAsyncContextManager[T]]) -> AbstractAsyncContextManager[T]: ...
    def prepare(self, source: Source | None = None) -> AbstractAsyncContextManager[Any]:
        """A short transaction that commits at the end of its block, if every member is still ours."""
        return self._prepared(source)

    @asynccontextmanager
    async def _prepared(self, source: Source | None) -> AsyncIterator[Any]:
        connection = await adrive(self._scope.begin(self, source, final=False))
        try:
            yield connection
        except BaseException as error:
            await adrive(self._scope.leave_prepare(error))
        else:
            await adrive(self._scope.leave_prepare(None))
