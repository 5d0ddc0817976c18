"""Reads over many jobs: lists, counts, and what retention may delete."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from towline._db.contract import Op
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, COMPLETED, DEAD, PENDING, RETRYING, RUNNING, State
from towline._store.sql.jobs import Jobs
from towline._store.values import Filter, FinishedGroup, StateCount

#: `sift` does not look inside larger payloads, so that its time is bounded by its number of ids.
_SIFTED_BYTES: Final = 16_384


class Reports(Jobs):
    def page(self, match: Filter, before: int | None, limit: int, *, payloads: bool = True) -> Op[list[Row]]:
        """It looks among the newest jobs first, which finds common matches soon, and then in each state's index."""
        where, states = _conditions(match)
        params = {**match._asdict(), "limit": limit}
        newest = (yield from self.query("SELECT MAX(id) FROM {jobs}"))[0][0] or 0
        before = min(before or newest + 1, newest + 1)
        indexed = match.key is None and (match.states or match.tasks or match.queue or match.error_type)
        # Completed jobs are many and have no index by id, so it pays to look further back, as past a backlog.
        floor = before - 20 * limit - (100_000 if COMPLETED in states else 2000) if indexed else 0
        # COALESCE keeps the planner from using an index on the state.
        found = yield from self.query(
            f"""SELECT id FROM {{jobs_by_id}} WHERE id < :before AND id >= :floor
                AND COALESCE(state, '') IN ({", ".join(map(repr, states))}){where}
                ORDER BY id DESC LIMIT :limit""",
            before=before,
            floor=floor,
            **params,
        )
        ids = [row[0] for row in found]
        if len(ids) < limit and floor > 1:
            for state in states:
                by_id = state in (DEAD, RETRYING, CANCELLED)
                if by_id and not (yield from self._may_have(state, match)):  # that index would be read to its end
                    continue
                # Where the state's index lacks the id, a plain test of it tempts the planner to walk the primary key.
                older = "id < :before" if by_id else "id + 0 < :before"
                found = yield from self.query(
                    self.newest_in(state, f"{where} AND {older}", match), before=floor, **params
                )
                ids += (row[0] for row in found)
        rows = yield from self.read(sorted(set(ids), reverse=True)[:limit], payloads=payloads)
        return sorted(rows, key=lambda row: -row.id)

    def sift(self, match: Filter, patterns: Sequence[str], ids: range, limit: int) -> Op[tuple[list[Row], int]]:
        where, states = _conditions(match)
        named = {f"pattern_{number}": pattern for number, pattern in enumerate(patterns)}
        tests = " AND ".join(self.store.fragments["has_pattern"].format(f":{name}") for name in named)
        found = yield from self.query(
            f"""SELECT id FROM {{jobs_by_id}} WHERE id >= :start AND id < :stop
                AND COALESCE(state, '') IN ({", ".join(map(repr, states))}){where}
                AND CASE WHEN {{args_size}} + COALESCE({{output_size}}, 0) > {_SIFTED_BYTES} THEN TRUE ELSE {tests} END
                ORDER BY id DESC LIMIT :limit""",
            start=ids.start,
            stop=ids.stop,
            limit=limit,
            **named,
            **match._asdict(),
        )
        rows = yield from self.read([row[0] for row in found])
        return sorted(rows, key=lambda row: -row.id), found[-1][0] if len(found) == limit else ids.start

    def _may_have(self, state: str, match: Filter) -> Op[bool]:
        """False if no job of the tasks asked for is in this state, which must be one that the index `rest` holds."""
        if not match.tasks:
            return True
        template = f"SELECT 1 FROM {{rest}} AND state = '{state}' AND task IN :tasks LIMIT 1"
        return bool((yield from self.query(template, tasks=match.tasks)))

    def newest_in(self, state: str, where: str, match: Filter) -> str:
        if state in (DEAD, RETRYING, CANCELLED):
            return f"SELECT id FROM {{troubled}} AND state = '{state}'{where} ORDER BY id DESC LIMIT :limit"
        source = "{lanes}" if state == PENDING else "{held}" if state == RUNNING else f"{{rest}} AND state = '{state}'"
        return f"SELECT id FROM {source}{where} ORDER BY id + 0 DESC LIMIT :limit"

    def count_jobs(self) -> Op[list[StateCount]]:
        rows = yield from self.query(
            """SELECT 'pending', task, queue, COUNT(*), MIN(run_at) FROM {lanes} GROUP BY task, queue
               UNION ALL SELECT 'running', task, queue, COUNT(*), NULL FROM {held} GROUP BY task, queue
               UNION ALL SELECT state, task, queue, COUNT(*), NULL FROM {rest} GROUP BY state, task, queue"""
        )
        return [StateCount(*row) for row in rows]

    def failures(self) -> Op[list[tuple[str, str, str, int, int]]]:
        rows = yield from self.query(
            """SELECT state, task, COALESCE(error_type, ''), COUNT(*), MAX(id) FROM {troubled}
               AND state IN ('dead', 'retrying') GROUP BY state, task, error_type"""
        )
        return [tuple(row) for row in rows]

    def count_due(self, until: int, limit: int) -> Op[int]:
        rows = yield from self.query(
            "SELECT COUNT(*) FROM (SELECT run_at FROM {timed} AND run_at <= :until ORDER BY run_at LIMIT :limit) due",
            until=until,
            limit=limit,
        )
        return int(rows[0][0])

    def behind_failures(self, among: int, limit: int) -> Op[list[tuple[int, str]]]:
        found: list[tuple[int, str]] = []
        for state in (DEAD, CANCELLED):
            # A subquery for the dependant, where a join would let the planner start from every blocked job.
            rows = yield from self.query(
                f"""SELECT DISTINCT e.job
                    FROM (SELECT id FROM {{troubled}} AND state = '{state}' ORDER BY id DESC LIMIT :among) failed
                    CROSS JOIN {{edges}} e WHERE e.blocker = failed.id AND e.closed = 0
                    AND (SELECT state FROM {{jobs_by_id}} WHERE id = e.job AND step = e.step) = 'blocked'
                    LIMIT :limit""",
                among=among,
                limit=limit - len(found),
            )
            found += ((row[0], state) for row in rows)
        return found

    def finished_groups(self, start: str, limit: int) -> Op[tuple[list[FinishedGroup], str]]:
        columns, groups = ("state", "task", "queue", "kept_from"), []
        state, _, start = start.partition(" ")
        for each in (CANCELLED,) if state == CANCELLED else (COMPLETED, CANCELLED):
            rows, start = yield from self.lanes_page(columns, f"{{rest}} AND state = '{each}'", "{kept}", start, limit)
            groups += [FinishedGroup(*row) for row in rows]
            if start:
                return groups, f"{each} {start}"
        return groups, ""

    def finished_before(self, group: FinishedGroup, until: int, limit: int) -> Op[list[int]]:
        rows = yield from self.query(
            """SELECT id FROM {rest} AND state = :state AND task = :task AND queue = :queue
               AND {kept} >= :oldest AND {kept} <= :until ORDER BY {kept} LIMIT :limit""",
            until=until,
            limit=limit,
            **group._asdict(),
        )
        return [row[0] for row in rows]


def _conditions(match: Filter) -> tuple[str, list[str]]:
    """SQL for all its filters but the states, and those as literals, which the partial indexes need."""
    tests = {
        "task IN :tasks": match.tasks,
        "queue = :queue": match.queue,
        "job_key = :key": match.key,
        "error_type = :error_type": match.error_type,
        "created_at >= :since": match.since,
        "created_at < :until": match.until,
    }
    where = "".join(f" AND {test}" for test, value in tests.items() if value is not None)
    return where, [State(state).value for state in match.states or State]
