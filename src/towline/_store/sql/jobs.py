"""Storing jobs, finding them, and changing them under a lock."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final

from towline._db.contract import Op, Statement
from towline._jobs.events import HISTORY_LIMIT
from towline._jobs.row import COLUMNS, NewRow, Row, by_column
from towline._store.sql.journals import Journals
from towline._store.values import Head

_ALL_COLUMNS: Final = ", ".join(COLUMNS)
_WITHOUT_PAYLOADS: Final = ", ".join(f"'' AS {name}" if name in ("args", "output") else name for name in COLUMNS)
ROWS_PER_INSERT: Final = 5_000
_CHARACTERS_PER_INSERT: Final = 2_000_000


class Jobs(Journals):
    def insert_in_chunks(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        """For a database's `insert`: pass the rows to `insert_jobs`, as many at a time as suit one statement."""
        ids: list[int | None] = []
        for chunk in _chunks(rows):
            if len(chunk) < len(rows):
                yield from self.begin()
            same, varying = split_constant(by_column(chunk))
            if "watched" in varying:
                varying["watched"] = [value or 0 for value in varying["watched"]]
            ids += yield from self.insert_jobs(len(chunk), {k: v for k, v in same.items() if v is not None}, varying)
        return ids

    def insert_jobs(
        self, count: int, same: dict[str, Any], varying: Mapping[str, Sequence[Any]]
    ) -> Op[Sequence[int | None]]:
        """Atomically add `count` jobs, which all have the values `same` and each their own of `varying`."""
        raise NotImplementedError

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        if not ids:
            return []
        rows = yield from self.query(
            f"SELECT {_ALL_COLUMNS if payloads else _WITHOUT_PAYLOADS} FROM {{jobs}} WHERE id IN :ids", ids=ids
        )
        return [Row(*row) for row in rows]

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        rows = yield from self.query(
            f"SELECT {_WITHOUT_PAYLOADS} FROM {{jobs}} WHERE key_hash IS NOT NULL AND key_hash IN :hashes",
            hashes=hashes,
        )
        return [Row(*row) for row in rows]

    def payload_sizes(self, ids: Collection[int]) -> Op[dict[int, int]]:
        template = "SELECT id, {args_size} + COALESCE({output_size}, 0) FROM {jobs} WHERE id IN :ids"
        return {row[0]: row[1] for row in (yield from self.query(template, ids=ids))}

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        if not ids:
            return []
        rows = yield from self.write(
            f"""SELECT {_ALL_COLUMNS if payloads else _WITHOUT_PAYLOADS} FROM {{jobs_by_id}} WHERE id IN :ids
                ORDER BY id {"{skip}" if skip else "{lock}"}""",
            ids=ids,
        )
        return [Row(*row) for row in rows]

    def update(self, columns: Sequence[str], rows: Sequence[Row]) -> Op[None]:
        values = {column: [getattr(row, column) for row in rows] for column in columns}
        yield from self.update_jobs([row.id for row in rows], values)

    def update_jobs(self, ids: Sequence[int], columns: Mapping[str, Sequence[Any]], fixed: str = "") -> Op[None]:
        """Give each job its own value of each column, and all of them the assignments `fixed`."""
        same, varying = split_constant(columns)
        assignments = [*filter(None, [fixed]), *(f"{column} = :{column}" for column in same)]
        yield from self.begin()
        if varying:
            yield from self.update_each(ids, varying, assignments, same)
        else:
            yield from self.send(
                f"UPDATE {{jobs_by_id}} SET {', '.join(assignments)} WHERE id IN :ids", ids=ids, **same
            )

    def update_each(
        self, ids: Sequence[int], varying: Mapping[str, Sequence[Any]], assignments: list[str], same: dict[str, Any]
    ) -> Op[None]:
        changes = ", ".join([*assignments, *(f"{column} = ?" for column in varying)])
        sql, shared, _ = self.store.statement(f"UPDATE {{jobs}} SET {changes} WHERE id = ?", same)
        yield Statement(sql, [(*shared, *row) for row in zip(*varying.values(), ids, strict=True)], many=True)

    def delete(self, rows: Sequence[Row]) -> Op[None]:
        if rows:
            yield from self.delete_with_journals([row.id for row in rows])
        for template, ids in (
            ("DELETE FROM {history} WHERE job IN :ids", [row.id for row in rows if row.entries]),
            ("DELETE FROM {edges} WHERE blocker IN :ids", [row.id for row in rows if row.watched]),
        ):
            if ids:
                yield from self.write(template, ids=ids)

    def delete_with_journals(self, ids: Sequence[int]) -> Op[None]:
        yield from self.write("DELETE FROM {jobs} WHERE id IN :ids", ids=ids)
        yield from self.drop_journals(ids)

    def append(self, entries: Sequence[tuple[int, int, str]]) -> Op[None]:
        rows = [(job_id, number % HISTORY_LIMIT, number, text) for job_id, number, text in entries]
        yield from self.insert_rows("history", ("job", "slot", "seq", "entry"), rows, replacing=("job", "slot"))

    def history(self, job_id: int) -> Op[list[str]]:
        rows = yield from self.query("SELECT entry FROM {history} WHERE job = :job ORDER BY seq", job=job_id)
        return [row[0] for row in rows]

    def urgent_due(self, limit: int, among: int) -> Op[list[int]]:
        rows = yield from self.query(
            """SELECT id FROM (
                   SELECT priority, run_at, id FROM {timed} AND run_at <= :now ORDER BY run_at LIMIT :among
               ) AS due ORDER BY priority DESC, run_at, id LIMIT :limit""",
            limit=limit + 1,
            among=among,
        )
        return [row[0] for row in rows[:limit]] if len(rows) > limit else []

    def promote_due(self, limit: int, ids: Sequence[int] = ()) -> Op[tuple[int, list[Head]]]:
        rows = yield from self.write(
            f"SELECT task, queue, part, priority, run_at, id FROM {due_jobs(ids)}", limit=limit, ids=ids or None
        )
        if rows:
            yield from self.update_jobs([row[-1] for row in rows], {}, "state = 'pending'")
        return len(rows), [Head._make((*row, "pending", None)) for row in rows if row[2]]


