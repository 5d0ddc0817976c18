"""Finding, locking and repairing the schema on PostgreSQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from towline._common.stored import digest
from towline._db.contract import Op
from towline._store.contract import Schema
from towline._store.postgres.encoding import WIDE_ENCODINGS
from towline._store.sql.schema import Migrator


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

    def _home(self) -> Op[str | None]:
        """The SQL schema that has our tables, or whichever of them are left."""
        [(home,)] = yield from self.query(
            """SELECT COALESCE((
                   SELECT relnamespace::regnamespace::text FROM unnest(:tables::text[]) WITH ORDINALITY AS u(name, n)
                   JOIN pg_class ON oid = to_regclass(name) ORDER BY n DESC LIMIT 1), quote_ident(current_schema()))""",
            tables=[self.store.expand(f"{{{table}}}") for table in self.store.tables],
        )
        return None if home is None else str(home)

    def existing_parts(self, names: Sequence[str]) -> Op[Collection[str]]:
        rows = yield from self.query(
            """SELECT part FROM unnest(:names::text[]) AS part, CAST(:prefix::text || part AS name) AS whole,
                   to_regnamespace(:home) AS home
               WHERE EXISTS (SELECT FROM pg_class WHERE relname = whole AND relnamespace = home)
                   OR EXISTS (SELECT FROM pg_proc WHERE proname = whole AND pronamespace = home)""",
            names=list(names),
            prefix=self.store.prefix,
            home=(yield from self._home()),
        )
        return [row[0] for row in rows]

    def rebuild(self, missing: dict[str, list[str]]) -> Op[None]:
        """Beside the parts that are left, which need not be in the first schema of the search_path."""
        [(path,)] = yield from self.query("SHOW search_path")
        yield from self.query("SELECT set_config('search_path', :path, true)", path=(yield from self._home()))
        yield from super().rebuild(missing)
        yield from self.query("SELECT set_config('search_path', :path, true)", path=path)

    def lock_schema(self) -> Op[None]:
        key = int(digest(self.store.prefix.encode(), 7), 16)
        yield from self.write(f"SELECT pg_advisory_xact_lock({key})::text")
        # Taking a table lock is what makes this session notice tables made while it waited.
        yield from self.query("SELECT 1 FROM pg_namespace LIMIT 1")

    def uninstall(self) -> Op[None]:
        yield from self.write("DROP FUNCTION IF EXISTS {qualifier}{prefix}enqueue")
        yield from super().uninstall()
