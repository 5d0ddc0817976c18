"""Finding, migrating, repairing and removing the tables."""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Final, cast

from towline._common.errors import Contended, SchemaError
from towline._db.contract import Deadlock, Op, Statement
from towline._db.driver import SqlDriver
from towline._store.migrations import ALTERED_TABLE, Migration, declared_columns, part_of
from towline._store.sql.records import Records
from towline._store.values import SCHEMA_RECORDS, Schema

#: What cannot be rebuilt, by the part that held it.
_LOSSES: Final = {
    "jobs": "every job that was stored; restart the workers",
    "jobs.extra": "expiries, skips, the first arguments of chains, and where durable functions had got to",
    "history": "the history of each job",
    "journal": "logs, live output, unread messages and checkpoints, so durable functions repeat their saved calls",
    "edges": "which jobs wait on which, so complete or cancel those that `towline jobs --state blocked` lists",
    "marks": "any cancellation that a failed blocker had just passed on, so look for jobs that stay blocked",
    "records": "which queues were paused, how far each schedule had got, rates, overrides and progress",
    "items": "the schedules made at run time, so make them again. Workers find the jobs under limits by themselves",
    "schema record": "the installation's id, so each job's idempotency key has changed; restart the workers",
}
# Ids start again in a new jobs table, and what referred to the old jobs must not attach to new ones.
_ORPHANS: Final = {
    **dict.fromkeys(("history", "edges", "marks", "journal"), "job > 0"),
    "records": "kind = 'progress' OR kind = 'schema' AND name = 'installation'",
}
# Blockers that have finished, but that their dependant has not yet counted.
_RECOUNT: Final = """INSERT INTO {marks} (job, step, met)
    SELECT j.id, j.step, COUNT(*) - (j.blockers - j.waiting)
    FROM {jobs} AS j JOIN {edges} AS e ON e.job = j.id AND e.step = j.step AND e.closed = 1
    WHERE j.waiting > 0 GROUP BY j.id, j.step, j.blockers, j.waiting HAVING COUNT(*) > j.blockers - j.waiting"""


