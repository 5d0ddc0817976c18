"""The contract's reads, in portable SQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final

from towline._db.contract import Op, Rows
from towline._jobs.row import COLUMNS, Row
from towline._jobs.states import CANCELLED, COMPLETED, DEAD, PENDING, RETRYING, RUNNING, State
from towline._store.contract import (
    PAUSED,
    ClaimRequest,
    Edge,
    Filter,
    FinishedGroup,
    Head,
    NextDue,
    OrderKey,
    Record,
    RunningGroup,
    Schema,
    StateCount,
)
from towline._store.sql.session import Session

WHOLE: Final = ", ".join(COLUMNS)
LIGHT: Final = ", ".join(f"'' AS {name}" if name in ("args", "output") else name for name in COLUMNS)
HEAD: Final = ", ".join(Head._fields)
EDGE: Final = ", ".join(Edge._fields)
UNPAUSED: Final = f"queue NOT IN (SELECT name FROM {{records}} WHERE kind = '{PAUSED}')"


def wanted(want: ClaimRequest) -> str:
    return f"task IN :tasks AND {UNPAUSED}" + ("" if want.queues is None else " AND queue IN :queues")


class Reads(Session):
    def now(self) -> Op[int]:
        rows = yield from self.query("SELECT :now")
        return int(rows[0][0])

    def installed(self) -> Op[bool]:
        """Whether the tables are there, found out without an error."""
        raise NotImplementedError

    def schema(self) -> Op[Schema | None]:
        if not (yield from self.installed()):
            return None
        facts = {name: record.value for name, record in (yield from self.records("schema")).items()}
        if "version" not in facts:
            return None
        return Schema(int(facts["version"]), int(facts["oldest_reader"]), facts["installation"])

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        if not ids:
            return []
        rows = yield from self.query(f"SELECT {WHOLE if payloads else LIGHT} FROM {{jobs}} WHERE id IN :ids", ids=ids)
        return [Row(*row) for row in rows]

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        rows = yield from self.query(
            f"SELECT {LIGHT} FROM {{jobs}} WHERE key_hash IS NOT NULL AND key_hash IN :hashes", hashes=hashes
        )
        return [Row(*row) for row in rows]

    def page(self, match: Filter, before: int | None, limit: int) -> Op[list[Row]]:
        """Matches are either common, and soon found among the newest jobs, or found through their state's index."""
        tests = {
            "task IN :tasks": match.tasks,
            "queue = :queue": match.queue,
            "job_key = :key": match.key,
            "error_type = :error_type": match.error_type,
            "created_at >= :since": match.since,
        }
        where = "".join(f" AND {test}" for test, value in tests.items() if value is not None)
        states = [State(state).value for state in match.states or State]  # literals, for the partial indexes
        params = {**match._asdict(), "limit": limit}
        newest = (yield from self.query("SELECT MAX(id) FROM {jobs}"))[0][0] or 0
        before = min(before or newest + 1, newest + 1)
        indexed = match.key is None and (match.states or match.tasks or match.queue or match.error_type)
        # Completed jobs are many and have no index by id, so it pays to look further back, as past a backlog.
        floor = before - 20 * limit - (100_000 if COMPLETED in states else 2000) if indexed else 0
        found = yield from self.query(
            f"""SELECT id FROM {{jobs_by_id}} WHERE id < :before AND id >= :floor
                AND {self.unindexed("state")} IN ({", ".join(map(repr, states))}){where}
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
        rows = yield from self.read(sorted(set(ids), reverse=True)[:limit], payloads=True)
        return sorted(rows, key=lambda row: -row.id)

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

    def unindexed(self, column: str) -> str:
        """The column's value, written so that no index on it tempts the planner."""
        return f"COALESCE({column}, '')"

    def history(self, job_id: int) -> Op[list[str]]:
        rows = yield from self.query("SELECT entry FROM {history} WHERE job = :job ORDER BY seq", job=job_id)
        return [row[0] for row in rows]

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

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        rows = yield from self.query(
            f"SELECT {EDGE} FROM {{edges}} WHERE job = :job AND step = :step AND seq > :seq ORDER BY seq LIMIT :limit",
            job=job_id,
            step=step,
            seq=after,
            limit=limit,
        )
        return [Edge(*row) for row in rows]

    def owned(self, ids: Collection[int]) -> Op[list[int]]:
        rows = yield from self.query("SELECT blocker FROM {edges} WHERE job IN :ids AND owned = 1", ids=ids)
        return [row[0] for row in rows]

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        rows = yield from self.query(f"SELECT {EDGE} FROM {{edges}} WHERE blocker IN :ids", ids=ids)
        return [Edge(*row) for row in rows]

    def with_blocker_results(self, after: int, limit: int) -> Op[list[int]]:
        rows = yield from self.query(
            "SELECT DISTINCT job FROM {marks} WHERE job > :after ORDER BY job LIMIT :limit", after=after, limit=limit
        )
        return [row[0] for row in rows]

    def next_due(self) -> Op[NextDue]:
        rows = yield from self.query(
            """SELECT :now, (SELECT run_at FROM {timed} ORDER BY run_at LIMIT 1),
                      (SELECT job FROM {marks} ORDER BY job LIMIT 1)"""
        )
        now, due_at, has_blocker_results = rows[0]
        return NextDue(int(now), due_at, has_blocker_results is not None)

    def select_wanted(self, want: ClaimRequest, columns: str, locking: str = "") -> Op[Rows]:
        """The jobs that a claim wants. `columns` start with the priority, `run_at` and the id."""
        tail = f"ORDER BY {{order}} LIMIT :limit {locking}"
        if want.lanes is None:
            return (
                yield from self.query(f"SELECT {columns} FROM {{ready}} AND {wanted(want)} {tail}", **want._asdict())
            )
        rows: list[Sequence[Any]] = []
        for task, queue in want.lanes:
            rows += yield from self.query(
                f"""SELECT {columns} FROM {{lanes}} AND task = :task AND queue = :queue AND part = ''
                    AND {UNPAUSED} {tail}""",
                task=task,
                queue=queue,
                limit=want.limit,
            )
        return sorted(rows, key=lambda row: (-row[0], row[1], row[2]))[: want.limit]

    def peek(self, want: ClaimRequest) -> Op[list[OrderKey]]:
        rows = yield from self.select_wanted(want, "priority, run_at, id")
        return [(-priority, run_at, job_id) for priority, run_at, job_id in rows]

    def count_unclaimable(self, want: ClaimRequest) -> Op[int]:
        rows = yield from self.query(
            f"""SELECT COUNT(*) FROM (SELECT task, queue FROM {{ready}} ORDER BY {{order}} LIMIT :limit) AS front
                WHERE NOT ({wanted(want)})""",
            **want._asdict(),
        )
        return int(rows[0][0])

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

    def first_in_partitions(self, lines: Sequence[tuple[Head, int]]) -> Op[list[Head]]:
        rows: list[Sequence[Any]] = []
        for head, limit in lines:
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

    def running_groups(self) -> Op[list[RunningGroup]]:
        rows = yield from self.query(
            "SELECT holder, task, queue, COUNT(*), MIN(started_at) FROM {held} GROUP BY holder, task, queue"
        )
        return [RunningGroup(*row) for row in rows]

    def claims(self, holder: int) -> Op[list[tuple[int, int, str, int]]]:
        rows = yield from self.query(
            "SELECT id, token, task, started_at FROM {held} AND holder = :holder", holder=holder
        )
        return [tuple(row) for row in rows]

    def finished_groups(self) -> Op[list[FinishedGroup]]:
        columns = ("state", "task", "queue", "kept_from")
        rows = yield from self.group_heads(
            columns, "{rest}", ("task", "queue"), "{kept}", within=("state", (COMPLETED, CANCELLED))
        )
        return [FinishedGroup(*row) for row in rows]

    def finished_before(self, group: FinishedGroup, until: int, limit: int) -> Op[list[int]]:
        rows = yield from self.query(
            """SELECT id FROM {rest} AND state = :state AND task = :task AND queue = :queue
               AND {kept} >= :oldest AND {kept} <= :until ORDER BY {kept} LIMIT :limit""",
            until=until,
            limit=limit,
            **group._asdict(),
        )
        return [row[0] for row in rows]

    def records(self, kind: str, names: Collection[str] | None = None) -> Op[dict[str, Record]]:
        if names is not None and not names:
            return {}
        rows = yield from self.query(
            "SELECT name, body, put_at FROM {records} WHERE kind = :kind"
            + ("" if names is None else " AND name IN :names"),
            kind=kind,
            names=names,
        )
        return {name: Record(body, at) for name, body, at in rows}
