"""What we need to know of a library, whoever owns the connection."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from towline._db.contract import Rows, Statement
from towline._db.placeholders import formatted

_BINARY = frozenset({bytes, bytearray})

ENDED = (
    "the step's transaction ended before the handler returned: the handler committed it or rolled it back, or the "
    "database did after an error. Leave that to Towline: return to commit, raise to roll back"
)
BROKEN = (
    "a statement failed in the step's transaction and the handler went on, so it cannot commit: let the error "
    "propagate, or put the statement in a savepoint"
)


class Adapter(ABC):
    """One library's connection or session. If it `awaits`, the methods that return `Any` return awaitables."""

    kind: str
    awaits = False
    how_to_begin = "execute BEGIN first"

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.exposed = connection  # whose `commit` and `rollback` a handler might call

    @abstractmethod
    def execute(self, statement: Statement) -> Any:
        """The statement's rows, as plain sequences."""

    @property
    @abstractmethod
    def autocommits(self) -> bool:
        """Whether a write outside a transaction commits by itself, rather than opening one."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @property
    def failed(self) -> bool | None:
        """Whether PostgreSQL would answer COMMIT with a silent rollback; None if only asking will tell."""
        return False

    @property
    def lock_holder(self) -> Any:
        """The `sqlite3` connection whose transaction another thread may end."""
        return None

    def reported(self, setting: str) -> str | None:
        """The value that PostgreSQL last announced."""
        return None

    def file(self) -> str | None:
        """SQLite's main file; empty if it is in memory."""
        return None

    def after_commit(self, callback: Callable[[], None]) -> bool:
        return False

    def join(self) -> None:  # noqa: B027
        """Do what the library would do before its next statement."""

    # The rest serves a handler's transaction only.

    def enter(self) -> None:
        """Open the library's own idea of a transaction. Safe to repeat."""
        self.join()

    def begin(self, *commands: str) -> Any:
        for command in commands:
            self.execute(Statement(command))

    def check(self) -> None:  # noqa: B027
        """Raise `TransactionError` if the library knows that the transaction is lost."""

    def flush(self) -> None:  # noqa: B027
        """Send an ORM's pending writes."""

    def commit(self) -> Any:
        return self.execute(Statement("COMMIT"))

    def rollback(self) -> Any:
        return self.execute(Statement("ROLLBACK"))


class Bridge(NamedTuple):
    """An async library that is a blocking one behind a bridge: a thread, or a greenlet."""

    call: Callable[[Callable[[], Any]], Awaitable[Any]]
    handle: Callable[[], Adapter]  # to be called on the far side


def run_formatted(cursor: Any, statement: Statement) -> Rows:
    """Run a statement on a DB-API cursor that takes `%s`, and close the cursor."""
    sql, params, many = statement
    with cursor:
        if many:
            cursor.executemany(formatted(sql), [tuple(each) for each in params])
            return ()
        if params:
            cursor.execute(formatted(sql), tuple(params))
        else:
            cursor.execute(sql)
        rows: Rows = cursor.fetchall() if cursor.description else ()
        return rows


def as_text(rows: Rows) -> Rows:
    """MySQL's binary columns, which we use for exact comparison, hold text."""
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))  # By column, most values need no look from Python.
    for index, column in enumerate(columns):
        if not _BINARY.isdisjoint(map(type, column)):
            columns[index] = [value.decode() if type(value) in _BINARY else value for value in column]
    return list(zip(*columns, strict=True))
