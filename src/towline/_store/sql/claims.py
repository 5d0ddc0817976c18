"""Handing plain jobs to workers, and completing them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate, starmap, takewhile
from operator import itemgetter
from typing import Any, Final

from towline._db.contract import Op, Rows
from towline._jobs.outcome import Completion, any_watched
from towline._jobs.row import CLAIM_COLUMNS, Claim
from towline._store.contract import PAUSED, THROTTLED
from towline._store.sql.blockers import Blockers
from towline._store.sql.jobs import Jobs
from towline._store.values import Claimant, ClaimRequest, OrderKey, RunningGroup

COMPLETE: Final = """state = 'completed', finished_at = :now, kept_from = :now,
    holder = NULL, gate = NULL, place = NULL, error = NULL, error_type = NULL"""
START: Final = """state = 'running', attempt = failures + crashes + 1,
    token = :token, holder = :holder, worker = :worker"""
#: Neither is its queue paused, nor its task held back by a handler's `Throttled`.
UNPAUSED: Final = f"""queue NOT IN (SELECT name FROM {{records}} WHERE kind = '{PAUSED}')
    AND task NOT IN (SELECT name FROM {{records}} WHERE kind = '{THROTTLED}' AND CAST(body AS {{integer}}) > :now)"""

# A claim's columns as they will be once it has started. Large arguments are left out until the job is sure to be taken.
_EXPRESSIONS: Final = {
    "attempt": "failures + crashes + 1",
    "started_at": ":now",
    "token": "0",
    "args": "CASE WHEN {args_size} <= :max_bytes / :limit THEN args ELSE '' END",
}
_SELECTED: Final = list(dict.fromkeys(["priority", "run_at", "id", *CLAIM_COLUMNS]))
_TO_CLAIM: Final = ", ".join([*(_EXPRESSIONS.get(name, name) for name in _SELECTED), "key_hash IS NULL", "{args_size}"])
_IN_ORDER: Final = itemgetter(*map(_SELECTED.index, CLAIM_COLUMNS))
_TASK, _HAS_NO_KEY, _SIZE = map(itemgetter, (_SELECTED.index("task"), -2, -1))


class Claims(Blockers, Jobs):
    def complete_and_claim(
        self, done: Sequence[Completion], request: ClaimRequest | None, claimant: Claimant
    ) -> Op[tuple[Collection[int], list[Claim]]]:
        completed = (yield from self._complete(done)) if done else ()
        # Look before locking, so that an idle worker only ever reads.
        if request is None or not (self.begun or (yield from self.peek(request._replace(limit=1)))):
            return completed, []
        yield from self.begin()
        claims = yield from self._lock_claimable(request, claimant.token)
        if claims:
            yield from self.send(
                f"UPDATE {{jobs_by_id}} SET {START}, started_at = :at WHERE id IN :ids",
                at=claims[0].started_at,
                ids=[claim.id for claim in claims],
                **claimant._asdict(),
            )
        return completed, claims

    def _lock_claimable(self, request: ClaimRequest, token: int) -> Op[list[Claim]]:
        rows = yield from self.select_claimable(request, _TO_CLAIM, "{skip}")
        if request.ahead is not None:
            short = set(request.ahead)
            rows = list(takewhile(lambda row: _TASK(row) in short and _HAS_NO_KEY(row), rows))
        totals = list(accumulate(map(_SIZE, rows)))
        claims = list(starmap(Claim, map(_IN_ORDER, rows[: bisect_left(totals, request.max_bytes) + 1])))
        started_at, large = claims[0].started_at if claims else 0, {}
        for claim in claims:
            claim.token, claim.started_at = token, started_at
            if not claim.args:
                large[claim.id] = claim
        if large:
            for job_id, args in (
                yield from self.query("SELECT id, args FROM {jobs_by_id} WHERE id IN :ids", ids=large)
            ):
                large[job_id].args = args
        return claims

    def _complete(self, done: Sequence[Completion]) -> Op[Collection[int]]:
        rows = yield from self.write(
            "SELECT id, token, watched FROM {jobs_by_id} WHERE id IN :ids AND state = 'running' {skip}",
            ids=[each.job_id for each in done],
        )
        watched = any_watched(done)
        tokens = {row[0]: row[1] for row in rows if watched or not row[2]}
        outputs = {job_id: output for job_id, token, output, _ in done if tokens.get(job_id) == token}
        if outputs:
            yield from self.update_jobs(list(outputs), {"output": list(outputs.values())}, COMPLETE)
        if blockers := [row[0] for row in rows if row[2] and row[0] in outputs]:
            yield from self.add_blocker_results(blockers, None, met=True)
        return outputs.keys()

    def select_claimable(self, request: ClaimRequest, columns: str, locking: str = "") -> Op[Rows]:
        """The jobs that a claim may take, in order. `columns` start with the priority, `run_at` and the id."""
        tail = f"ORDER BY {{order}} LIMIT :limit {locking}"
        if request.lanes is None:
            return (
                yield from self.query(
                    f"SELECT {columns} FROM {{ready}} AND {claimable(request)} {tail}", **request._asdict()
                )
            )
        rows: list[Sequence[Any]] = []
        for task, queue in request.lanes:
            rows += yield from self.query(
                f"""SELECT {columns} FROM {{lanes}} AND task = :task AND queue = :queue AND part = ''
                    AND {UNPAUSED} {tail}""",
                task=task,
                queue=queue,
                **request._asdict(),
            )
        return sorted(rows, key=lambda row: (-row[0], row[1], row[2]))[: request.limit]

    def peek(self, request: ClaimRequest) -> Op[list[OrderKey]]:
        rows = yield from self.select_claimable(request, "priority, run_at, id")
        return [(-priority, run_at, job_id) for priority, run_at, job_id in rows]

    def count_unclaimable(self, request: ClaimRequest) -> Op[int]:
        rows = yield from self.query(
            f"""SELECT COUNT(*) FROM (SELECT task, queue FROM {{ready}} ORDER BY {{order}} LIMIT :limit) AS first_jobs
                WHERE NOT ({claimable(request)})""",
            **request._asdict(),
        )
        return int(rows[0][0])

    def claims(self, holder: int) -> Op[list[tuple[int, int, str, int]]]:
        rows = yield from self.query(
            "SELECT id, token, task, started_at FROM {held} AND holder = :holder", holder=holder
        )
        return [tuple(row) for row in rows]

    def running_groups(self) -> Op[list[RunningGroup]]:
        rows = yield from self.query(
            "SELECT holder, task, queue, COUNT(*), MIN(started_at) FROM {held} GROUP BY holder, task, queue"
        )
        return [RunningGroup(*row) for row in rows]


def claimable(request: ClaimRequest) -> str:
    return f"task IN :tasks AND {UNPAUSED}" + ("" if request.queues is None else " AND queue IN :queues")
