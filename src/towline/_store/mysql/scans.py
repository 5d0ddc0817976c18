"""Finds jobs by following an index, without lateral joins and without locking the jobs that it passes over."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, Final

from towline._db.contract import Op, Rows
from towline._jobs.states import CANCELLED, DEAD, RETRYING
from towline._store.mysql.batching import Batching
from towline._store.mysql.literals import Sql, literal
from towline._store.sql.claims import UNPAUSED, claimable
from towline._store.values import ClaimRequest, Filter, OrderKey

#: A candidate's columns, renamed so that it can be joined with its own row. `urgency` is minus the priority.
_KEY: Final = "urgency AS c_urgency, run_at AS c_run_at, id AS c_id, task AS c_task, queue AS c_queue"
_LOOKUPS_PER_REQUEST: Final = 100

#: Values of an index's leading columns.
Prefix = tuple[tuple[str, str], ...]


class Scans(Batching):
    def select_claimable(self, request: ClaimRequest, columns: str, locking: str = "") -> Op[Rows]:
        """InnoDB keeps a lock on all that a locking scan passes, so a plain scan picks the rows to lock.

        If other workers hold too many of those candidates, it tries again with more of them.
        """
        width, last_try = 2 * request.limit, False  # This worker's other claim may hold the first half.
        while True:
            rows = yield from self.query(
                f"""SELECT {columns} FROM (:rows) AS candidates STRAIGHT_JOIN {{jobs_by_id}} ON id = c_id
                    WHERE state = 'pending' AND part = '' AND task = c_task AND queue = c_queue
                    LIMIT :limit {locking}""",
                rows=self._candidates(request, width),
                limit=request.limit,
                max_bytes=request.max_bytes,
            )
            if len(rows) == request.limit or last_try:
                break
            width *= 8
            [(pending,)] = yield from self.query(
                "SELECT COUNT(*) FROM (:rows) AS candidates", rows=self._candidates(request, width)
            )
            if pending <= len(rows):
                break
            last_try = pending < width
        return sorted(rows, key=lambda row: (-row[0], row[1], row[2]))

    def peek(self, request: ClaimRequest) -> Op[list[OrderKey]]:
        return [(row[0], row[1], row[2]) for row in (yield from self.fetch(self._candidates(request, request.limit)))]

    def _candidates(self, request: ClaimRequest, width: int) -> Sql:
        if request.lanes is None:
            return self.sql(
                f"SELECT {_KEY} FROM {{ready}} AND (:after) AND {claimable(request)} ORDER BY {{order}} LIMIT :width",
                after=_after(request.after),
                tasks=request.tasks,
                queues=request.queues,
                width=width,
            )
        lane = f"""(SELECT {_KEY} FROM {{lanes}} AND task = :task AND queue = :queue AND part = '' AND {UNPAUSED}
                   ORDER BY {{order}} LIMIT :width)"""
        lanes = " UNION ALL ".join(self.sql(lane, task=task, queue=queue, width=width) for task, queue in request.lanes)
        return self.sql("SELECT * FROM (:lanes) AS lanes ORDER BY 1, 2, 3 LIMIT :width", lanes=Sql(lanes), width=width)

    def newest_in(self, state: str, where: str, match: Filter) -> str:
        if state not in (DEAD, RETRYING, CANCELLED):
            return super().newest_in(state, where, match)
        source = f"{{jobs}} FORCE INDEX (troubled) WHERE trouble = '{state}'"
        return f"SELECT id FROM {source}{where} ORDER BY id DESC LIMIT :limit"

    def for_each(self, template: str, columns: Sequence[str], rows: Rows, /, **params: Any) -> Op[Rows]:
        template = template.replace(" u.", " :")
        return self._union([self.sql(template, **dict(zip(columns, row, strict=True)), **params) for row in rows])

    def group_heads(
        self,
        select: Sequence[str],
        source: str,
        group: Sequence[str],
        order: str,
        *,
        within: tuple[str, Sequence[str]] | None = None,
        after: str = "",
        limit: int = 2**31 - 1,
        **params: Any,
    ) -> Op[Rows]:
        rows = self.sql(source, **params)
        prefixes: list[Prefix] = [((within[0], value),) for value in within[1]] if within else [()]
        for column in group:
            prefixes = yield from self._extend(rows, prefixes, column, after, limit)
            after = ""
        template = f"SELECT {', '.join(select)} FROM :rows AND :prefix ORDER BY {order} LIMIT 1"
        return (yield from self._union([self.sql(template, rows=rows, prefix=_equal(each)) for each in prefixes]))

    def _extend(self, rows: Sql, prefixes: list[Prefix], column: str, after: str, limit: int) -> Op[list[Prefix]]:
        """Extend each prefix with each distinct value of the index's next column, and return the first `limit`.

        Only a constant can start an index range, so finding each next value takes a statement. Each statement leaves
        its value in a session variable for the next to start from, so that many fit in one request.
        """
        found: dict[Prefix, list[Prefix]] = {prefix: [] for prefix in prefixes}
        last_values, depth = dict.fromkeys(prefixes, after), 2  # Only prefixes that may have more values stay in it.
        while last_values:
            batch = list(last_values)[:_LOOKUPS_PER_REQUEST]
            depth = min(depth * 2, max(_LOOKUPS_PER_REQUEST // len(batch), 2), limit - len(found[batch[0]]))
            variables = [[f"@towline_{index}_{level}" for index in range(len(batch))] for level in range(depth)]
            starts = [literal(last_values[prefix]) for prefix in batch]
            for targets in variables:
                lookups = (
                    f"(SELECT {column} FROM {rows} AND {_equal(prefix)} AND {column} > {start} ORDER BY 1 LIMIT 1)"
                    for prefix, start in zip(batch, starts, strict=True)
                )
                yield from self.defer(f"SELECT {', '.join(lookups)} INTO {', '.join(targets)}")
                starts = targets
            [row] = yield from self.fetch(f"SELECT {', '.join(name for names in variables for name in names)}")
            for index, prefix in enumerate(batch):
                values = row[index :: len(batch)]
                found[prefix] += ((*prefix, (column, value)) for value in values if value is not None)
                if values[-1] is None:
                    del last_values[prefix]
                else:
                    last_values[prefix] = values[-1]
            for prefix, total in zip(found, accumulate(map(len, found.values())), strict=True):
                if total >= limit:  # its next values could not be among the first `limit`
                    last_values.pop(prefix, None)
        return list(chain(*found.values()))[:limit]

    def _union(self, selects: Sequence[str]) -> Op[Rows]:
        rows: list[Sequence[Any]] = []
        for start in range(0, len(selects), _LOOKUPS_PER_REQUEST):
            rows += yield from self.fetch(
                " UNION ALL ".join(f"({s})" for s in selects[start : start + _LOOKUPS_PER_REQUEST])
            )
        return rows


def _equal(prefix: Prefix) -> Sql:
    return Sql(" AND ".join(f"{column} = {literal(value)}" for column, value in prefix) or "TRUE")


def _after(cursors: Sequence[OrderKey]) -> Sql:
    """A condition that skips the index entries of jobs claimed earlier, which stay while an old snapshot is open."""
    ranges: list[str] = []
    above = "TRUE"
    for urgency, run_at, job_id in cursors:
        ranges += (
            f"{above} AND urgency < {urgency:d}",
            f"urgency = {urgency:d} AND (run_at > {run_at:d} OR run_at = {run_at:d} AND id > {job_id:d})",
        )
        above = f"urgency > {urgency:d}"
    return Sql(" OR ".join([*ranges, above]))
