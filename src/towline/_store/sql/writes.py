"""The contract's locks and writes, in portable SQL."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, Final

import msgspec

from towline._db.contract import Op, Rows, Statement
from towline._jobs.events import HISTORY_LIMIT
from towline._jobs.row import CLAIM_COLUMNS, Claim, NewRow, Row, by_column
from towline._store.contract import BlockerResult, Claimant, ClaimRequest, Completion, Edge
from towline._store.sql.reads import LIGHT, WHOLE, Reads
from towline._store.sql.session import split

COMPLETE: Final = """state = 'completed', finished_at = :now, kept_from = :now,
    holder = NULL, gate = NULL, place = NULL, error = NULL, error_type = NULL"""
START: Final = """state = 'running', attempt = failures + crashes + 1,
    token = :token, holder = :holder, worker = :worker"""

# A claim's columns as they will be once it has started, led by the three that `select_wanted` asks for.
_STARTED: Final = {"attempt": "failures + crashes + 1", "started_at": ":now", "token": "0"}
_SELECTED: Final = list(dict.fromkeys(["priority", "run_at", "id", *CLAIM_COLUMNS]))
_TO_CLAIM: Final = ", ".join(_STARTED.get(name, name) for name in _SELECTED)
_IN_ORDER: Final = itemgetter(*map(_SELECTED.index, CLAIM_COLUMNS))
_ROWS_PER_INSERT: Final = 5_000
_CHARACTERS_PER_INSERT: Final = 2_000_000


class Writes(Reads):
    def lock_schema(self) -> Op[None]:
        """Keep other migrators out until this unit ends."""
        yield from self.begin()

    def migrate(self) -> Op[None]:
        yield from self.lock_schema()
        schema = yield from self.schema()
        done = schema.version if schema else 0
        for version, migration in enumerate(self.dialect.migrations[done:], done + 1):
            for step in migration:
                yield Statement(self.dialect.expand(step))
            facts = {"oldest_reader": "1", "installation": secrets.token_hex(16)} if version == 1 else {}
            yield from self.put("schema", {**facts, "version": str(version)})

    def uninstall(self) -> Op[None]:
        for table in self.dialect.tables:
            yield from self.write(f"DROP TABLE IF EXISTS {{{table}}}")

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        if len(rows) == 1:
            return [(yield from self.insert_job(in_use(rows[0])))]
        ids: list[int | None] = []
        for chunk in _chunks(rows):
            if len(chunk) < len(rows):
                yield from self.begin()
            same, varying = split(by_column(chunk))
            if "watched" in varying:
                varying["watched"] = [value or 0 for value in varying["watched"]]
            ids += yield from self.insert_jobs(len(chunk), {k: v for k, v in same.items() if v is not None}, varying)
        return ids

    def insert_job(self, values: dict[str, Any]) -> Op[int | None]:
        rows = yield from self.query(insert_one(*values), **values)
        return rows[0][0] if rows else None

    def insert_jobs(
        self, count: int, same: dict[str, Any], varying: Mapping[str, Sequence[Any]]
    ) -> Op[Sequence[int | None]]:
        """Atomically. Databases with a faster way for a batch use this one for what that cannot do."""
        yield from self.begin()
        ids = []
        for index in range(count):
            own = {name: values[index] for name, values in varying.items() if values[index] is not None}
            ids.append((yield from self.insert_job(same | own)))
        return ids

    def complete_and_claim(
        self, done: Sequence[Completion], want: ClaimRequest | None, claimant: Claimant, *, watched: bool = False
    ) -> Op[tuple[Collection[int], list[Claim]]]:
        completed = (yield from self._complete(done, watched)) if done else ()
        # Look before locking, so that an idle worker only ever reads.
        if want is None or not (self.begun or (yield from self.peek(want._replace(limit=1)))):
            return completed, []
        yield from self.begin()
        claims = [Claim(*_IN_ORDER(row)) for row in (yield from self.select_wanted(want, _TO_CLAIM, "{skip}"))]
        for claim in claims:
            claim.token, claim.started_at = claimant.token, claims[0].started_at
        if claims:
            yield from self.send(
                f"UPDATE {{jobs_by_id}} SET {START}, started_at = :at WHERE id IN :ids",
                at=claims[0].started_at,
                ids=[claim.id for claim in claims],
                **claimant._asdict(),
            )
        return completed, claims

    def _complete(self, done: Sequence[Completion], watched: bool) -> Op[Collection[int]]:
        rows = yield from self.write(
            "SELECT id, token, watched FROM {jobs_by_id} WHERE id IN :ids AND state = 'running' {skip}",
            ids=[each.job_id for each in done],
        )
        tokens = {row[0]: row[1] for row in rows if watched or not row[2]}
        outputs = {job_id: output for job_id, token, output in done if tokens.get(job_id) == token}
        if outputs:
            yield from self.update_jobs(list(outputs), {"output": list(outputs.values())}, COMPLETE)
        if blockers := [row[0] for row in rows if row[2] and row[0] in outputs]:
            yield from self.add_blocker_results(blockers, None, met=True)
        return outputs.keys()

    def promote_due(self, limit: int) -> Op[int]:
        rows = yield from self.write(
            "SELECT id FROM {timed} AND run_at <= :now ORDER BY run_at LIMIT :limit {skip}", limit=limit
        )
        if rows:
            yield from self.update_jobs([row[0] for row in rows], {}, "state = 'pending'")
        return len(rows)

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        if not ids:
            return []
        rows = yield from self.write(
            f"""SELECT {WHOLE if payloads else LIGHT} FROM {{jobs_by_id}} WHERE id IN :ids
                ORDER BY id {"{skip}" if skip else "{lock}"}""",
            ids=ids,
        )
        return [Row(*row) for row in rows]

    def update(self, columns: Sequence[str], rows: Sequence[Row]) -> Op[None]:
        values = {column: [getattr(row, column) for row in rows] for column in columns}
        yield from self.update_jobs([row.id for row in rows], values)

    def delete(self, rows: Sequence[Row]) -> Op[None]:
        for template, ids in (
            ("DELETE FROM {jobs} WHERE id IN :ids", [row.id for row in rows]),
            ("DELETE FROM {history} WHERE job IN :ids", [row.id for row in rows if row.entries]),
            ("DELETE FROM {edges} WHERE blocker IN :ids", [row.id for row in rows if row.watched]),
        ):
            if ids:
                yield from self.write(template, ids=ids)

    def append(self, entries: Sequence[tuple[int, int, str]]) -> Op[None]:
        rows = [(job_id, number % HISTORY_LIMIT, number, text) for job_id, number, text in entries]
        yield from self.insert_rows("history", ("job", "slot", "seq", "entry"), rows, replacing=("job", "slot"))

    def link(self, edges: Sequence[Edge]) -> Op[None]:
        for start in range(0, len(edges), _ROWS_PER_INSERT):
            yield from self.insert_rows("edges", Edge._fields, edges[start : start + _ROWS_PER_INSERT])

    def add_blocker_results(self, blockers: Collection[int], policy: str | None, *, met: bool) -> Op[None]:
        where = "blocker IN :ids AND closed = 0" + ("" if policy is None else " AND policy = :policy")
        yield from self.begin()
        yield from self.mark_edges(where, met, ids=blockers, policy=policy)

    def mark_edges(self, where: str, met: bool, **params: Any) -> Op[None]:
        rows = yield from self.query(f"SELECT job, step, blocker FROM {{edges}} WHERE {where}", **params)
        if rows:
            yield from self.insert_rows("marks", BlockerResult._fields, results_for(rows, met))
            if met:
                yield from self.query(f"UPDATE {{edges}} SET closed = 1 WHERE {where}", **params)

    def take_blocker_results(self, ids: Collection[int]) -> Op[list[BlockerResult]]:
        rows = yield from self.write("DELETE FROM {marks} WHERE job IN :ids RETURNING job, step, met, failed", ids=ids)
        return [BlockerResult(*row) for row in rows]

    def lock_record(self, kind: str, name: str) -> Op[str]:
        while True:
            rows = yield from self.write(
                "SELECT body FROM {records} WHERE kind = :kind AND name = :name {lock}", kind=kind, name=name
            )
            if rows:
                return str(rows[0][0])
            yield from self.query(
                "INSERT INTO {records} (kind, name, body, put_at) VALUES (:kind, :name, '', :now) {keep_record}",
                kind=kind,
                name=name,
            )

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


def results_for(edges: Rows, met: bool) -> list[BlockerResult]:
    """One mark for each step among these (job, step, blocker)."""
    marks: dict[tuple[int, int], BlockerResult] = {}
    for job, step, blocker in edges:
        count = marks[job, step].met if (job, step) in marks else 0
        marks[job, step] = BlockerResult(job, step, count + 1, None) if met else BlockerResult(job, step, 0, blocker)
    return list(marks.values())


def insertion(values: Mapping[str, str]) -> tuple[str, str]:
    """The column list and the expressions of a job's INSERT, given an expression for each `NewRow` field in use."""
    due = f":now + {values['delay']}"
    columns = {name: value for name, value in values.items() if name != "delay"}
    columns["run_at"] = f"COALESCE({values['run_at']}, {due})" if "run_at" in values else due
    columns["created_at"] = ":now"
    return ", ".join(columns), ", ".join(columns.values())


def in_use(row: NewRow) -> dict[str, Any]:
    """The fields that are not None."""
    fields: dict[str, Any] = msgspec.to_builtins(row)
    return fields


@lru_cache
def insert_one(*fields: str) -> str:
    columns, expressions = insertion({name: f":{name}" for name in fields})
    conflict = "ON CONFLICT (key_hash) WHERE key_hash IS NOT NULL DO NOTHING" if "key_hash" in fields else ""
    return f"INSERT INTO {{jobs}} ({columns}) VALUES ({expressions}) {conflict} RETURNING id"


def _chunks(rows: Sequence[NewRow]) -> Iterator[Sequence[NewRow]]:
    start = size = 0
    for index, row in enumerate(rows):
        size += len(row.args) + 100 if row.meta is row.fallback else len(f"{row.args}{row.meta}{row.fallback}")
        if size > _CHARACTERS_PER_INSERT or index - start + 1 == _ROWS_PER_INSERT:
            yield rows[start : index + 1]
            start, size = index + 1, 0
    if start < len(rows):
        yield rows[start:]
