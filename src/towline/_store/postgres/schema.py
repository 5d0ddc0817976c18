"""Finding, locking and repairing the schema on PostgreSQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Final

from towline._common.stored import digest
from towline._db.contract import Op, Statement
from towline._store.migrations import ALTERED_TABLE, declared_columns, part_of
from towline._store.postgres.encoding import WIDE_ENCODINGS
from towline._store.sql.schema import Migrator
from towline._store.sql.store import SqlStore
from towline._store.values import Schema

# The SQL schema that has our tables, or whichever of them are left. It need not be first in the search_path.
_HOME: Final = """COALESCE((
    SELECT relnamespace::regnamespace::text
    FROM unnest(ARRAY['history', 'marks', 'edges', 'jobs', 'records']) WITH ORDINALITY AS u(name, n)
    JOIN pg_class ON oid = to_regclass('{prefix}' || name) ORDER BY n DESC LIMIT 1), quote_ident(current_schema()))"""
_GO_HOME: Final = f"""SELECT set_config('towline.search_path', current_setting('search_path'), true),
    set_config('search_path', {_HOME}, true)"""
_GO_BACK: Final = "SELECT set_config('search_path', current_setting('towline.search_path'), true)"
# The first lock holds up no job. Autovacuum gives way to it, but only after a second, which the ALTER cannot wait.
_ALTER: Final = """DO $alter$
DECLARE
    usual text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '3s', true);
    LOCK TABLE {{prefix}}{table} IN SHARE UPDATE EXCLUSIVE MODE;
    PERFORM set_config('lock_timeout', '200ms', true);
    {step};
    PERFORM set_config('lock_timeout', usual, true);
END $alter$"""
# A role may do with a new table whatever it may do with every one of the others. Their owner counts too.
_COPY_GRANTS: Final = """DO $grants$
DECLARE
    allowed record;
BEGIN
    FOR allowed IN
        WITH others AS (SELECT * FROM pg_class WHERE oid IN ({others}))
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who
        FROM others, aclexplode(COALESCE(relacl, acldefault('r', relowner)))
        WHERE privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE') AND pg_get_userbyid(grantee) <> current_user
        GROUP BY grantee, privilege_type HAVING COUNT(DISTINCT oid) = (SELECT COUNT(*) FROM others)
    LOOP
        EXECUTE 'GRANT ' || allowed.privilege_type || ' ON {new} TO ' || allowed.who;
    END LOOP;
END $grants$"""


class PostgresMigrator(Migrator):
    def schema(self) -> Op[Schema | None]:
        schema = yield from super().schema()
        [(encoding,)] = yield from self.query("SELECT current_setting('server_encoding')")
        return schema._replace(narrow_encoding=encoding) if schema and encoding not in WIDE_ENCODINGS else schema

    def locate(self) -> Op[str | None]:
        rows = yield from self.query(
            "SELECT relnamespace::regnamespace::text || '.' FROM pg_class WHERE oid = to_regclass(:table)",
            table=self.store.expand("{records}"),
        )
        if not rows:
            return None
        # On Django's connection the search_path of the moment decides, as it does for Django's own tables.
        return str(rows[0][0]) if self.own else self.store.qualifier

    def existing_parts(self, names: Sequence[str]) -> Op[Collection[str]]:
        rows = yield from self.query(
            f"""SELECT part FROM unnest(:names::text[]) AS part, CAST(:prefix::text || part AS name) AS whole,
                    to_regnamespace({_HOME}) AS home
                WHERE EXISTS (SELECT FROM pg_class WHERE relname = whole AND relnamespace = home)
                    OR EXISTS (SELECT FROM pg_proc WHERE proname = whole AND pronamespace = home)""",
            names=list(names),
            prefix=self.store.prefix,
        )
        return [row[0] for row in rows]

    def columns(self, table: str) -> Op[Collection[str]]:
        rows = yield from self.query(
            f"""SELECT attname::text FROM pg_attribute
                WHERE attrelid = to_regclass({_HOME} || '.' || :table::text) AND attnum > 0 AND NOT attisdropped""",
            table=self.store.prefix + table,
        )
        return [row[0] for row in rows]

    @classmethod
    def beside_live_tables(cls, steps: Sequence[str]) -> list[str]:
        guarded = [
            _ALTER.format(table=at[1], step=step) if (at := ALTERED_TABLE.match(step)) else step for step in steps
        ]
        new = [part_of(step) for step in steps if declared_columns(step)]
        others = ", ".join(f"to_regclass('{{prefix}}{table}')" for table in SqlStore.tables if table not in new)
        if new and others:
            guarded.append(_COPY_GRANTS.format(others=others, new=", ".join(f"{{prefix}}{table}" for table in new)))
        return [_GO_HOME, *guarded, _GO_BACK]

    def try_step(self, step: str) -> Op[bool]:
        yield Statement("SAVEPOINT towline_step")
        return (yield from super().try_step(step))

    def after_lock_wait(self) -> Op[None]:
        yield Statement("ROLLBACK TO SAVEPOINT towline_step")
        yield Statement("SELECT pg_sleep(0.8)::text")

    def lock_schema(self) -> Op[None]:
        key = int(digest(self.store.prefix.encode(), 7), 16)
        yield from self.write(f"SELECT pg_advisory_xact_lock({key})::text")
        # Taking a table lock is what makes this session notice tables made while it waited.
        yield from self.query("SELECT 1 FROM pg_namespace LIMIT 1")

    def uninstall(self) -> Op[None]:
        for name, steps in self.parts(self.store.version).items():
            if steps[0].startswith(("CREATE FUNCTION", "CREATE PROCEDURE")):
                yield from self.write(f"DROP ROUTINE IF EXISTS {{qualifier}}{{prefix}}{name}")
        yield from super().uninstall()
