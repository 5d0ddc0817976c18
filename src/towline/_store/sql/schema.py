"""Finding, migrating, repairing and removing the tables."""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Final

from towline._db.contract import Op, Statement
from towline._store.contract import SCHEMA_RECORDS, Schema
from towline._store.sql.records import Records

#: What cannot be rebuilt, by the part that held it.
_LOSSES: Final = {
    "jobs": "every job that was stored; restart the workers",
    "history": "the history of each job",
    "journal": "the logs that were kept with jobs",
    "edges": "which jobs wait on which, so complete or cancel those that `towline jobs --state blocked` lists",
    "marks": "any cancellation that a failed blocker had just passed on, so look for jobs that stay blocked",
    "records": "which queues were paused, how far each schedule had got, rates and progress",
    "schema record": "the installation's id, so each job's idempotency key has changed; restart the workers",
}
# Ids start again in a new jobs table, and what referred to the old jobs must not attach to new ones. Each condition
# names columns of ours, so that it fails on a table that only shares the name.
_ORPHANS: Final = (
    "{history} WHERE job > 0 AND slot >= 0",
    "{edges} WHERE job > 0 AND blocker > 0",
    "{marks} WHERE job > 0 AND met >= 0",
    "{records} WHERE kind = 'progress' OR kind = 'schema' AND name = 'installation'",
)
# Blockers that have finished, but that their dependant has not yet counted.
_RECOUNT: Final = """INSERT INTO {marks} (job, step, met)
    SELECT j.id, j.step, COUNT(*) - (j.blockers - j.waiting)
    FROM {jobs} AS j JOIN {edges} AS e ON e.job = j.id AND e.step = j.step AND e.closed = 1
    WHERE j.waiting > 0 GROUP BY j.id, j.step, j.blockers, j.waiting HAVING COUNT(*) > j.blockers - j.waiting"""


class Migrator(Records):
    """A *part* is a table, an index or a function, named without the namespace's prefix."""

    def locate(self) -> Op[str | None]:
        """The tables' qualifier, or None if they are not there. It finds out without an error."""
        raise NotImplementedError

    def existing_parts(self, names: Sequence[str]) -> Op[Collection[str]]:
        raise NotImplementedError

    def schema(self) -> Op[Schema | None]:
        qualifier = yield from self.locate()
        if qualifier is None:
            return None
        return Schema.from_records((yield from self.records("schema", SCHEMA_RECORDS)), qualifier)

    def _facts(self) -> Op[dict[str, str]]:
        return {name: record.value for name, record in (yield from self.records("schema", SCHEMA_RECORDS)).items()}

    def lock_schema(self) -> Op[None]:
        """Keep other migrators out until this transaction ends."""
        yield from self.begin()

    def migrate(self, version: int | None = None) -> Op[None]:
        """Up to `version`, or else to the newest, after rebuilding any part that has gone."""
        yield from self.lock_schema()
        if missing := (yield from self.missing_parts()):
            yield from self.rebuild(missing)
            lost = "".join(f" Lost ({part}): {loss}." for part, loss in _LOSSES.items() if part in missing)
            logging.getLogger("towline").warning(
                "Rebuilt what was missing from %s: %s.%s",
                self.store.address,
                ", ".join(missing),
                lost or " Nothing was lost.",
            )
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

    def parts(self, version: int) -> dict[str, list[str]]:
        """The steps that build each part. A step belongs to the first part that it names."""
        parts: dict[str, list[str]] = {}
        for migration in self.store.migrations[:version]:
            for step in (*migration.steps_outside_transaction, *migration.steps):
                for name in re.findall(r"{prefix}(\w+)", step)[:1]:
                    parts.setdefault(name, []).append(step)
        return parts

    def missing_parts(self) -> Op[dict[str, list[str]]]:
        """Those that a migration made and that have gone since, with their steps. An empty database misses none."""
        facts = {} if (yield from self.locate()) is None else (yield from self._facts())
        version = int(facts.get("version", 1))
        parts = self.parts(version)
        existing = set((yield from self.existing_parts(list(parts))))
        if version > self.store.version or not (facts or existing - {"records"}):
            return {}
        missing = {name: steps for name, steps in parts.items() if name not in existing}
        return missing if len(facts) == len(SCHEMA_RECORDS) else missing | {"schema record": []}

    def rebuild(self, missing: dict[str, list[str]]) -> Op[None]:
        yield from self._run(step for steps in missing.values() for step in steps)
        if "jobs" in missing:
            for orphans in _ORPHANS:
                yield from self.write(f"DELETE FROM {orphans}")
            if (yield from self.existing_parts(["journal"])):  # schema 1 has none
                yield from self.write("DELETE FROM {journal} WHERE job > 0 AND seq >= 0 AND step >= 0")
        if "marks" in missing:
            yield from self.write(_RECOUNT)
        first = {"version": "1", "oldest_reader": "1", "installation": secrets.token_hex(16)}
        yield from self.put("schema", first | (yield from self._facts()))

    def _run(self, steps: Iterable[str]) -> Op[None]:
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
