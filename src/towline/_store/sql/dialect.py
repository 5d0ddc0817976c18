"""Turns SQL templates into one database's statements.

In a template, `{jobs}` is a table, `{ready}` is the jobs table read through that index up to and including its
WHERE condition, other braces are the dialect's `words`, `:name` is a parameter, `IN :name` takes a list, and
`:now` is the store's clock.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from towline._db.address import Address
from towline._db.contract import Driver, PoolSettings, Statement
from towline._store.contract import Clock
from towline._store.sql.schema import INDEXES, TABLES

PARAMETER = re.compile(r"(\bIN )?(?<![:\w]):([a-z_]\w*)")


class Dialect:
    """The base of each SQL store."""

    #: The fragments that templates and tables name in braces; the SQLite store says what each is for.
    words: ClassVar[Mapping[str, str]]
    #: SQL for microseconds since the epoch. None means that this machine's clock is the store's.
    now: ClassVar[str | None]
    #: What `IN :name` becomes.
    among: ClassVar[str]
    migrations: ClassVar[Sequence[Sequence[str]]]
    tables: ClassVar[Collection[str]] = tuple(TABLES)
    self_migrating = False
    single_writer = False

    def __init__(self, address: Address) -> None:
        self.address = address
        self.clock: Clock | None = None
        self.version = len(self.migrations)
        self.prefix = f"{address.namespace}_"
        self.driver = self.new_driver()
        self.qualify("")

    def new_driver(self) -> Driver:
        raise NotImplementedError

    def qualify(self, qualifier: str) -> None:
        """Put this before each table's name, so that a caller's connection finds the tables that ours do."""
        self._names = self._vocabulary(qualifier)
        self._render = lru_cache(maxsize=512)(self._parse)

    def _vocabulary(self, qualifier: str) -> dict[str, str]:
        tables = {name: f"{qualifier}{self.prefix}{name}" for name in self.tables}
        return {
            "kept": "kept_from",  # as the index `rest` has it
            **self.words,
            **tables,
            **{name: self.scan(tables["jobs"], name) for name in INDEXES},
            "jobs_by_id": f"{tables['jobs']} {self.words['by_id']}",
            "prefix": self.prefix,
            "qualifier": qualifier,
        }

    def scan(self, table: str, index: str) -> str:
        return f"{table} WHERE {INDEXES[index].where}"

    def pack(self, values: Any) -> Any:
        """A list as the one parameter of `among`."""
        return list(values)

    def settings(self, size: int, timeout: float, lock_wait: float) -> PoolSettings:
        return PoolSettings(size, timeout, lock_wait)

    def expand(self, template: str) -> str:
        return template.format_map(self._names)

    def statement(self, template: str, params: dict[str, Any]) -> Statement:
        sql, names = self._render(template, self.clock is None)
        if self.clock or not self.now:
            params["now"] = self.clock() if self.clock else time.time_ns() // 1000
        return Statement(sql, [self.pack(params[name]) if listed else params[name] for name, listed in names])

    def _parse(self, template: str, real_time: bool) -> tuple[str, list[tuple[str, bool]]]:
        names = []

        def placeholder(match: re.Match[str]) -> str:
            listed, name = match.groups()
            if name == "now" and real_time and self.now:
                return self.now
            names.append((name, bool(listed)))
            return self.among if listed else self.words["instant"] if name == "now" else "?"

        return PARAMETER.sub(placeholder, self.expand(" ".join(template.split()))), names

    def script(self) -> str:
        steps = [step for migration in self.migrations for step in migration]
        facts = {"version": f"'{self.version}'", "oldest_reader": "'1'", "installation": self.words["random"]}
        steps += (
            f"INSERT INTO {{records}} (kind, name, body, put_at) VALUES ('schema', '{name}', {body}, 0)"
            for name, body in facts.items()
        )
        return "".join(f"{step};\n" for step in steps).format_map(self._vocabulary(""))
