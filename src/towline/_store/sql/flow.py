"""The reads by which a worker chooses among jobs that have a limit, a rate or an ordering."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final

from towline._db.contract import Op
from towline._store.contract import (
    Head,
)
from towline._store.sql.store import Session

HEAD: Final = ", ".join(Head._fields)


class FlowControl(Session):
    def lane_heads(self, tasks: Sequence[str] | None) -> Op[list[Head]]:
        group, within = (("task", "queue"), None) if tasks is None else (("queue",), ("task", tasks))
        rows = yield from self.group_heads(Head._fields, "{lanes}", group, "part, {order}", within=within)
        return [Head(*row) for row in rows]

    def partition_heads(self, task: str, queue: str, after: str, limit: int) -> Op[list[Head]]:
        source = "{lanes} AND task = :task AND queue = :queue"
        rows = yield from self.group_heads(
            Head._fields, source, ("part",), "{order}", after=after, limit=limit, task=task, queue=queue
        )
        return [Head(*row) for row in rows]

    def first_in_partitions(self, partitions: Sequence[tuple[Head, int]]) -> Op[list[Head]]:
        rows: list[Sequence[Any]] = []
        for head, limit in partitions:
            rows += yield from self.query(
                f"""SELECT {HEAD} FROM {{lanes}} AND task = :task AND queue = :queue AND part = :part
                    ORDER BY {{order}} LIMIT :limit""",
                limit=limit,
                **head._asdict(),
            )
        return [Head(*row) for row in rows]

    def slots_in_use(self, gates: Collection[str]) -> Op[dict[str, int]]:
        rows = yield from self.query(
            "SELECT gate, COUNT(*) FROM {gates} AND gate IN :gates AND place <= 0 GROUP BY gate", gates=gates
        )
        return {row[0]: row[1] for row in rows}

    def first_at_gates(self, gates: Collection[str]) -> Op[dict[str, Head]]:
        heads = {}
        for gate in gates:
            for row in (
                yield from self.query(
                    f"SELECT {HEAD} FROM {{gates}} AND gate = :gate ORDER BY place, id LIMIT 1", gate=gate
                )
            ):
                heads[gate] = Head(*row)
        return heads
