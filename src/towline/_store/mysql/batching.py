"""Sends statements in few round trips, each of a size that the server accepts.

On our own connections, a statement that returns no rows is held back and sent with the next query, or with the commit.
The server stops at the first statement of a request that fails.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

from towline._common.errors import StoreError, TowlineError
from towline._db.contract import Mode, Op, Rows, Statement
from towline._store.mysql.literals import LIST_LENGTH, STATEMENT_SIZE, Sql, listed, literal, spans
from towline._store.sql.jobs import ROWS_PER_INSERT
from towline._store.sql.store import SqlStore
from towline._store.sql.transaction import SqlTransaction

#: Settings that undo server defaults which would cut our reads short or refuse our writes.
NO_LIMITS: Final = (f"sql_select_limit = {2**64 - 1}", "sql_big_selects = 1", "sql_safe_updates = 0")
_LIMITED_VERB: Final = re.compile(r"\(?(SELECT|UPDATE|DELETE)")
#: Parameters that are lists of primary keys. A long one is split over several statements.
_KEY_LISTS: Final = frozenset({"ids", "hashes", "names"})
_ROWS_PER_CASE: Final = 200  # CASE tries its branches in turn
_RESET_TIMEOUT: Final = "SET wait_timeout = DEFAULT"


class Batching(SqlTransaction):
    def __init__(self, store: SqlStore, mode: Mode) -> None:
        super().__init__(store, mode)
        self._batch: list[str] = []
        self._size = 0

    def open(self) -> Op[None]:
        if self.own:  # If this process freezes, the timeout makes the server hang up, which frees our locks.
            yield from self.defer(f"SET wait_timeout = {math.ceil(min(self.store.timeout, 3600))}")
            yield from self.defer("BEGIN")

    def commit(self) -> Op[None]:
        if self.begun and self.own:
            yield from self.defer("COMMIT")
            yield from self.defer(_RESET_TIMEOUT)
        yield from self.flush()
        self.begun = False

    def rollback(self) -> Op[None]:
        self._batch, self._size = [], 0
        if self.begun and self.own:
            with suppress(StoreError):  # the pool is about to drop the connection
                yield from self.defer("ROLLBACK")
                yield from self.fetch(_RESET_TIMEOUT)
        self.begun = False

    def query(self, template: str, /, **params: Any) -> Op[Rows]:
        rows: list[Sequence[Any]] = []
        for sql in self._statements(template, params):
            rows += yield from self.fetch(sql)
        return rows

    def send(self, template: str, /, **params: Any) -> Op[None]:
        yield from self.begin()
        for sql in self._statements(template, params):
            yield from self.defer(sql)

    def sql(self, template: str, /, **params: Any) -> Sql:
        return Sql(self.store.statement(template, params).sql)

    def defer(self, sql: str) -> Op[None]:
        yield from self._add_to_batch(sql)
        if not self.own:  # A caller's connection may take only one statement at a time.
            yield from self.flush()

    def fetch(self, sql: str) -> Op[Rows]:
        yield from self._add_to_batch(sql)
        return (yield from self.flush())

    def _add_to_batch(self, sql: str) -> Op[None]:
        if self._size + len(sql) > STATEMENT_SIZE:
            yield from self.flush()
            yield from self.check_size(len(sql), StoreError)
        self._batch.append(sql if self.own else _without_limits(sql))
        self._size += len(sql)

    def flush(self) -> Op[Rows]:
        batch, self._batch, self._size = self._batch, [], 0
        rows: Rows = (yield Statement("; ".join(batch))) if batch else ()
        return rows

    def check_size(self, size: int, error: type[TowlineError]) -> Op[None]:
        """Raise `error` for a statement that is too large. The server would only hang up."""
        if size > STATEMENT_SIZE:
            [(limit,)] = yield Statement("SELECT @@max_allowed_packet")
            if size + 1000 > limit:
                raise error(
                    f"storing this takes a statement of {size:,} bytes, and the server's max_allowed_packet is "
                    f"{limit:,}: raise that setting, or keep large values outside the job"
                )

    def _statements(self, template: str, params: dict[str, Any]) -> list[str]:
        for name in _KEY_LISTS.intersection(params):
            if (values := params[name]) is not None and not 0 < len(values) <= LIST_LENGTH:
                values = sorted(values)
                pieces = (values[start : start + LIST_LENGTH] for start in range(0, len(values), LIST_LENGTH))
                return [self.store.statement(template, params | {name: piece}).sql for piece in pieces]
        return [self.store.statement(template, params).sql]

    def values_clauses(self, texts: Sequence[str]) -> list[tuple[int, Sql]]:
        """The VALUES of as many INSERTs as these rows need, each with its number of rows."""
        pieces = (texts[span] for span in spans(map(len, texts), ROWS_PER_INSERT))
        return [(len(piece), Sql(",".join(piece))) for piece in pieces]

    def insert_rows(self, table: str, columns: Sequence[str], rows: Rows, replacing: Sequence[str] = ()) -> Op[None]:
        template = f"INSERT INTO {{{table}}} ({', '.join(columns)}) VALUES :rows{self.upsert(columns, replacing)}"
        for _, values in self.values_clauses([listed(row) for row in rows]):
            yield from self.send(template, rows=values)

    def upsert(self, columns: Sequence[str], key: Sequence[str]) -> str:
        # MySQL has deprecated VALUES(), but MariaDB has nothing else.
        changes = ", ".join(f"{column} = VALUES({column})" for column in columns if column not in key)
        return f" ON DUPLICATE KEY UPDATE {changes}" if key else ""

    def update_each(
        self, ids: Sequence[int], varying: Mapping[str, Sequence[Any]], assignments: list[str], same: dict[str, Any]
    ) -> Op[None]:
        branches = {
            column: [f"WHEN {job_id:d} THEN {literal(value)}" for job_id, value in zip(ids, values, strict=True)]
            for column, values in varying.items()
        }
        changes = ", ".join([*assignments, *(f"{column} = CASE id :{column} END" for column in varying)])
        sizes = (sum(map(len, row)) for row in zip(*branches.values(), strict=True))
        for span in spans(sizes, _ROWS_PER_CASE):
            cases = {column: Sql(" ".join(texts[span])) for column, texts in branches.items()}
            yield from self.send(
                f"UPDATE {{jobs_by_id}} SET {changes} WHERE id IN :ids", ids=ids[span], **same, **cases
            )

    def delete_rows(self, table: str, key: Sequence[str], keys: Rows) -> Op[None]:
        """Delete by the whole primary key. This is a join, since a plain DELETE may scan and lock a small table."""
        match = " AND ".join(f"{column} = at_{column}" for column in key)
        for start in range(0, len(keys), LIST_LENGTH):
            first, *others = keys[start : start + LIST_LENGTH]
            selects = [", ".join(f"{literal(value)} AS at_{column}" for column, value in zip(key, first, strict=True))]
            selects += (", ".join(map(literal, other)) for other in others)
            yield from self.send(
                f"DELETE {{{table}}} FROM (:rows) AS listed STRAIGHT_JOIN {{{table}}} FORCE INDEX (PRIMARY) ON {match}",
                rows=Sql(" UNION ALL ".join(f"SELECT {each}" for each in selects)),
            )


def _without_limits(sql: str) -> str:
    """Apply NO_LIMITS to this statement alone, since the session is the caller's. Each server reads one comment."""
    if not (verb := _LIMITED_VERB.match(sql)):
        return sql
    hints = " ".join(f"SET_VAR({setting})" for setting in NO_LIMITS)
    return f"/*M! SET STATEMENT {', '.join(NO_LIMITS)} FOR */ {verb[0]} /*+ {hints} */{sql[verb.end() :]}"
