"""Statements and transactions on one connection, and the few shapes of SQL that databases write differently."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from towline._common.errors import StoreError
from towline._db.contract import Mode, Op, Rows, Statement
from towline._store.sql.store import SqlStore


class Session:
    """One store transaction on one connection. On a caller's connection, beginning and ending it are the caller's."""

    #: Opens a transaction on our own connection.
    opening: ClassVar[str] = "BEGIN"

    def __init__(self, store: SqlStore, mode: Mode) -> None:
        self.store = store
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

    def upsert(self, columns: Sequence[str], key: Sequence[str]) -> str:
        changes = ", ".join(f"{column} = excluded.{column}" for column in columns if column not in key)
        return f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}" if key else ""

    def update_jobs(self, ids: Sequence[int], columns: Mapping[str, Sequence[Any]], fixed: str = "") -> Op[None]:
        """Give each job its own value of each column, and all of them the assignments `fixed`."""
        same, varying = split_constant(columns)
        assignments = [*filter(None, [fixed]), *(f"{column} = :{column}" for column in same)]
        yield from self.begin()
        if varying:
            yield from self.update_each(ids, varying, assignments, same)
        else:
            yield from self.send(
                f"UPDATE {{jobs_by_id}} SET {', '.join(assignments)} WHERE id IN :ids", ids=ids, **same
            )

    def update_each(
        self, ids: Sequence[int], varying: Mapping[str, Sequence[Any]], assignments: list[str], same: dict[str, Any]
    ) -> Op[None]:
        changes = ", ".join([*assignments, *(f"{column} = ?" for column in varying)])
        sql, shared, _ = self.store.statement(f"UPDATE {{jobs}} SET {changes} WHERE id = ?", same)
        yield Statement(sql, [(*shared, *row) for row in zip(*varying.values(), ids, strict=True)], many=True)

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


def split_constant(columns: Mapping[str, Sequence[Any]]) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """The columns that hold one value throughout, which need be sent only once, and the others."""
    same, varying = {}, {}
    for name, values in columns.items():
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            same[name] = values[0]
        else:
            varying[name] = values
    return same, varying
