"""How a SQL store turns a template into its database's statement, which a `Session` then sends.

In a template, `{jobs}` is a table, `{ready}` is the jobs table read through that index, up to and including its WHERE
condition, and other braces are the database's `fragments`. `:name` is a parameter, `IN :name` takes a list, and `:now`
is the store's clock.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Final

from towline._db.contract import Mode, Op, Statement
from towline._store.contract import Store, StoreTransaction
from towline._store.findings import Finding
from towline._store.migrations import Migration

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
