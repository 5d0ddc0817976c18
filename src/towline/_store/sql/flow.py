"""The reads by which a worker chooses among jobs that have a limit, a rate or an ordering."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final

from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.states import PENDING
from towline._store.sql.session import Session
from towline._store.values import Candidate, Head

_COLUMNS: Final = Head._fields[:-1]
HEAD: Final = ", ".join(_COLUMNS)
_IN_LANE: Final = f"SELECT {HEAD}, step, extra FROM {{lanes}} AND task = u.task AND queue = u.queue"


class FlowControl(Session):
    def lane_heads(self, tasks: Sequence[str] | None) -> Op[list[Head]]:
        group, within = (("task", "queue"), None) if tasks is None else (("queue",), ("task", tasks))
        rows = yield from self.group_heads(_COLUMNS, "{lanes}", group, "part, {order}", within=within)
        return [Head(*row) for row in rows]

    def lane_heads_page(self, start: str, limit: int) -> Op[tuple[list[Head], str]]:
        rows, start = yield from self.lanes_page(_COLUMNS, "{lanes}", "part, {order}", start, limit)
        return [Head(*row) for row in rows], start

    def partition_heads(self, task: str, queue: str, after: str, limit: int) -> Op[list[Head]]:
        source = "{lanes} AND task = :task AND queue = :queue"
        rows = yield from self.group_heads(
            _COLUMNS, source, ("part",), "{order}", after=after, limit=limit, task=task, queue=queue
        )
        return [Head(*row) for row in rows]

    def next_partitions(self, afters: Sequence[tuple[str, str, str]]) -> Op[list[Head]]:
        template = f"{_IN_LANE} AND part > u.part ORDER BY part, {{order}} LIMIT 1"
        return [_head(row) for row in (yield from self.for_each(template, ("task", "queue", "part"), afters))]

    def first_in_partitions(self, partitions: Sequence[tuple[str, str, str, int]]) -> Op[list[Head]]:
        template = f"{_IN_LANE} AND part = u.part ORDER BY {{order}} LIMIT u.depth"
        rows = yield from self.for_each(template, ("task", "queue", "part", "depth"), partitions)
        return [_head(row) for row in rows]

    def candidates(self, partitions: Sequence[tuple[str, str, str, int]]) -> Op[list[Candidate]]:
        # There are many to a partition, so each has only a number for it, and not its three texts.
        template = """SELECT u.seq AS seq, priority, run_at, id, step, extra, crashes, {args_size} AS size FROM {lanes}
            AND task = u.task AND queue = u.queue AND part = u.part ORDER BY {order} LIMIT u.depth"""
        numbered = [(*each, seq) for seq, each in enumerate(partitions)]
        rows = yield from self.for_each(template, ("task", "queue", "part", "depth", "seq"), numbered)
        lanes = [each[:3] for each in partitions]
        return [
            Candidate(_head((*lanes[seq], priority, run_at, job_id, PENDING, step, stored)), crashes, size)
            for seq, priority, run_at, job_id, step, stored, crashes, size in rows
        ]

    def slots_in_use(self, gates: Collection[str], ending: Collection[int] = ()) -> Op[dict[str, int]]:
        if not gates:
            return {}
        rows = yield from self.query(
            f"""SELECT gate, COUNT(*) FROM {{gates}} AND gate IN :gates AND place <= 0
                {"AND NOT (id IN :ending)" if ending else ""} GROUP BY gate""",
            gates=gates,
            ending=ending,
        )
        return {row[0]: row[1] for row in rows}

    def first_at_gates(self, gates: Collection[str]) -> Op[dict[str, Head]]:
        template = f"SELECT gate, {HEAD}, step, extra FROM {{gates}} AND gate = u.gate ORDER BY place, id LIMIT 1"
        rows = yield from self.for_each(template, ("gate",), [(gate,) for gate in gates])
        return {row[0]: _head(row[1:]) for row in rows}


def _head(row: Sequence[Any]) -> Head:
    task, queue, part, priority, run_at, job_id, state, step, stored = row
    return Head(
        task, queue, part, priority, run_at, job_id, state, stored and extra.deadline(stored, step, run_at, state)
    )