def due_jobs(ids: Sequence[int]) -> str:
    """What follows FROM, to lock the jobs that `promote_due` takes."""
    if not ids:
        return "{timed} AND run_at <= :now ORDER BY run_at LIMIT :limit {skip}"
    # COALESCE keeps the planner from using an index on the state.
    return """{jobs_by_id} WHERE id IN :ids AND COALESCE(state, '') IN ('scheduled', 'retrying') AND run_at <= :now
              LIMIT :limit {skip}"""


def insert_clauses(values: Mapping[str, str]) -> tuple[str, str]:
    """The column list and the expressions of a job's INSERT, given an expression for each `NewRow` field in use."""
    due = f":now + {values['delay']}"
    columns = {name: value for name, value in values.items() if name != "delay"}
    columns["run_at"] = f"COALESCE({values['run_at']}, {due})" if "run_at" in values else due
    columns["created_at"] = ":now"
    return ", ".join(columns), ", ".join(columns.values())


def split_constant(columns: Mapping[str, Sequence[Any]]) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """The columns that hold one value throughout, which need be sent only once, and the others."""
    same, varying = {}, {}
    for name, values in columns.items():
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            same[name] = values[0]
        else:
            varying[name] = values
    return same, varying


@lru_cache
def insert_one(*fields: str) -> str:
    """The template for one job that has these fields. `to_builtins` gives those of a `NewRow` that are not None."""
    columns, expressions = insert_clauses({name: f":{name}" for name in fields})
    conflict = "ON CONFLICT (key_hash) WHERE key_hash IS NOT NULL DO NOTHING" if "key_hash" in fields else ""
    return f"INSERT INTO {{jobs}} ({columns}) VALUES ({expressions}) {conflict} RETURNING id"


def _chunks(rows: Sequence[NewRow]) -> Iterator[Sequence[NewRow]]:
    start = size = 0
    for index, row in enumerate(rows):
        size += len(row.args) + 100 if row.meta is row.fallback else len(f"{row.args}{row.meta}{row.fallback}")
        if size > _CHARACTERS_PER_INSERT or index - start + 1 == ROWS_PER_INSERT:
            yield rows[start : index + 1]
            start, size = index + 1, 0
    if start < len(rows):
        yield rows[start:]
