"""Which jobs wait on which. The table `marks` holds blocker results."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final

from towline._db.contract import Op, Rows
from towline._store.sql.jobs import ROWS_PER_INSERT
from towline._store.sql.session import Session
from towline._store.values import BlockerResult, Edge

EDGE: Final = ", ".join(Edge._fields)


class Blockers(Session):
    def link(self, edges: Sequence[Edge]) -> Op[None]:
        for start in range(0, len(edges), ROWS_PER_INSERT):
            yield from self.insert_rows("edges", Edge._fields, edges[start : start + ROWS_PER_INSERT])

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        rows = yield from self.query(
            f"SELECT {EDGE} FROM {{edges}} WHERE job = :job AND step = :step AND seq > :seq ORDER BY seq LIMIT :limit",
            job=job_id,
            step=step,
            seq=after,
            limit=limit,
        )
        return [Edge(*row) for row in rows]

    def failed_blockers(self, job_id: int, step: int, limit: int) -> Op[list[Edge]]:
        rows = yield from self.query(
            f"""SELECT {EDGE} FROM {{edges}} WHERE job = :job AND step = :step
                AND (SELECT state FROM {{jobs}} WHERE id = blocker) IN ('dead', 'cancelled')
                ORDER BY seq LIMIT :limit""",
            job=job_id,
            step=step,
            limit=limit,
        )
        return [Edge(*row) for row in rows]

    def owned(self, ids: Collection[int]) -> Op[list[int]]:
        rows = yield from self.query("SELECT blocker FROM {edges} WHERE job IN :ids AND owned = 1", ids=ids)
        return [row[0] for row in rows]

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        rows = yield from self.query(f"SELECT {EDGE} FROM {{edges}} WHERE blocker IN :ids", ids=ids)
        return [Edge(*row) for row in rows]

    def add_blocker_results(self, blockers: Collection[int], policy: str | None, *, met: bool) -> Op[None]:
        where = "blocker IN :ids AND closed = 0" + ("" if policy is None else " AND policy = :policy")
        yield from self.begin()
        yield from self.report_to_dependants(where, met, ids=blockers, policy=policy)

    def report_to_dependants(self, where: str, met: bool, **params: Any) -> Op[None]:
        rows = yield from self.query(f"SELECT job, step, blocker FROM {{edges}} WHERE {where}", **params)
        if rows:
            yield from self.insert_rows("marks", BlockerResult._fields, results_for(rows, met))
            if met:
                yield from self.query(f"UPDATE {{edges}} SET closed = 1 WHERE {where}", **params)

    def with_blocker_results(self, after: int, limit: int) -> Op[list[int]]:
        rows = yield from self.query(
            "SELECT DISTINCT job FROM {marks} WHERE job > :after ORDER BY job LIMIT :limit", after=after, limit=limit
        )
        return [row[0] for row in rows]

    def take_blocker_results(self, ids: Collection[int]) -> Op[list[BlockerResult]]:
        rows = yield from self.write("DELETE FROM {marks} WHERE job IN :ids RETURNING job, step, met, failed", ids=ids)
        return [BlockerResult(*row) for row in rows]


def results_for(edges: Rows, met: bool) -> list[BlockerResult]:
    """One result for each step among these edges, which are (job, step, blocker)."""
    results: dict[tuple[int, int], BlockerResult] = {}
    for job, step, blocker in edges:
        count = results[job, step].met if (job, step) in results else 0
        results[job, step] = BlockerResult(job, step, count + 1, None) if met else BlockerResult(job, step, 0, blocker)
    return list(results.values())
