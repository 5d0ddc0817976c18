"""Small named texts: workers, schedules, rates, pauses, progress, and the schema's version."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from towline._db.contract import Op
from towline._store.sql.session import Session
from towline._store.values import Record


class Records(Session):
    def records(self, kind: str, names: Collection[str] | None = None) -> Op[dict[str, Record]]:
        if names is not None and not names:
            return {}
        rows = yield from self.query(
            "SELECT name, body, put_at FROM {records} WHERE kind = :kind"
            + ("" if names is None else " AND name IN :names"),
            kind=kind,
            names=names,
        )
        return {name: Record(body, at) for name, body, at in rows}

    def some_records(self, kind: str, limit: int) -> Op[dict[str, Record]]:
        template = "SELECT name, body, put_at FROM {records} WHERE kind = :kind ORDER BY name LIMIT :limit"
        return {name: Record(body, at) for name, body, at in (yield from self.query(template, kind=kind, limit=limit))}

    def lock_record(self, kind: str, name: str) -> Op[str]:
        while True:
            rows = yield from self.write(
                "SELECT body FROM {records} WHERE kind = :kind AND name = :name {lock}", kind=kind, name=name
            )
            if rows:
                return str(rows[0][0])
            yield from self.query(
                """INSERT INTO {records} (kind, name, body, put_at) VALUES (:kind, :name, '', :now)
                   ON CONFLICT DO NOTHING""",
                kind=kind,
                name=name,
            )

    def lock_records(self, kind: str, names: Collection[str]) -> Op[dict[str, str]]:
        template = "SELECT name, body FROM {records} WHERE kind = :kind AND name IN :names ORDER BY name {lock}"
        found = {row[0]: row[1] for row in (yield from self.write(template, kind=kind, names=names))}
        for name in sorted(set(names).difference(found)):
            found[name] = yield from self.lock_record(kind, name)
        return found

    def put(self, kind: str, values: Mapping[str, str], lifetime: int | None = None) -> Op[None]:
        now = yield from self.now()
        rows = [(kind, name, values[name], now, lifetime and now + lifetime) for name in sorted(values)]
        yield from self.insert_rows("records", ("kind", "name", "body", "put_at", "expires_at"), rows, ("kind", "name"))

    def drop(self, kind: str, names: Collection[str]) -> Op[None]:
        yield from self.write("DELETE FROM {records} WHERE kind = :kind AND name IN :names", kind=kind, names=names)

    def expire(self, limit: int) -> Op[int]:
        expired = "SELECT kind, name FROM {records} WHERE expires_at <= :now ORDER BY expires_at LIMIT :limit"
        if not (yield from self.query(expired, limit=1)):
            return 0
        rows = yield from self.write(expired + " {skip}", limit=limit)
        for kind in {row[0] for row in rows}:
            yield from self.drop(kind, [name for of, name in rows if of == kind])
        return len(rows)
