"""SQLite has one write lock, taken as a transaction begins, so no row needs a lock of its own."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import to_builtins

from towline._common.stored import write
from towline._db.contract import Mode, Op, Rows, Statement
from towline._jobs.row import NewRow
from towline._store.sql.jobs import insert_clauses, insert_one
from towline._store.sql.transaction import SqlTransaction

# Well within the 32,766 parameters that a statement may have.
_ROWS_PER_INSERT = 250
# Few sizes, so that each is prepared only once.
_LOOKUPS_PER_STATEMENT = (32, 4, 1)


class SqliteTransaction(SqlTransaction):
    opening = "BEGIN IMMEDIATE"

    def open(self) -> Op[None]:
        if self.mode is Mode.CALLER_TX:
            # A write, though of nothing: it takes the lock, and makes sqlite3 open its lazy transaction.
            yield from self.query("UPDATE {records} SET body = body WHERE 0")
        yield from super().open()

    def locate(self) -> Op[str | None]:
        return "" if (yield from self.query("SELECT 1 FROM sqlite_master WHERE name = '{records}'")) else None

    def existing_parts(self, names: Sequence[str]) -> Op[Collection[str]]:
        template = "SELECT value FROM json_each(:names) WHERE :prefix || value IN (SELECT name FROM sqlite_master)"
        return [row[0] for row in (yield from self.query(template, names=write(names), prefix=self.store.prefix))]

    def columns(self, table: str) -> Op[Collection[str]]:
        rows = yield from self.query("SELECT name FROM pragma_table_info(:table)", table=self.store.prefix + table)
        return [row[0] for row in rows]

    def lock_schema(self) -> Op[None]:
        if self.own:
            return (yield from self.begin())
        # There may be no table yet for `open` to write to. A savepoint opens the caller's lazy transaction as well.
        self.begun = True
        yield Statement("SAVEPOINT towline")
        # A write, to take the lock before the version is read. This step is `CREATE TABLE IF NOT EXISTS`.
        yield Statement(
            self.store.expand(next(step for step in self.store.migrations[0].steps if "}records (" in step))
        )

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        if len(rows) != 1:
            return (yield from self.insert_in_chunks(rows))
        return [(yield from self._insert_job(to_builtins(rows[0])))]

    def _insert_job(self, values: dict[str, Any]) -> Op[int | None]:
        rows = yield from self.query(insert_one(*values), **values)
        return rows[0][0] if rows else None

    def insert_jobs(
        self, count: int, same: dict[str, Any], varying: Mapping[str, Sequence[Any]]
    ) -> Op[Sequence[int | None]]:
        yield from self.begin()
        if "key_hash" in varying or "key_hash" in same:  # One by one, to learn which keys were taken.
            ids = []
            for index in range(count):
                own = {name: values[index] for name, values in varying.items() if values[index] is not None}
                ids.append((yield from self._insert_job(same | own)))
            return ids
        varying = varying or {"args": [same.pop("args")] * count}  # VALUES needs a column
        columns, expressions = insert_clauses(
            {name: f":{name}" for name in same} | {name: f"column{n}" for n, name in enumerate(varying, 1)}
        )
        head, shared, _ = self.store.statement(f"INSERT INTO {{jobs}} ({columns}) SELECT {expressions}", same)
        rows, row = list(zip(*varying.values(), strict=True)), f"({', '.join('?' * len(varying))})"
        for start in range(0, count, _ROWS_PER_INSERT):
            some = rows[start : start + _ROWS_PER_INSERT]
            yield Statement(f"{head} FROM (VALUES {', '.join([row] * len(some))})", [*shared, *chain(*some)])
        last = (yield from self.query("SELECT last_insert_rowid()"))[0][0]
        return range(last - count + 1, last + 1)

    def for_each(self, template: str, columns: Sequence[str], rows: Rows, /, **params: Any) -> Op[Rows]:
        """Each statement takes and frees a read lock, which costs more than a lookup does. So many share one."""
        found: list[Sequence[Any]] = []
        while rows:
            size = next(size for size in _LOOKUPS_PER_STATEMENT if size <= len(rows))
            union, names = _union(template, tuple(columns), size)
            found += yield self.store.statement(union, dict(zip(names, chain(*rows[:size]), strict=True), **params))
            rows = rows[size:]
        return found

    def update_each(
        self, ids: Sequence[int], varying: Mapping[str, Sequence[Any]], assignments: list[str], same: dict[str, Any]
    ) -> Op[None]:
        """One statement opens the table's indexes once, and so takes half the time of one for each row."""
        if len(varying) > 1:
            return (yield from super().update_each(ids, varying, assignments, same))
        [(column, values)] = varying.items()
        yield from self.query(
            f"""UPDATE {{jobs}} AS job SET {", ".join([*assignments, f"{column} = u.value"])}
                FROM json_each(:each) AS u WHERE job.id = CAST(u.key AS INTEGER)""",
            each=write(dict(zip(ids, values, strict=True))),
            **same,
        )


@lru_cache
def _union(template: str, columns: tuple[str, ...], size: int) -> tuple[str, list[str]]:
    """So many copies of a `for_each` template, and the names of their parameters, row by row."""
    copies = (re.sub(r" u\.(\w+)", rf" :\1_{row}", template) for row in range(size))
    names = [f"{column}_{row}" for row in range(size) for column in columns]
    return " UNION ALL ".join(f"SELECT * FROM ({copy})" for copy in copies), names
