"""Each job's journal, all in the table `journal`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final

from towline._db.contract import Op
from towline._store.sql.session import Session
from towline._store.values import JournalEntry, JournalSpan

JOURNAL_KEY: Final = ("job", "kind", "name", "seq")
JOURNAL_COLUMNS: Final = (*JOURNAL_KEY, "step", "body")
_LISTED: Final = ", ".join(JOURNAL_COLUMNS)
ADD_ENTRY: Final = f"INSERT INTO {{journal}} ({_LISTED}) VALUES (:{', :'.join(JOURNAL_COLUMNS)})"


class Journals(Session):
    def journal(self, job_id: int, kind: str) -> Op[list[JournalEntry]]:
        rows = yield from self.query(
            f"SELECT {_LISTED} FROM {{journal}} WHERE job = :job AND kind = :kind ORDER BY name, seq",
            job=job_id,
            kind=kind,
        )
        return [JournalEntry(*row) for row in rows]

    def journal_pages(self, spans: Sequence[JournalSpan]) -> Op[list[list[JournalEntry]]]:
        rows = yield from self.for_each(
            """SELECT u.span, seq, step, body FROM {journal} {by_name}
               WHERE job = u.job AND kind = u.kind AND name = u.name AND seq >= u.start ORDER BY seq LIMIT u.depth""",
            ("span", "job", "kind", "name", "start", "depth"),
            [(index, *span) for index, span in enumerate(spans)],
        )
        found: list[list[JournalEntry]] = [[] for _ in spans]
        for index, seq, step, value in rows:
            found[index].append(JournalEntry(*spans[index][:3], seq, step, value))
        return [sorted(entries) for entries in found]

    def count_journal(self, job_id: int, kind: str) -> Op[int]:
        template = "SELECT COUNT(*) FROM {journal} WHERE job = :job AND kind = :kind"
        return int((yield from self.query(template, job=job_id, kind=kind))[0][0])

    def add_to_journal(self, entry: JournalEntry) -> Op[bool]:
        template = f"{ADD_ENTRY} ON CONFLICT DO NOTHING RETURNING seq"
        return bool((yield from self.write(template, **entry._asdict(), body=entry.value)))

    def put_journal(self, entries: Sequence[JournalEntry]) -> Op[None]:
        if entries:
            yield from self.insert_rows("journal", JOURNAL_COLUMNS, entries, JOURNAL_KEY)

    def trim_journal(self, job_id: int, kind: str, name: str, before: int, start: int = 0) -> Op[None]:
        where = "job = :job AND kind = :kind AND name = :name AND seq >= :start AND seq < :before"
        return self.delete_from_journal(where, job=job_id, kind=kind, name=name, start=start, before=before)

    def with_journals(self, after: int, limit: int) -> Op[list[int]]:
        template = "SELECT DISTINCT job FROM {journal} WHERE job > :after ORDER BY job LIMIT :limit"
        return [row[0] for row in (yield from self.query(template, after=after, limit=limit))]

    def drop_journals(self, ids: Collection[int], kind: str | None = None) -> Op[None]:
        if ids:
            yield from self.delete_from_journal(
                "job IN :ids" + (" AND kind = :kind" if kind else ""), ids=ids, kind=kind
            )

    def delete_from_journal(self, where: str, **params: Any) -> Op[None]:
        return self.send(f"DELETE FROM {{journal}} WHERE {where}", **params)
