"""Finding jobs along an index, with no lateral joins and no locks on the jobs that are passed over."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final

from towline._db.contract import Op, Rows
from towline._jobs.states import CANCELLED, DEAD, RETRYING
from towline._store.contract import ClaimRequest, Filter, Head, OrderKey
from towline._store.mysql.literals import Sql, literal
from towline._store.mysql.session import Session
from towline._store.sql.claims import UNPAUSED, claimable
from towline._store.sql.flow import HEAD

_FRONT: Final = "urgency AS seen_urgency, run_at AS seen_at, id AS seen, task AS seen_task, queue AS seen_queue"
_PROBES_AT_ONCE: Final = 100

#: Values of an index's leading columns.
Prefix = tuple[tuple[str, str], ...]


class Scans(Session):
    def select_claimable(self, request: ClaimRequest, columns: str, locking: str = "") -> Op[Rows]:
        """InnoDB keeps a lock on all that a locking scan passes, so a plain scan picks the rows to lock.

        If others hold some of those, it looks again at a wider front.
        """
        width, last_look = 2 * request.limit, False  # a worker's other exchange may well hold the first half
        while True:
            rows = yield from self.query(
                f"""SELECT {columns} FROM (:front) AS front STRAIGHT_JOIN {{jobs_by_id}} ON id = seen
                    WHERE state = 'pending' AND part = '' AND task = seen_task AND queue = seen_queue
                    LIMIT :limit {locking}""",
                front=self._front(request, width),
                limit=request.limit,
                max_bytes=request.max_bytes,
            )
            if len(rows) == request.limit or last_look:
                break
            width *= 8
            [(pending,)] = yield from self.query(
                "SELECT COUNT(*) FROM (:front) AS front", front=self._front(request, width)
            )
            if pending <= len(rows):
                break
            last_look = pending < width
        return sorted(rows, key=lambda row: (-row[0], row[1], row[2]))

    def peek(self, request: ClaimRequest) -> Op[list[OrderKey]]:
        return [(row[0], row[1], row[2]) for row in (yield from self.fetch(self._front(request, request.limit)))]

    def _front(self, request: ClaimRequest, width: int) -> Sql:
        if request.lanes is None:
            return self.sql(
                f"SELECT {_FRONT} FROM {{ready}} AND (:past) AND {claimable(request)} ORDER BY {{order}} LIMIT :width",
                past=_past(request.after),
                tasks=request.tasks,
                queues=request.queues,
                width=width,
            )
        lane = f"""(SELECT {_FRONT} FROM {{lanes}} AND task = :task AND queue = :queue AND part = '' AND {UNPAUSED}
                   ORDER BY {{order}} LIMIT :width)"""
        lanes = " UNION ALL ".join(self.sql(lane, task=task, queue=queue, width=width) for task, queue in request.lanes)
        return self.sql("SELECT * FROM (:lanes) AS lanes ORDER BY 1, 2, 3 LIMIT :width", lanes=Sql(lanes), width=width)

    def newest_in(self, state: str, where: str, match: Filter) -> str:
        if state not in (DEAD, RETRYING, CANCELLED):
            return super().newest_in(state, where, match)
        source = f"{{jobs}} FORCE INDEX (troubled) WHERE trouble = '{state}'"
        return f"SELECT id FROM {source}{where} ORDER BY id DESC LIMIT :limit"

    def first_in_partitions(self, partitions: Sequence[tuple[Head, int]]) -> Op[list[Head]]:
        template = f"""SELECT {HEAD} FROM {{lanes}} AND task = :task AND queue = :queue AND part = :part
                       ORDER BY {{order}} LIMIT :limit"""
        rows = yield from self._union([self.sql(template, limit=limit, **head._asdict()) for head, limit in partitions])
        return [Head(*row) for row in rows]

    def first_at_gates(self, gates: Collection[str]) -> Op[dict[str, Head]]:
        template = f"SELECT gate, {HEAD} FROM {{gates}} AND gate = :gate ORDER BY place, id LIMIT 1"
        rows = yield from self._union([self.sql(template, gate=gate) for gate in gates])
        return {row[0]: Head(*row[1:]) for row in rows}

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
        """Each prefix with each value of the index's next column.

        Only a constant can start a range, so each hop is a statement. It leaves where it got to in a variable for
        the next, and many of them travel together.
        """
        found: list[Prefix] = []
        walks, hops = dict.fromkeys(prefixes, after), 2
        while walks and len(found) < limit:
            batch = list(walks)[:_PROBES_AT_ONCE]
            hops = min(hops * 2, max(_PROBES_AT_ONCE // len(batch), 2), limit - len(found))
            stops = [[f"@towline_{walk}_{hop}" for walk in range(len(batch))] for hop in range(hops)]
            for starts, ends in zip([[literal(walks[prefix]) for prefix in batch], *stops], stops, strict=False):
                probes = (
                    f"(SELECT {column} FROM {rows} AND {_equal(prefix)} AND {column} > {start} ORDER BY 1 LIMIT 1)"
                    for prefix, start in zip(batch, starts, strict=True)
                )
                yield from self.defer(f"SELECT {', '.join(probes)} INTO {', '.join(ends)}")
            [values] = yield from self.fetch(f"SELECT {', '.join(name for names in stops for name in names)}")
            for walk, prefix in enumerate(batch):
                path = values[walk :: len(batch)]
                found += ((*prefix, (column, value)) for value in path if value is not None)
                if path[-1] is None:
                    del walks[prefix]
                else:
                    walks[prefix] = path[-1]
        return found[:limit]

    def _union(self, selects: Sequence[str]) -> Op[Rows]:
        rows: list[Sequence[Any]] = []
        for start in range(0, len(selects), _PROBES_AT_ONCE):
            rows += yield from self.fetch(
                " UNION ALL ".join(f"({s})" for s in selects[start : start + _PROBES_AT_ONCE])
            )
        return rows


def _equal(prefix: Prefix) -> Sql:
    return Sql(" AND ".join(f"{column} = {literal(value)}" for column, value in prefix) or "TRUE")


def _past(cursors: Sequence[OrderKey]) -> Sql:
    """Ranges that start past the dead entries of earlier claims, which an old snapshot keeps in the index."""
    ranges: list[str] = []
    above = "TRUE"
    for urgency, run_at, job_id in cursors:
        ranges += (
            f"{above} AND urgency < {urgency:d}",
            f"urgency = {urgency:d} AND (run_at > {run_at:d} OR run_at = {run_at:d} AND id > {job_id:d})",
        )
        above = f"urgency > {urgency:d}"
    return Sql(" OR ".join([*ranges, above]))