class Migrator(Records):
    """A *part* is a table, an index, a function or a column that was added later, named without the prefix."""

    def locate(self) -> Op[str | None]:
        """The tables' qualifier, or None if they are not there. It finds out without an error."""
        raise NotImplementedError

    def existing_parts(self, names: Sequence[str]) -> Op[Collection[str]]:
        raise NotImplementedError

    def columns(self, table: str) -> Op[Collection[str]]:
        """Empty if there is no such table."""
        raise NotImplementedError

    @classmethod
    def beside_live_tables(cls, steps: Sequence[str]) -> list[str]:
        """These steps, with what it takes to run them on a store that is in use. It is also written into scripts."""
        return list(steps)

    def try_step(self, step: str) -> Op[bool]:
        """False if it could not get its table's lock in time."""
        try:
            yield Statement(self.store.expand(step))
        except Exception as error:
            # On a caller's connection the error is its driver's, which SQLAlchemy or Django may have wrapped.
            classify = cast(SqlDriver, self.store.driver).classify
            meanings = {type(error), *(classify(e) for e in (error, error.__cause__) if isinstance(e, Exception))}
            if self.store.single_writer or meanings.isdisjoint((Contended, Deadlock)):
                raise
            yield from self.after_lock_wait()
            return False
        return True

    def after_lock_wait(self) -> Op[None]:
        """Get ready to try again, and pause while the statements that queued behind the step catch up."""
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
            yield from self._refuse_other_tables(self.store.migrations)
            yield from self.rebuild(missing)
            told = [part for part in _LOSSES if part in missing and not ("jobs" in missing and "." in part)]
            lost = "".join(f" Lost ({part}): {_LOSSES[part]}." for part in told)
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
                yield from self._apply(migration)
                facts = {"version": str(migration.version), "oldest_reader": str(migration.oldest_reader)}
                if migration.version == 1:
                    facts["installation"] = secrets.token_hex(16)
                yield from self.put("schema", facts)

    def _apply(self, migration: Migration) -> Op[None]:
        """Parts may be there already: DDL commits on MySQL, and a store that loses its records forgets its version."""
        yield from self._refuse_other_tables([migration])
        earlier = self.parts(migration.version - 1)
        done = yield from self._existing([name for name in self.parts(migration.version) if name not in earlier])
        steps = [step for step in migration.steps if part_of(step) not in done]
        yield from self.build(steps) if earlier else self._run(steps)

    def _refuse_other_tables(self, migrations: Iterable[Migration]) -> Op[None]:
        """`CREATE TABLE IF NOT EXISTS` would adopt an application's table that has the name of one of ours."""
        for step in (step for migration in migrations for step in migration.steps):
            if (ours := declared_columns(step)) and (table := part_of(step)):
                found = yield from self.columns(table)
                if found and (lacking := [column for column in ours if column not in found]):
                    raise SchemaError(
                        f"{self.store.address} has a table {self.store.prefix}{table} that is not Towline's: "
                        f"it lacks {', '.join(lacking[:5])}",
                        "rename that table or, in a new store, choose another namespace",
                    )

    def _stored_version(self) -> Op[int]:
        schema = yield from self.schema()
        return schema.version if schema else 0

    def parts(self, version: int) -> dict[str, list[str]]:
        """The steps that build each part."""
        parts: dict[str, list[str]] = {}
        for migration in self.store.migrations[:version]:
            for step in (*migration.steps_outside_transaction, *migration.steps):
                if name := part_of(step):
                    parts.setdefault(name, []).append(step)
        return parts

    def _existing(self, parts: Sequence[str]) -> Op[set[str]]:
        found = set((yield from self.existing_parts(parts)))
        for table in {name.partition(".")[0] for name in parts if "." in name and name not in found}:
            found.update(f"{table}.{column}" for column in (yield from self.columns(table)))
        return found.intersection(parts)

    def missing_parts(self) -> Op[dict[str, list[str]]]:
        """Those that a migration made and that have gone since, with their steps. An empty database misses none."""
        facts = {} if (yield from self.locate()) is None else (yield from self._facts())
        version = int(facts.get("version", 1))
        parts = self.parts(version)
        existing = yield from self._existing(list(parts))
        if version > self.store.version or not (facts or existing - {"records"}):
            return {}
        missing = {name: steps for name, steps in parts.items() if name not in existing}
        return missing if len(facts) == len(SCHEMA_RECORDS) else missing | {"schema record": []}

    def rebuild(self, missing: dict[str, list[str]]) -> Op[None]:
        yield from self.build([step for steps in missing.values() for step in steps])
        if "jobs" in missing:
            for table in (yield from self.existing_parts(list(_ORPHANS))):
                yield from self.write(f"DELETE FROM {{{table}}} WHERE {_ORPHANS[table]}")
        if "marks" in missing:
            yield from self.write(_RECOUNT)
        first = {"version": "1", "oldest_reader": "1", "installation": secrets.token_hex(16)}
        yield from self.put("schema", first | (yield from self._facts()))

    def build(self, steps: Sequence[str]) -> Op[None]:
        yield from self._run(self.beside_live_tables(steps))

    def _run(self, steps: Iterable[str]) -> Op[None]:
        """Every statement on a table queues behind an ALTER that waits for it, so an ALTER tries often and briefly."""
        patience = self.store.lock_wait * 0.6  # other migrators wait for this one, and must outlast it
        give_up_at = time.monotonic() + patience
        for step in steps:
            if not (altered := ALTERED_TABLE.search(step)):
                yield Statement(self.store.expand(step))
            while altered and not (yield from self.try_step(step)):
                if time.monotonic() > give_up_at:
                    raise Contended(
                        f"another transaction kept using the table {self.store.prefix}{altered[1]} at "
                        f"{self.store.address} for {patience:.0f} s, so it could not be altered; end that transaction "
                        "(`towline doctor` lists long ones, and a backup counts), and migrate again"
                    )

    def clear(self) -> Op[None]:
        """Delete every job and record, and leave the schema."""
        for table in self.store.tables:
            yield from self.write(
                f"DELETE FROM {{{table}}}" + (" WHERE kind <> 'schema'" if table == "records" else "")
            )

    def uninstall(self) -> Op[None]:
        for table in self.store.tables:
            yield from self.write(f"DROP TABLE IF EXISTS {{{table}}}")
