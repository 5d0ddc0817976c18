"""How a SQL store runs a query: `SqlStore` turns a template into its database's statement, and `Session` sends it.

In a template, `{jobs}` is a table, `{ready}` is the jobs table read through that index, up to and including its WHERE
condition, and other braces are the database's `fragments`. `:name` is a parameter, `IN :name` takes a list, and `:now`
is the store's clock.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Final

from towline._common.errors import StoreError
from towline._db.contract import Mode, Op, Rows, Statement
from towline._store.contract import Store, StoreTransaction, in_turn
from towline._store.findings import Finding
from towline._store.migrations import Migration
from towline._store.values import NextDue

PARAMETER: Final = re.compile(r"(\bIN )?(?<![:\w]):([a-z_]\w*)")

#: Each index of the jobs table holds only the rows that its queries request, so a backlog of one kind slows no other.
#: A query must repeat the index's condition in order to use it.
INDEXES: Final = {
    "ready": "state = 'pending' AND part = ''",  # in the order in which jobs run
    "lanes": "state = 'pending'",  # by task, queue and part, and then in that order
    "timed": "state IN ('scheduled', 'retrying')",  # by run_at
    "held": "holder IS NOT NULL",  # by holder
    "rest": "state NOT IN ('pending', 'running')",  # by state, task, queue and kept_from
    "troubled": "state IN ('dead', 'retrying', 'cancelled')",  # by state and id
    "gates": "place IS NOT NULL",  # by gate, place and id
}

#: The columns that `sift` looks inside.
SIFTED: Final = ("task", "origin", "queue", "worker", "job_key", "meta", "error", "args", "output", "extra")


class SqlStore(Store):
    #: The SQL that templates name in braces; the SQLite store says what each piece is for.
    fragments: ClassVar[Mapping[str, str]]
    #: SQL for microseconds since the epoch. None means that this machine's clock is the store's.
    now: ClassVar[str | None]
    #: What `IN :name` becomes.
    among: ClassVar[str]
    migrations: ClassVar[Sequence[Migration]]
    tables: ClassVar[Collection[str]] = ("jobs", "edges", "marks", "history", "records", "items", "journal")
    transaction_class: ClassVar[type[Any]]
    #: The database's `health.settings`.
    check_settings: ClassVar[Callable[[Any], Op[list[Finding]]]]

    @property
    def version(self) -> int:
        return len(self.migrations)

    @property
    def prefix(self) -> str:
        return f"{self.address.namespace}_"

    @property
    def qualifier(self) -> str:
        return self.schema.qualifier if self.schema else ""

    def transaction(self, mode: Mode) -> StoreTransaction:
        transaction: StoreTransaction = self.transaction_class(self, mode)
        return transaction

    def warnings(self, db: StoreTransaction) -> Op[list[str]]:
        findings = yield from type(self).check_settings(db)
        return [f"{each.message} {each.fix}" for each in findings if each.check == "durability" and each.fix]

    def scan(self, table: str, index: str) -> str:
        return f"{table} WHERE {INDEXES[index]}"

    def pack(self, values: Any) -> Any:
        """A list as the one parameter of `among`."""
        return list(values)

    def expand(self, template: str) -> str:
        """Fill in the braces."""
        return template.format_map(self._names)

    def statement(self, template: str, params: dict[str, Any]) -> Statement:
        sql, names, lists = self._render(template)
        if self.clock or not self.now:
            params["now"] = self.clock() if self.clock else time.time_ns() // 1000
        values = list(map(params.__getitem__, names))
        for index in lists:
            values[index] = self.pack(values[index])
        return Statement(sql, values)

    @cached_property
    def _names(self) -> dict[str, str]:
        tables = {name: f"{self.qualifier}{self.prefix}{name}" for name in self.tables}
        return {
            "kept": "kept_from",  # as the index `rest` has it
            "args_size": "octet_length(args)",
            "output_size": "octet_length(output)",
            "integer": "BIGINT",  # in a CAST
            "by_name": "",  # after the items or journal table: use its primary key
            "by_sort_key": "",
            **self.fragments,
            **tables,
            **{name: self.scan(tables["jobs"], name) for name in INDEXES},
            "jobs_by_id": f"{tables['jobs']} {self.fragments['by_id']}",
            "prefix": self.prefix,
            "qualifier": self.qualifier,
        }

    @cached_property
    def _render(self) -> Callable[[str], tuple[str, list[str], list[int]]]:
        return lru_cache(maxsize=512)(self._parse)

    def _parse(self, template: str) -> tuple[str, list[str], list[int]]:
        """The SQL, the name of each placeholder's parameter, and the positions of those that are lists."""
        names: list[str] = []
        lists: list[int] = []

        def placeholder(match: re.Match[str]) -> str:
            listed, name = match.groups()
            if name == "now" and self.now and not self.clock:
                return self.now
            if listed:
                lists.append(len(names))
            names.append(name)
            return self.among if listed else self.fragments["instant"] if name == "now" else "?"

        return self.expand(PARAMETER.sub(placeholder, " ".join(template.split()))), names, lists

    def upgrade_statements(self, start: int, end: int) -> list[tuple[str, bool]]:
        """Literal SQL from version `start` (0 is an empty database) to `end`, with no table name qualified.

        Each statement comes with whether it may be inside a transaction.
        """
        insert = "INSERT INTO {{prefix}}records (kind, name, body, put_at) VALUES ('schema', '{}', {}, 0)"
        update = "UPDATE {{prefix}}records SET body = {1} WHERE kind = 'schema' AND name = '{0}'"
        steps = []
        for migration in self.migrations[start:end]:
            facts = {"version": f"'{migration.version}'", "oldest_reader": f"'{migration.oldest_reader}'"}
            if migration.version == 1:
                facts["installation"] = self.fragments["random"]
            record = [(insert if migration.version == 1 else update).format(*fact) for fact in facts.items()]
            steps += [(step, False) for step in migration.steps_outside_transaction]
            inside = self.transaction_class.beside_live_tables(migration.steps) if start else migration.steps
            steps += [(step, True) for step in (*inside, *record)]
        return [(step.format(prefix=self.prefix, qualifier=""), inside) for step, inside in steps]

    def script(self) -> str:
        return "".join(f"{sql};\n" for sql, _ in self.upgrade_statements(0, self.version))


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
