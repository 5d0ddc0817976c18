"""What we need to know of a library, whoever owns the connection."""

from __future__ import annotations

import inspect
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from towline._db.contract import Op, Rows, Statement
from towline._db.runner import adrive, drive

#: The host, port and database that a connection was opened to. On MySQL, one transaction can span a server's
#: databases, so the last is None.
Destination: TypeAlias = tuple[str, int | None, str | None]

_BINARY = frozenset({bytes, bytearray})
_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|\?""")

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
    #: The methods of `exposed` that would end a step's transaction.
    ending_methods: tuple[str, ...] = ("commit", "rollback")
    #: Whether the step's transaction is only a savepoint in a transaction that must outlive it.
    nested = False

    def __init__(self, connection: Any) -> None:
        self.given = connection  # as the application, or a handler, sees it
        self.connection = unwrapped(connection)
        self.exposed = self.connection  # whose methods a handler calls

    @abstractmethod
    def execute(self, statement: Statement) -> Any:
        """The statement's rows, as plain sequences."""

    def run(self, op: Op[Any]) -> Any:
        return (adrive if self.awaits else drive)(op, self.execute)

    @property
    @abstractmethod
    def autocommits(self) -> bool:
        """Whether a write outside a transaction commits by itself, rather than opening one."""

    @property
    def driver(self) -> Adapter:
        """For an ORM, the adapter of the driver's connection under it."""
        return self

    @property
    def failed(self) -> bool | None:
        """Whether PostgreSQL would answer COMMIT with a silent rollback; None if only a statement will tell."""
        return False

    @property
    def known_to_have_written(self) -> bool:
        """Whether it has writes to commit, as far as can be told without a statement."""
        return False

    def destination(self) -> Destination | None:
        """None if the library does not show it."""
        return None

    def file(self) -> str | None:
        """SQLite's main file; empty if it is in memory."""
        return None

    def after_commit(self, callback: Callable[[], None]) -> bool:
        return False

    def join(self) -> None:  # noqa: B027
        """Open the library's own idea of a transaction, as it would before its next statement."""

    # These are asked of the `driver`, and not of an ORM.

    @property
    def in_transaction(self) -> bool:
        return True

    @property
    def closed(self) -> bool:
        return False

    def reported(self, setting: str) -> str | None:
        """The value that PostgreSQL last announced."""
        return None

    def session_to_kill(self) -> int | None:
        """The session's id, if `disconnect` is not enough to stop a statement that is running."""
        return None

    def disconnect(self) -> None:  # noqa: B027
        """From another thread: make the database roll back, and let nothing more be written."""

    # These serve a handler's transaction only.

    def enter(self) -> None:
        """Called before each try to `begin`."""
        self.join()

    def begin(self, *commands: str) -> Any:
        return self.run(Statement(command) for command in commands)

    def check(self) -> None:  # noqa: B027
        """Raise `TransactionError` if the library knows that the transaction is lost."""

    def flush(self) -> None:  # noqa: B027
        """Send an ORM's pending writes."""

    def commit(self) -> Any:
        return self.execute(Statement("COMMIT"))

    @property
    def can_commit_in_sql(self) -> bool:
        """Whether `commit_after` does all that `commit` would. Only PostgreSQL stops a message at its first error."""
        return False

    def commit_after(self, commands: str) -> Any:
        """Send these and a COMMIT as one message."""
        return self.execute(Statement(f"{commands}; COMMIT"))

    def rollback(self) -> Any:
        return self.run(self._rollback())

    def _rollback(self) -> Op[None]:
        if not self.closed:
            yield Statement("ROLLBACK")


class Bridge(NamedTuple):
    """An async library that runs a blocking one in a thread or a greenlet."""

    call: Callable[[Callable[[], Any]], Awaitable[Any]]  # runs a function there
    adapter: Callable[[], Adapter]  # to be called there


def unwrapped(connection: Any) -> Any:
    """Tracing libraries put a proxy around a connection."""
    return inspect.unwrap(connection) if hasattr(connection, "__wrapped__") else connection


@lru_cache(maxsize=512)
def numbered(sql: str) -> str:
    """Our statements have `?` for each parameter. This is one with `$1`, `$2` and so on."""
    numbers = itertools.count(1)
    return _QUOTED_OR_PLACEHOLDER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)


@lru_cache(maxsize=512)
def formatted(sql: str) -> str:
    """The same with `%s`. Only for a statement that has parameters: without any, libraries leave `%%` as it is."""
    return _QUOTED_OR_PLACEHOLDER.sub(lambda found: "%s" if found[0] == "?" else found[0], sql.replace("%", "%%"))


def run_formatted(cursor: Any, statement: Statement, *, last_result: bool = False) -> Rows:
    """Run a statement on a DB-API cursor that takes `%s`, and close the cursor.

    With `last_result` it may be several statements, and the rows are the last one's.
    """
    sql, params, many = statement
    with cursor:
        if many:
            cursor.executemany(formatted(sql), [tuple(each) for each in params])
            return ()
        if params:
            cursor.execute(formatted(sql), tuple(params))
        else:
            cursor.execute(sql)
        while last_result and cursor.nextset():
            pass
        rows: Rows = cursor.fetchall() if cursor.description else ()
        return rows


def as_text(rows: Rows) -> Rows:
    """All that we store is text. It comes as bytes from MySQL's binary columns, and from psycopg in SQL_ASCII."""
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))  # so that text columns need no Python loop
    for index, column in enumerate(columns):
        if not _BINARY.isdisjoint(map(type, column)):
            columns[index] = [value.decode() if type(value) in _BINARY else value for value in column]
    return list(zip(*columns, strict=True))
