"""How a SQL store sends its statements, and the reads and writes that its queries are built from."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

from towline._common.errors import StoreError
from towline._db.contract import Mode, Op, Rows, Statement
from towline._store.contract import in_turn
from towline._store.sql.store import SqlStore
from towline._store.values import NextDue


class Session:
    """One store transaction on one connection. On a caller's connection, beginning and ending it are the caller's."""

    #: Opens a transaction on our own connection.
    opening: ClassVar[str] = "BEGIN"
    combines = False

    def __init__(self, store: SqlStore, mode: Mode) -> None:
        self.store, self.clock = store, store.clock
        self.mode = mode
        #: Whether the connection is Towline's own.
        self.own = mode is Mode.DIRECT or mode is Mode.BEHIND_POOLER
        self.begun = False

    def begin(self) -> Op[None]:
        if not self.begun:
            self.begun = True
            yield from self.open()

    def open(self) -> Op[None]:
        if self.own:
            yield Statement(self.opening)

    def commit(self) -> Op[None]:
        if self.begun and self.own:
            yield Statement("COMMIT")
        self.begun = False

    def rollback(self) -> Op[None]:
        if self.begun and self.own:
            with suppress(StoreError):  # it is already over, or the pool is about to drop the connection
                yield Statement("ROLLBACK")
        self.begun = False

    def query(self, template: str, /, **params: Any) -> Op[Rows]:
        rows: Rows = yield self.store.statement(template, params)
        return rows

    def now(self) -> Op[int]:
        rows = yield from self.query("SELECT :now")
        return int(rows[0][0])

    def next_due(self) -> Op[NextDue]:
        """The time, and when there will next be something to promote."""
        rows = yield from self.query(
            """SELECT :now, (SELECT run_at FROM {timed} ORDER BY run_at LIMIT 1),
                      (SELECT job FROM {marks} ORDER BY job LIMIT 1)"""
        )
        now, due_at, has_blocker_results = rows[0]
        return NextDue(int(now), due_at, has_blocker_results is not None)

    def together(self, *reads: Op[Any]) -> Op[list[Any]]:
        return in_turn(reads)

    def for_each(self, template: str, columns: Sequence[str], rows: Rows, /, **params: Any) -> Op[Rows]:
        """Run a SELECT for each of these rows, whose values it calls `u.column`. The results come in that order."""
        raise NotImplementedError

    def write(self, template: str, /, **params: Any) -> Op[Rows]:
        """A query inside the transaction, which it begins if need be."""
        yield from self.begin()
        return (yield from self.query(template, **params))

    def send(self, template: str, /, **params: Any) -> Op[None]:
        """A write that returns nothing, and so may wait to travel with the next statement."""
        yield from self.write(template, **params)

    def insert_rows(self, table: str, columns: Sequence[str], rows: Rows, replacing: Sequence[str] = ()) -> Op[None]:
        """With `replacing`, the table's primary key, a row takes the place of one that is there."""
        yield from self.begin()
        sql = f"INSERT INTO {{{table}}} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        yield Statement(self.store.expand(sql + self.upsert(columns, replacing)), rows, many=True)

    def delete_rows(self, table: str, key: Sequence[str], keys: Rows) -> Op[None]:
        """Those with any of these values in these columns, which include the primary key."""
        yield from self.begin()
        match = " AND ".join(f"{column} = ?" for column in key)
        yield Statement(self.store.expand(f"DELETE FROM {{{table}}} WHERE {match}"), keys, many=True)

    def upsert(self, columns: Sequence[str], key: Sequence[str]) -> str:
        changes = ", ".join(f"{column} = excluded.{column}" for column in columns if column not in key)
        return f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}" if key else ""

    def lanes_page(
        self, select: Sequence[str], source: str, order: str, start: str, limit: int
    ) -> Op[tuple[Rows, str]]:
        """`group_heads` by task and queue, a page at a time. Returns the next page's `start` too, or "" at the end."""
        task, _, queue = start.partition("\0")
        rows: Rows = []
        # Lanes may be emptied while they are read, so a page that is somewhat short need not be the last.
        if start:
            rest = f"{source} AND task = :task"
            rows = yield from self.group_heads(select, rest, ("queue",), order, after=queue, limit=limit, task=task)
        if len(rows) <= limit // 2:
            more = yield from self.group_heads(select, source, ("task", "queue"), order, after=task, limit=limit)
            rows = [*rows, *more]
            if len(more) <= limit // 2:
                return rows, ""
        return rows, "\0".join(rows[-1][select.index(column)] for column in ("task", "queue"))

    def group_heads(
        self,
        select: Sequence[str],
        source: str,
        group: Sequence[str],
        order: str,
        *,
        within: tuple[str, Sequence[str]] | None = None,
        after: str = "",
        limit: int = 2**31 - 1,
        **params: Any,
    ) -> Op[Rows]:
        """The first row by `order` of each `group`, found by skipping along an index instead of reading it all.

        `within` repeats the walk for each value of one column that comes before the group in the index, and
        `after` is where the group's first column starts. `select` must include all those columns.
        """
        heads: list[Sequence[Any]] = []
        tail = f"ORDER BY {', '.join(group)}, {order} LIMIT 1"
        if within:
            source += f" AND {within[0]} = :within"
        for value in within[1] if within else [None]:
            depth, last = 0, {group[0]: after}
            while depth >= 0 and len(heads) < limit:
                bounds = "".join(f" AND {column} = :last_{column}" for column in group[:depth])
                bounds += f" AND {group[depth]} > :last_{group[depth]}"
                rows = yield from self.query(
                    f"SELECT {', '.join(select)} FROM {source}{bounds} {tail}",
                    within=value,
                    **{f"last_{column}": at for column, at in last.items()},
                    **params,
                )
                if rows:
                    heads.append(rows[0])
                    depth, last = len(group) - 1, {column: rows[0][select.index(column)] for column in group}
                else:
                    depth -= 1
        return heads
