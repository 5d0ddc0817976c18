"""Finding, migrating and removing the tables."""

from __future__ import annotations

import secrets

from towline._db.contract import Op, Statement
from towline._store.contract import Schema
from towline._store.sql.records import Records


class Migrator(Records):
    def locate(self) -> Op[str | None]:
        """The tables' qualifier, or None if they are not there. It finds out without an error."""
        raise NotImplementedError

    def schema(self) -> Op[Schema | None]:
        if (qualifier := (yield from self.locate())) is None:
            return None
        facts = {name: record.value for name, record in (yield from self.records("schema")).items()}
        if "version" not in facts:
            return None
        return Schema(int(facts["version"]), int(facts["oldest_reader"]), facts["installation"], qualifier)

    def lock_schema(self) -> Op[None]:
        """Keep other migrators out until this transaction ends."""
        yield from self.begin()

    def migrate(self, version: int | None = None) -> Op[None]:
        """Up to `version`, or else to the newest."""
        for migration in self.store.migrations[:version]:
            if migration.steps_outside_transaction and (yield from self._stored_version()) < migration.version:
                yield from self.commit()
                yield from self._run(migration.steps_outside_transaction)
            yield from self.lock_schema()
            if (yield from self._stored_version()) < migration.version:
                yield from self._run(migration.steps)
                facts = {"version": str(migration.version), "oldest_reader": str(migration.oldest_reader)}
                if migration.version == 1:
                    facts["installation"] = secrets.token_hex(16)
                yield from self.put("schema", facts)

    def _stored_version(self) -> Op[int]:
        schema = yield from self.schema()
        return schema.version if schema else 0

    def _run(self, steps: tuple[str, ...]) -> Op[None]:
        for step in steps:
            yield Statement(self.store.expand(step))

    def clear(self) -> Op[None]:
        """Delete every job and record, and leave the schema."""
        for table in self.store.tables:
            yield from self.write(
                f"DELETE FROM {{{table}}}" + (" WHERE kind <> 'schema'" if table == "records" else "")
            )

    def uninstall(self) -> Op[None]:
        for table in self.store.tables:
            yield from self.write(f"DROP TABLE IF EXISTS {{{table}}}")
