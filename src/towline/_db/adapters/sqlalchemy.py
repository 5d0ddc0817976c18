"""SQLAlchemy's connections and sessions. Statements go through it, since it may hold BEGIN back until it sees one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, TwoPhaseTransaction, event
from sqlalchemy.exc import UnboundExecutionError

from towline._common.errors import TransactionError
from towline._db.adapters import native
from towline._db.adapters.base import BROKEN, ENDED, Adapter, Bridge, Destination, as_text, formatted, numbered
from towline._db.contract import Rows, Statement

_KINDS = {"postgresql": "postgres", "mariadb": "mysql"}
_PLACEHOLDERS: dict[str, Callable[[str], str]] = {
    "qmark": str,
    "format": formatted,
    "pyformat": formatted,
    "numeric_dollar": numbered,
}
# The caller may have turned streaming on, which would make a server-side cursor of each statement, even an INSERT.
_BUFFERED = {"stream_results": False, "yield_per": None}
_HOOKS = "towline.after_commit"


class Core(Adapter):
    how_to_begin = "use a connection whose isolation level is not AUTOCOMMIT"

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        dialect = connection.dialect
        self.kind = _KINDS.get(dialect.name, dialect.name)
        if dialect.paramstyle not in _PLACEHOLDERS:
            raise TransactionError(f"the engine's paramstyle {dialect.paramstyle!r} is not supported: use its default")
        self._placeholders = _PLACEHOLDERS[dialect.paramstyle]
        pooled = connection.connection
        self._dbapi, self._driver = pooled.dbapi_connection, native(pooled.driver_connection)
        self._transaction: Any = None
        self._begun_in_sql = False

    def execute(self, statement: Statement) -> Rows:
        sql, params, many = statement
        if many and not params:
            return ()
        if params:
            runs = [tuple(each) for each in params] if many else [tuple(params)]
            result = self.connection.exec_driver_sql(self._placeholders(sql), runs, _BUFFERED)
        else:
            result = self.connection.exec_driver_sql(sql, execution_options={**_BUFFERED, "no_parameters": True})
        rows: Rows = result.fetchall() if result.returns_rows else ()
        return rows if self.kind == "postgres" else as_text(rows)

    @property
    def autocommits(self) -> bool:
        if self.connection.dialect.driver == "asyncpg":  # There it is SQLAlchemy that sends BEGIN.
            return bool(self._dbapi.autocommit)
        return self._driver.autocommits

    @property
    def driver(self) -> Adapter:
        return self._driver

    @property
    def failed(self) -> bool | None:
        return None if self.connection.dialect.driver == "asyncpg" else self._driver.failed

    @property
    def known_to_have_written(self) -> bool:
        return self._driver.known_to_have_written

    def destination(self) -> Destination | None:
        known = self.connection.info  # It lasts as long as the driver's connection.
        if "towline.destination" not in known:
            known["towline.destination"] = self._driver.destination()
        destination: Destination | None = known["towline.destination"]
        return destination

    def file(self) -> str | None:
        if self.kind != "sqlite":
            return None
        known = self.connection.info
        if "towline.file" not in known:
            known["towline.file"] = self.execute(Statement("PRAGMA database_list"))[0][2]
        return str(known["towline.file"])

    def join(self) -> None:
        if not self.connection.in_transaction():
            self.connection.begin()

    def enter(self) -> None:
        self.join()
        self._transaction = self.connection.get_transaction()

    def begin(self, *commands: str) -> None:
        self._begun_in_sql = commands[0].startswith(("BEGIN", "START")) and self.autocommits
        if self._sends_to_driver:
            self._call(self._driver.begin, *commands)
        else:
            super().begin(*commands)

    def check(self) -> None:
        if not self._is_ours():
            raise TransactionError(ENDED)

    def commit(self) -> None:
        if self._begun_in_sql:
            super().commit()
        self.exposed.commit()

    @property
    def can_commit_in_sql(self) -> bool:
        connection = self.connection
        if connection.dispatch.commit or connection.in_nested_transaction():
            return False
        if connection.dialect.driver == "asyncpg" and not self._asyncpg_block():
            return False
        return not isinstance(self._transaction, TwoPhaseTransaction) and self._driver.can_commit_in_sql

    def commit_after(self, commands: str) -> None:
        """SQLAlchemy's own commit follows, for its bookkeeping. psycopg sees that there is nothing left to send."""
        if self._sends_to_driver:
            self._call(self._driver.commit_after, commands)
        elif self._asyncpg_block():
            self._call(self._dbapi.run_async, lambda _: self._commit_on_asyncpg(commands))
        else:
            super().commit_after(commands)
        self.exposed.commit()

    def rollback(self) -> None:
        try:
            if self._begun_in_sql and self._is_ours() and self._driver.in_transaction:
                super().rollback()
        finally:
            self.exposed.rollback()

    @property
    def _sends_to_driver(self) -> bool:
        """Whether what travels with BEGIN and COMMIT can go to the driver, as SQLAlchemy's own two do."""
        dialect = self.connection.dialect
        return dialect.driver == "psycopg" and not dialect.is_async

    def _asyncpg_block(self) -> bool:
        """Whether SQLAlchemy holds asyncpg's transaction where `_commit_on_asyncpg` expects it."""
        block = getattr(self._driver.connection, "_top_xact", None)
        return block is not None and block is getattr(self._dbapi, "_transaction", None)

    async def _commit_on_asyncpg(self, commands: str) -> None:
        """Through SQLAlchemy, a message could hold only one statement."""
        try:
            await self._driver.commit_after(commands)
        except Exception as error:
            self._dbapi._handle_exception(error)
        self._driver.connection._top_xact, self._dbapi._transaction = None, _Ended()

    def _call(self, of_driver: Callable[..., object], *args: object) -> None:
        """If it fails, SQLAlchemy raises a class of its own, tells its listeners, and discards a lost connection."""
        try:
            of_driver(*args)
        except Exception as error:
            self.connection._handle_dbapi_exception(error, None, None, None, None)

    def _is_ours(self) -> bool:
        return bool(self._transaction and self._transaction.is_valid)


