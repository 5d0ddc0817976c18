"""Finding, locking and repairing the schema on MySQL."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Final

from towline._common.errors import Contended
from towline._common.stored import digest
from towline._db.contract import Op, Statement
from towline._store.migrations import ALTERED_TABLE
from towline._store.mysql import health
from towline._store.sql.schema import Migrator

# A second is the shortest wait that MySQL allows.
_WAIT_BRIEFLY: Final = "SET @towline_lock_wait = @@lock_wait_timeout, lock_wait_timeout = 1"
_WAIT_AS_USUAL: Final = "SET lock_wait_timeout = @towline_lock_wait"


class MysqlMigrator(Migrator):
    def locate(self) -> Op[str | None]:
        [(version, tables)] = yield from self.query(
            """SELECT VERSION(), (SELECT COUNT(*) FROM information_schema.tables
                                  WHERE table_schema = CONVERT(:database USING utf8mb4) AND table_name = :table)""",
            database=self.store.address.database,
            table=f"{self.store.prefix}records",
        )
        health.check_version(version)
        return self.store.qualifier if tables else None

    def lock_schema(self) -> Op[None]:
        """DDL commits, which would free a row lock, so `migrate` takes a named lock instead."""
        yield from ()

    def migrate(self, version: int | None = None) -> Op[None]:
        name = self.lock_name("")
        [(locked,)] = yield from self.query("SELECT GET_LOCK(:name, 20)", name=name)
        if not locked:
            raise Contended(f"another process is migrating {self.store.address}; try again when it has finished")
        yield from self.then_release(name, super().migrate(version), self.commit())

    def lock_name(self, subject: str) -> str:
        """For GET_LOCK, whose names are short and are shared by the whole server."""
        return "towline_" + digest(f"{self.store.expand('{jobs}')}{subject}".encode(), 16)

    def then_release(self, name: str, *operations: Op[None]) -> Op[None]:
        """Run the operations, and free the named lock whether or not they succeed."""
        try:
            for operation in operations:
                yield from operation
        except Exception:
            yield from self.rollback()
            with suppress(Exception):  # A lost connection takes its lock with it.
                yield from self.query("SELECT RELEASE_LOCK(:name)", name=name)
            raise
        yield from self.query("SELECT RELEASE_LOCK(:name)", name=name)

    def parts(self, version: int) -> dict[str, list[str]]:
        """A table's indexes are declared inside it, and can go missing by themselves."""
        parts = super().parts(version)
        for table, steps in list(parts.items()):
            for index, columns in re.findall(r"^ +INDEX (\w+) (\(.*\))", steps[0], flags=re.MULTILINE):
                parts[f"{table}.{index}"] = [f"ALTER TABLE {{qualifier}}{{prefix}}{table} ADD INDEX {index} {columns}"]
        return parts

    def existing_parts(self, names: Sequence[str]) -> Op[Collection[str]]:
        rows = yield from self.query(
            """SELECT table_name, index_name FROM information_schema.statistics
               WHERE table_schema = CONVERT(:database USING utf8mb4) AND table_name IN :tables""",
            database=self.store.address.database,
            tables=[self.store.prefix + table for table in self.store.tables],
        )
        found = {name for table, index in rows for name in (table, index, f"{table}.{index}")}
        return [name for name in names if self.store.prefix + name in found]

    def columns(self, table: str) -> Op[Collection[str]]:
        rows = yield from self.query(
            """SELECT column_name FROM information_schema.columns
               WHERE table_schema = CONVERT(:database USING utf8mb4) AND table_name = :table""",
            database=self.store.address.database,
            table=self.store.prefix + table,
        )
        return [row[0] for row in rows]

    @classmethod
    def beside_live_tables(cls, steps: Sequence[str]) -> list[str]:
        return [_WAIT_BRIEFLY, *steps, _WAIT_AS_USUAL] if any(map(ALTERED_TABLE.match, steps)) else list(steps)

    def build(self, steps: Sequence[str]) -> Op[None]:
        try:
            yield from super().build(steps)
        except Exception:
            if any(map(ALTERED_TABLE.match, steps)):
                with suppress(Exception):  # A lost connection takes its settings with it.
                    yield Statement(_WAIT_AS_USUAL)
            raise

    def after_lock_wait(self) -> Op[None]:
        yield Statement("DO SLEEP(2)")

    def rebuild(self, missing: dict[str, list[str]]) -> Op[None]:
        tables = missing.keys() & self.store.tables  # these come back with their indexes
        indexes = {name for name, steps in missing.items() if name.split(".")[0] in tables and "ADD INDEX" in steps[0]}
        yield from super().rebuild({name: steps for name, steps in missing.items() if name not in indexes})
        if tables & {"jobs", "keys"}:
            yield from self.write("DELETE FROM {keys} WHERE key_hash IS NOT NULL")
            yield from self.write("INSERT INTO {keys} SELECT key_hash, id FROM {jobs} WHERE key_hash IS NOT NULL")
