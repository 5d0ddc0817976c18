"""Locks and writes that are safe in a caller's transaction, which is likely to be at REPEATABLE READ.

There a plain read sees an old snapshot, so whatever decides a write is read with a lock. But a locking read also locks
the gaps between the index entries that it visits, which would stall other jobs until the caller commits. So it either
names existing rows by their whole primary key, or is bounded by sentinel rows, which we insert and delete again.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final, Literal

from msgspec.structs import astuple

from towline._common.errors import InvalidJob
from towline._db.contract import Mode, Op
from towline._jobs.events import HISTORY_LIMIT
from towline._jobs.row import NewRow, Row, by_column
from towline._store.mysql.literals import LIST_LENGTH, STATEMENT_SIZE, Sql, listed, literal
from towline._store.mysql.scans import Scans
from towline._store.mysql.schema import MysqlMigrator
from towline._store.sql.blockers import EDGE, results_for
from towline._store.sql.jobs import insert_clauses
from towline._store.sql.journals import ADD_ENTRY, JOURNAL_KEY
from towline._store.sql.lists import ITEM_COLUMNS
from towline._store.values import BlockerResult, Edge, Item, JournalEntry

_EDGE_KEY: Final = ("job", "step", "seq")
_MAX_ID: Final = 2**63 - 1
_NO_JOB: Final = 0
_SERIALIZABLE: Final = "(/*M! @@tx_isolation */ /*!80000 @@transaction_isolation */ = 'SERIALIZABLE')"


class MysqlTransaction(MysqlMigrator, Scans):
    @property
    def _reads_lock(self) -> bool:
        """True once we are writing in a caller's transaction, whose snapshot may be old."""
        return self.begun and not self.own

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        for row in rows:  # Check all before writing any. As hexadecimal UTF-8, a character takes up to eight bytes.
            if (len(row.args) + len(row.fallback or "")) * 8 > STATEMENT_SIZE:
                yield from self.check_size(len(listed(astuple(row))) + 1000, InvalidJob)
        hashes = [row.key_hash for row in rows if row.key_hash]
        if not hashes:
            return list((yield from self._insert_jobs(rows)))
        taken = {row.key_hash for row in (yield from self._jobs_with_keys(hashes, lock=True))}
        fresh = [row for row in rows if row.key_hash not in taken]
        ids = yield from self._insert_jobs(fresh)
        keys = [(row.key_hash, job_id) for row, job_id in zip(fresh, ids, strict=True) if row.key_hash]
        yield from self.insert_rows("keys", ("key_hash", "job"), keys, replacing=("key_hash",))
        upcoming = iter(ids)
        return [None if row.key_hash in taken else next(upcoming) for row in rows]

    def _insert_jobs(self, rows: Sequence[NewRow]) -> Op[list[int]]:
        """An INSERT of listed values reserves all its ids at once, in every `innodb_autoinc_lock_mode`."""
        columns: dict[str, Sequence[Any]] = {
            name: values for name, values in by_column(rows).items() if values.count(None) < len(rows)
        }
        if "watched" in columns:
            columns["watched"] = [value or 0 for value in columns["watched"]]
        if not columns:
            return []
        names, expressions = insert_clauses({name: f"{{{{{index}}}}}" for index, name in enumerate(columns)})
        shape = self.sql(f"({expressions})")
        texts = [shape.format(*map(literal, row)) for row in zip(*columns.values(), strict=True)]
        ids: list[int] = []
        for count, values in self.values_clauses(texts):
            if count < len(rows):
                yield from self.begin()
            yield from self.defer(self.sql(f"INSERT INTO {{jobs}} ({names}) VALUES :rows", rows=values))
            [(first, stride)] = yield from self.fetch("SELECT LAST_INSERT_ID(), @@auto_increment_increment")
            ids += range(first, first + count * stride, stride)
        return ids

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        return (yield from self._jobs_with_keys(hashes, lock=self._reads_lock))

    def _jobs_with_keys(self, hashes: Collection[str], *, lock: bool) -> Op[list[Row]]:
        """A key's row names the last job to take it, which may have given it up since, or be gone."""
        template = "SELECT job FROM {keys} FORCE INDEX (PRIMARY) WHERE key_hash IN :hashes"
        if lock:
            yield from self._lock_keys(sorted(hashes))  # in order, so that two batches cannot deadlock
        named = yield from self.query(template + " {lock}" if lock else template, hashes=hashes)
        rows = yield from self.read([job_id for (job_id,) in named if job_id != _NO_JOB])
        return [row for row in rows if row.key_hash]

    def _lock_keys(self, hashes: Sequence[str]) -> Op[None]:
        """Lock each key's row, inserting it if it is new.

        When two transactions wait for a row whose INSERT is then rolled back, InnoDB deadlocks them. We cannot retry
        a caller's transaction, so callers queue on a named lock, and only one of them at a time waits for the row.
        InnoDB cannot see a deadlock that passes through that queue, so the wait in it is short.
        """
        if hashes and not self.own:
            name = self.lock_name(hashes[0])
            # A visible row is committed or is our own. At SERIALIZABLE, looking for it would itself lock a gap.
            lookup = f"NOT {_SERIALIZABLE} AND key_hash = :hash"
            [(queued,)] = yield from self.query(
                f"""SELECT IF({_SERIALIZABLE} OR EXISTS (SELECT 1 FROM {{keys}} WHERE {lookup}),
                              0, GET_LOCK(:name, LEAST(10, @@innodb_lock_wait_timeout)))""",
                hash=hashes[0],
                name=name,
            )
            if queued:
                yield from self.then_release(name, self._insert_keys(hashes[:1]))
                hashes = hashes[1:]
        yield from self._insert_keys(hashes)

    def _insert_keys(self, hashes: Sequence[str]) -> Op[None]:
        for _, values in self.values_clauses([listed((each, _NO_JOB)) for each in hashes]):
            yield from self.send("INSERT INTO {keys} VALUES :rows ON DUPLICATE KEY UPDATE job = job", rows=values)

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        return (yield from (self.lock if self._reads_lock else super().read)(ids, payloads=payloads))

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        if self.mode is Mode.CALLER_TX and ids:
            seen = yield from self.query("SELECT id FROM {jobs_by_id} WHERE id IN :ids", ids=ids)
            if len(seen) < len(ids):  # Locking an id above the newest would lock the gap where new jobs go.
                [sentinel] = yield from self._insert_jobs([NewRow("cancelled", "", "", "", 0, "", 0)])
                rows = yield from super().lock([each for each in ids if each < sentinel], skip=skip, payloads=payloads)
                yield from self.delete_rows("jobs", ["id"], [(sentinel,)])
                return rows
        return (yield from super().lock(ids, skip=skip, payloads=payloads))

    def delete(self, rows: Sequence[Row]) -> Op[None]:
        entries = [(row.id, slot) for row in rows for slot in range(min(row.entries, HISTORY_LIMIT))]
        yield from self.delete_rows("jobs", ["id"], [(row.id,) for row in rows])
        yield from self.delete_rows("history", ["job", "slot"], entries)
        yield from self.drop_journals([row.id for row in rows])
        edges = yield from self.dependants([row.id for row in rows if row.watched])
        yield from self.delete_rows("edges", _EDGE_KEY, [edge[:3] for edge in edges])
        # Skip a key that is locked: a new job is about to take it.
        keys = yield from self.query(
            "SELECT key_hash, job FROM {keys} FORCE INDEX (PRIMARY) WHERE key_hash IN :hashes {skip}",
            hashes=[row.key_hash for row in rows if row.key_hash],
        )
        yield from self.delete_rows("keys", ["key_hash"], [key[:1] for key in keys])

    def add_to_journal(self, entry: JournalEntry) -> Op[bool]:
        """It inserts first, since a locking read of a missing entry would lock the gap where other jobs' entries go."""
        params = {**entry._asdict(), "body": entry.value}
        yield from self.send(f"{ADD_ENTRY} ON DUPLICATE KEY UPDATE job = job", **params)
        match = " AND ".join(f"{column} = :{column}" for column in JOURNAL_KEY)
        [(value,)] = yield from self.query(f"SELECT body FROM {{journal}} WHERE {match} {{lock}}", **params)
        return bool(value == entry.value)

    def delete_from_journal(self, where: str, **params: Any) -> Op[None]:
        """In a caller's transaction this misses entries newer than its snapshot. Later trims and sweeps take those."""
        source = f"FROM {{journal}} FORCE INDEX (PRIMARY) WHERE {where}"
        if self.own:
            return (yield from self.send(f"DELETE {{journal}} {source}", **params))
        keys = yield from self.write(f"SELECT {', '.join(JOURNAL_KEY)} {source}", **params)
        yield from self.delete_rows("journal", JOURNAL_KEY, keys)

    def history(self, job_id: int) -> Op[list[str]]:
        if not self._reads_lock:
            return (yield from super().history(job_id))
        # Only a step that has lost its job reads this here. It is about to roll back, so gap locks do no harm.
        rows = yield from self.query("SELECT entry FROM {history} WHERE job = :job ORDER BY seq {lock}", job=job_id)
        return [row[0] for row in rows]

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        if not self._reads_lock:
            return (yield from super().edges(job_id, step, after, limit))
        edges = yield from self._edges_of("job", [job_id])
        return sorted(edge for edge in edges if edge.step == step and edge.seq > after)[:limit]

    def owned(self, ids: Collection[int]) -> Op[list[int]]:
        return [edge.blocker for edge in (yield from self._edges_of("job", ids)) if edge.owned]

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        return (yield from self._edges_of("blocker", ids))

    def _edges_of(self, end: Literal["job", "blocker"], ids: Collection[int]) -> Op[list[Edge]]:
        index, second = ("PRIMARY", "step") if end == "job" else ("blocker", "job")
        template = f"SELECT {EDGE} FROM {{edges}} FORCE INDEX ({index}) WHERE {end} IN :ids"
        if not self._reads_lock:
            return [Edge(*row) for row in (yield from self.query(template, ids=ids))]
        sentinels = [
            Edge(each, bound, 0, 0, "", 0, 1) if end == "job" else Edge(bound, each, 0, each, "", 0, 1)
            for each in sorted(ids)
            for bound in (0, _MAX_ID)
        ]
        yield from self.link(sentinels)
        rows = yield from self.query(f"{template} AND {second} > 0 AND {second} < {_MAX_ID} {{lock}}", ids=ids)
        yield from self.delete_rows("edges", _EDGE_KEY, [each[:3] for each in sentinels])
        return [Edge(*row) for row in rows]

    def add_blocker_results(self, blockers: Collection[int], policy: str | None, *, met: bool) -> Op[None]:
        yield from self.begin()
        edges = [e for e in (yield from self.dependants(blockers)) if not e.closed and policy in (None, e.policy)]
        yield from self.insert_rows(
            "marks", BlockerResult._fields, results_for([(e.job, e.step, e.blocker) for e in edges], met)
        )
        for start in range(0, len(edges) if met else 0, LIST_LENGTH):
            keys = (f"job = {e.job} AND step = {e.step} AND seq = {e.seq}" for e in edges[start : start + LIST_LENGTH])
            yield from self.send(
                "UPDATE {edges} FORCE INDEX (PRIMARY) SET closed = 1 WHERE :keys", keys=Sql(" OR ".join(keys))
            )

    def take_blocker_results(self, ids: Collection[int]) -> Op[list[BlockerResult]]:
        rows = yield from self.write("SELECT id, job, step, met, failed FROM {marks} WHERE job IN :ids", ids=ids)
        yield from self.delete_rows("marks", ["id"], [row[:1] for row in rows])
        return [BlockerResult(*row[1:]) for row in rows]

    def lock_record(self, kind: str, name: str) -> Op[str]:
        yield from self._ensure_records(kind, [name])
        [(body,)] = yield from self.query(
            "SELECT body FROM {records} WHERE kind = :kind AND name = :name {lock}", kind=kind, name=name
        )
        return str(body)

    def lock_item(self, initial: Item) -> Op[Item]:
        columns = ", ".join(ITEM_COLUMNS)
        yield from self.send(
            f"INSERT INTO {{items}} ({columns}) VALUES :row ON DUPLICATE KEY UPDATE tag = tag", row=Sql(listed(initial))
        )
        [row] = yield from self.query(
            f"SELECT {columns} FROM {{items}} {{by_name}} WHERE name = :name {{lock}}", name=initial.name
        )
        return Item(*row)

    def drop(self, kind: str, names: Collection[str]) -> Op[None]:
        if not self.own:  # Deleting a row that does not exist would lock a gap.
            yield from self._ensure_records(kind, names)
        yield from self.delete_rows("records", ["kind", "name"], [(kind, name) for name in sorted(names)])

    def _ensure_records(self, kind: str, names: Collection[str]) -> Op[None]:
        now = self.sql(":now")
        for _, values in self.values_clauses([listed((kind, name, "", now)) for name in sorted(names)]):
            yield from self.send(
                "INSERT INTO {records} (kind, name, body, put_at) VALUES :rows ON DUPLICATE KEY UPDATE kind = kind",
                rows=values,
            )
