"""A client's settings, and how it reads and writes: on which connection, and whom it tells afterwards.

`Client` and `AsyncClient` share this, and the modules beside it that say what each of their methods does. All of it is
generators that yield `Run` and `Sleep` requests. `Client` performs them blocking, and `AsyncClient` awaiting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, Self, TypeAlias, TypeVar

from msgspec import Struct

from towline._common.errors import ConfigError, Contended, SchemaError, StoreError
from towline._db.contract import Op, Work
from towline._jobs.events import Event, Listener, check_listeners, deliver, must_await
from towline._notify.contract import Wake
from towline._ops import blockers, schema
from towline._ops.transactions import LockedJobs, change_jobs, transact
from towline._store.contract import StoreTransaction
from towline._tasks.call import check_meta

if TYPE_CHECKING:
    from towline._client.awaited import AwaitedListeners
    from towline._client.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")

MetaSource: TypeAlias = Callable[[], Mapping[str, str] | None]

#: A client unblocks this many batches of dependants in its caller's time, and leaves any more to the workers.
_UNBLOCK_BATCHES = 20


class Run(Struct):
    """A request to call `run(work)`. For an `AsyncClient`, `run` returns an awaitable."""

    run: Callable[[Work[Any]], Any]
    work: Work[Any]


class Sleep(Struct):
    seconds: float


class Core:
    """`backend` is a worker's, to use and not to close. `guard` may raise to refuse a write outside a `tx`."""

    #: The store of the pytest fixture's sandbox, which every client uses in place of its own.
    redirect_all: ClassVar[Backend | None] = None

    def __init__(
        self,
        url: str | None,
        notify: str | bool | None,
        listeners: Iterable[Listener],
        meta: MetaSource | None,
        max_payload: int,
        *,
        is_async: bool,
        backend: Backend | None = None,
        guard: Callable[[], object] | None = None,
        password: str | None = None,
    ) -> None:
        if meta is not None and not callable(meta):
            raise ConfigError(
                "a client's meta must be a function that returns a dict; to give a dict, use enqueue(meta=)"
            )
        if isinstance(max_payload, bool) or not isinstance(max_payload, int) or max_payload < 4:
            raise ConfigError(f"max_payload must be a number of bytes, not {max_payload!r}")
        self.url, self.notify, self.meta, self.max_payload, self.is_async = url, notify, meta, max_payload, is_async
        self.listeners = check_listeners(listeners)
        #: The password function, as `module:name`.
        self.password = password
        self._guard = guard
        self.awaited: AwaitedListeners | None = None
        self._shared = backend
        self._own: Backend | None = None

    @property
    def backend(self) -> Backend:
        """An operation reads this once, since another thread may close the client meanwhile."""
        return self._shared or self.redirect_all or self.own_backend()

    @property
    def names_a_store(self) -> bool:
        """False while it would fall back on `TOWLINE_URL`."""
        return bool(self.url or self._shared or self._own)

    def own_backend(self) -> Backend:
        backend = self._own
        if backend is None:
            from towline._client.backend import backend_for  # here, to keep `import towline` fast

            backend = backend_for(self.url, self.notify, password=self.password)
            backend = self._own = self._own or backend  # another thread may have been quicker
        return backend

    def detach(self) -> Backend | None:
        """Give up the backend that this client opened, if any, for the caller to close."""
        backend, self._own = self._own, None
        return backend

    @contextmanager
    def redirected(self, backend: Backend) -> Iterator[None]:
        """Use a sandbox's store for the length of the block."""
        before, self._shared = self._shared, backend
        try:
            yield
        finally:
            self._shared = before

    def with_settings(self, notify: str | bool | None, max_payload: int) -> Self:
        """A copy on the same store, which opens connections of its own."""
        other = copy(self)
        Core.__init__(
            other,
            self.url,
            notify,
            self.listeners,
            self.meta,
            max_payload,
            is_async=self.is_async,
            password=self.password,
        )
        return other

    def __str__(self) -> str:
        return str(backend.address) if (backend := self._shared or self._own) else "(not connected)"

    def open_transaction(self) -> object:
        """The transaction that a write joins when it is given no `tx`. Only a framework's client has one."""
        return None

    def pool(self, backend: Backend, *, writes: bool) -> Any:
        """Where work runs outside a `tx`. A framework's client may run reads and writes differently."""
        return backend.async_pool if self.is_async else backend.pool

    def read(
        self, tx: object, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        backend = self.backend
        caller_tx = self._caller_tx(backend, tx)
        if not backend.schema_checked:
            yield from self._check_schema(backend, caller_tx)
        return (yield from self._run(backend, caller_tx, transact(backend.store, op, *args, **kwargs), writes=False))

    def write(
        self, tx: object, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        """Change jobs, then tell the listeners, the jobs' dependants and the workers."""
        backend = self.backend
        caller_tx = self._caller_tx(backend, self.open_transaction() if tx is None else tx)
        if self._guard and not caller_tx:
            self._guard()
        if not backend.schema_checked:
            yield from self._check_schema(backend, caller_tx)
        work = change_jobs(backend.store, op, *args, **kwargs)
        result, jobs = yield from self._run(backend, caller_tx, work, writes=True)
        if self.listeners:
            self._announce(jobs, provisional=bool(caller_tx))
        wake = jobs.wake_up()
        if jobs.has_blocker_results and not caller_tx:
            yield from self._unblock(backend)
        if wake and not caller_tx:
            backend.notifier.send(wake)
        elif wake and not caller_tx.after_commit(lambda: backend.notifier.send(wake)):
            backend.notifier.send(wake | Wake.EARLY)
        if backend.eager and (wake or jobs.added):
            yield from backend.eager(caller_tx, self.is_async)
        return result

    def _unblock(self, backend: Backend) -> Op[None]:
        with suppress(StoreError):  # the caller's change is stored, and any worker can do the rest
            for batch in range(_UNBLOCK_BATCHES):
                work = change_jobs(backend.store, blockers.apply_results, batch == 0)
                found, jobs = yield from self._run(backend, None, work, writes=True)
                if not found:
                    return
                self._announce(jobs, provisional=False)

    def _announce(self, jobs: LockedJobs, *, provisional: bool) -> None:
        for event in jobs.events():
            self.tell(replace(event, provisional=True) if provisional else event)

    def tell(self, event: Event) -> None:
        """Give an event to the listeners."""
        for listener in self.listeners:
            if must_await(listener):
                from towline._client.awaited import AwaitedListeners  # here, since it needs asyncio

                self.awaited = self.awaited or AwaitedListeners(on_callers_loop=self.is_async)
                listener = partial(self.awaited.tell, listener)
            deliver([listener], event)

    def _caller_tx(self, backend: Backend, tx: object) -> Any:
        if tx is None:
            return None
        return backend.store.driver.caller_tx(tx, is_async=self.is_async)

    def _run(self, backend: Backend, caller_tx: Any, work: Work[T], *, writes: bool) -> Op[T]:
        try:
            result: T = yield Run((caller_tx or self.pool(backend, writes=writes)).run, work)
        except SchemaError:
            backend.schema = None
            raise
        return result

    def _check_schema(self, backend: Backend, caller_tx: Any) -> Op[None]:
        store = backend.store
        if not (caller_tx and store.single_writer):
            backend.schema = yield Run(self.pool(backend, writes=False).run, transact(store, schema.check, store))
            return
        # The caller may hold SQLite's write lock, so a connection of ours must neither migrate nor wait for it.
        run: Any = backend.run_without_waiting
        if self.is_async:
            import asyncio

            run = partial(asyncio.to_thread, run)
        with suppress(Contended):
            found = yield Run(run, transact(store, lambda db: db.schema()))
            if found and found.oldest_reader <= store.version <= found.version:
                backend.schema = found
                return
        # The result is not remembered, since tables made in the caller's transaction vanish if it rolls back.
        yield Run(caller_tx.run, transact(store, schema.check, store))

    def migrate(self) -> Op[None]:
        backend = self.backend
        work = transact(backend.store, schema.check, backend.store, migrate=True)
        backend.schema = yield Run(self.pool(backend, writes=True).run, work)

    def current_meta(self) -> dict[str, str] | None:
        """What the client's `meta` function adds to the jobs that are enqueued now."""
        meta = self.meta and self.meta()
        return check_meta(meta) if meta else None
