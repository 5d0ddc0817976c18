"""How an operation meets a connection.

An operation (`Op`) is a generator: it yields requests (statements, for SQL) and is sent each one's rows, or has its
error thrown into it. It knows nothing of blocking or awaiting, so it is written once. Three things can `run` one: a
pool of our own connections, the caller's transaction, and a handler's transaction. Only on our own connections does
the operation send BEGIN and COMMIT.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Generator, Sequence
from typing import Any, Final, NamedTuple, Protocol, TypeAlias, TypeVar

from towline._common.errors import Contended, StoreError

T = TypeVar("T")

Op: TypeAlias = Generator[Any, Any, T]
Rows: TypeAlias = Sequence[Sequence[Any]]


class Deadlock(Contended):
    """The server undid our transaction to let another through, so repeating it will not wait in vain."""


class Unavailable(StoreError):
    """The store cannot be reached just now, for a reason that may pass."""


class DiskFull(StoreError):
    """The store had no room for a write. Nothing is wrong with the write itself, so it is worth repeating later."""


class Statement(NamedTuple):
    """SQL with `?` for each parameter. Parameters are text, integers, None or (on PostgreSQL) lists of those."""

    sql: str
    params: Sequence[Any] = ()
    many: bool = False  # `params` holds one sequence for each run, and no rows come back


class CheckedWrite(NamedTuple):
    """Two statements with no parameters. `check` fails with the SQLSTATE `NOT_WRITTEN` if `write` changed nothing."""

    write: str
    check: str


NOT_WRITTEN: Final = "TL001"


class Mode(enum.Enum):
    """Whose connection an operation is about to run on."""

    DIRECT = enum.auto()  # ours, autocommitting, with the pool's `setup` applied
    BEHIND_POOLER = enum.auto()  # ours, autocommitting, but behind a pooler: it can keep no session settings
    CALLER_TX = enum.auto()  # inside the caller's transaction
    HANDLER_TX = enum.auto()  # inside a handler's transaction, as the last thing before we commit it


Work: TypeAlias = Callable[[Mode], Op[T]]


class Pool(Protocol):
    """Our own connections, opened on demand. Safe across threads and forks.

    A driver's errors reach the operation as `Contended`, `SchemaError` or `StoreError`, without passwords.
    """

    def run(self, work: Work[T]) -> T: ...
    def close(self) -> None: ...


class AsyncPool(Protocol):
    """The same for coroutines. It may be used from one loop after another, or from several at once."""

    async def run(self, work: Work[T]) -> T: ...
    async def close(self) -> None: ...


class CallerTx(Protocol):
    """The caller's transaction. Its driver's errors pass through untouched."""

    def run(self, work: Work[Any]) -> Any:
        """Raises `TransactionError` if the transaction cannot be atomic with this store."""

    def after_commit(self, callback: Callable[[], None]) -> bool:
        """After `run`: call back once the outermost transaction has committed. False if the library cannot."""


class Transaction(Protocol):
    """A handler's transaction, which we open and end, on a connection from a handler pool or the handler's `source`."""

    @property
    def is_open(self) -> bool:
        """Already false in the callbacks that a library runs after its commit."""

    def begin(self) -> Any: ...
    def run(self, work: Work[Any]) -> Any:
        """Flushes an ORM's pending writes first. Raises `TransactionError` if the transaction cannot commit."""

    def commit(self) -> Any: ...
    def commit_with(self, last: CheckedWrite) -> Any:
        """Write and commit in one round trip. False if that cannot be done: the transaction is then open as before."""

    def rollback(self) -> Any: ...
    def interrupt(self) -> None:
        """From any thread, without waiting: unless it ends soon, end it for good and free its locks and pool slot."""


class HandlerPool(Protocol):
    """Plain driver connections for handlers, who wait in turn when all are out. It is itself a `source`."""

    def __call__(self) -> Any:
        """A context manager that gives a connection."""

    def close(self) -> Any: ...


class PoolSettings(NamedTuple):
    size: int
    timeout: float  # for connecting, and for each request; past it the connection is dropped
    lock_wait: float  # how long a request waits for another's lock before it is `Contended`
    setup: Sequence[str] = ()  # run on each new connection, unless it is behind a pooler


class Driver(Protocol):
    """Every way of reaching one store. Making one does no I/O and imports no library.

    With `is_async`, the methods that return `Any` return awaitables, and a handler pool's context manager is async.
    """

    def pool(self, settings: PoolSettings) -> Pool: ...
    def async_pool(self, settings: PoolSettings) -> AsyncPool: ...
    def caller_tx(self, tx: object, *, is_async: bool = False) -> CallerTx: ...
    def handler_pool(self, size: int, *, is_async: bool = False) -> HandlerPool: ...
    def transaction(self, connection: object, *, is_async: bool = False) -> Transaction: ...
    def identify_by(self, is_store: Work[bool]) -> None:
        """Learn how to ask the application's connection whether it leads to this store."""
