"""What differs in repairing the schema on MySQL, where a table's indexes are declared inside it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from towline._db.contract import Op
from towline._store.sql.schema import Migrator


class MysqlRepair(Migrator):
    def parts(self, version: int) -> dict[str, list[str]]:
        parts = super().parts(version)
        for table, steps in list(parts.items()):
            for index, columns in re.findall(r"^ +INDEX (\w+) (\(.*\))", steps[0], flags=re.MULTILINE):
                parts[f"{table}.{index}"] = [f"ALTER TABLE {{{table}}} ADD INDEX {index} {columns}"]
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

    def rebuild(self, missing: dict[str, list[str]]) -> Op[None]:
        tables = missing.keys() & self.store.tables  # these come back with their indexes
        yield from super().rebuild({k: v for k, v in missing.items() if k in tables or k.split(".")[0] not in tables})
        if tables & {"jobs", "keys"}:
            yield from self.write("DELETE FROM {keys} WHERE key_hash IS NOT NULL")
            yield from self.write("INSERT INTO {keys} SELECT key_hash, id FROM {jobs} WHERE key_hash IS NOT NULL")