class _Ended:
    """Takes the place of an asyncpg transaction that has committed, which would send a second COMMIT."""

    async def commit(self) -> None: ...
    async def rollback(self) -> None: ...


class Orm(Core):
    def __init__(self, session: Any) -> None:
        try:
            super().__init__(session.connection())
        except UnboundExecutionError:
            raise TransactionError(
                "this session has no default bind: give it one, or pass "
                "`session.connection(bind_arguments={'mapper': YourModel})`"
            ) from None
        self.exposed = self._session = session

    @property
    def known_to_have_written(self) -> bool:
        session = self._session
        pending = session.new or session.deleted or any(map(session.is_modified, session.dirty))
        return bool(pending) or super().known_to_have_written

    def check(self) -> None:
        if not self._session.is_active:
            raise TransactionError(BROKEN)
        super().check()

    def flush(self) -> None:
        self._session.flush()

    @property
    def can_commit_in_sql(self) -> bool:
        """Not if the session's commit may still write, or may leave the transaction to the connection's owner."""
        session = self._session
        if session.dispatch.before_commit or session.bind is not self.connection.engine or not session._is_clean():
            return False
        return super().can_commit_in_sql

    def after_commit(self, callback: Callable[[], None]) -> bool:
        session = self._session
        if isinstance(session.bind, Connection):
            return False  # The transaction may be that connection's, and outlive the session's commit.
        if _HOOKS not in session.info:
            session.info[_HOOKS] = _Hooks(session)
        session.info[_HOOKS].add(session.get_nested_transaction(), callback)
        return True


class _Hooks:
    """A session's callbacks. It gets one set of listeners, which goes when it does."""

    def __init__(self, session: Any) -> None:
        self._waiting: dict[tuple[Any, Callable[[], None]], None] = {}
        event.listen(session, "after_commit", self._committed)
        event.listen(session, "after_soft_rollback", self._rolled_back)
        event.listen(session, "after_transaction_end", self._ended)

    def add(self, savepoint: Any, callback: Callable[[], None]) -> None:
        self._waiting[savepoint, callback] = None

    def _committed(self, session: Any) -> None:
        if not session.in_nested_transaction():  # Releasing a savepoint fires it too.
            waiting, self._waiting = self._waiting, {}
            for _, callback in waiting:
                callback()

    def _rolled_back(self, session: Any, transaction: Any) -> None:
        self._waiting = {entry: None for entry in self._waiting if not _within(entry[0], transaction)}

    def _ended(self, session: Any, transaction: Any) -> None:
        if transaction.parent is None:
            self._waiting = {}


def _within(inner: Any, outer: Any) -> bool:
    while inner is not None and inner is not outer:
        inner = inner.parent
    return inner is not None


def scoped(registry: Any) -> Adapter:
    return Orm(registry())


def bridge(proxy: Any) -> Bridge:
    def adapter() -> Adapter:
        return Orm(proxy.sync_session) if hasattr(proxy, "sync_session") else Core(proxy.sync_connection)

    return Bridge(lambda function: proxy.run_sync(lambda _: function()), adapter)


def scoped_bridge(registry: Any) -> Bridge:
    return bridge(registry())
