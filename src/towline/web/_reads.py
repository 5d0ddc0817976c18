"""What the application reads, over the store contract. A page waits only for reads that are bounded."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Final, NamedTuple

from towline._drivers.contract import Op
from towline._model import clock
from towline._model.events import Event
from towline._model.flow import Limit, Rate
from towline._model.job import Job, Report
from towline._model.job_error import JobError
from towline._model.row import Row
from towline._model.states import CANCELLED, COMPLETED, DEAD
from towline._model.stats import WorkerInfo
from towline._model.stored import read_error
from towline._ops import explain, fleet, rates, views
from towline._store.contract import PAUSED, Filter, Unit

#: How many of a job's blockers, or dependants, are looked at, and how many boxes they get.
_RELATIVES: Final = 500
_BOXES: Final = 8


def newest_id(unit: Unit) -> Op[int]:
    rows = yield from unit.page(Filter(), None, 1)
    return rows[0].id if rows else 0


class Pulse(NamedTuple):
    now: datetime
    paused: frozenset[str]
    workers: list[WorkerInfo]


def now(unit: Unit) -> Op[datetime]:
    return clock.to_datetime((yield from unit.now()))


def paused(unit: Unit) -> Op[frozenset[str]]:
    return frozenset((yield from unit.records(PAUSED)))


def pulse(unit: Unit) -> Op[Pulse]:
    return Pulse((yield from now(unit)), (yield from paused(unit)), (yield from fleet.workers(unit)))


class Failure(NamedTuple):
    state: str
    task: str
    error_type: str
    jobs: int
    newest: int


def failures(unit: Unit) -> Op[list[Failure]]:
    groups = [Failure(*group) for group in (yield from unit.failures())]
    return sorted(groups, key=lambda group: (-group.jobs, group.task, group.error_type))


class Example(NamedTuple):
    error: JobError | None
    at: datetime | None


def examples(unit: Unit, groups: list[Failure]) -> Op[dict[int, Example]]:
    rows = yield from unit.read([group.newest for group in groups])
    return {
        row.id: Example(read_error(row.error), clock.maybe_datetime(row.finished_at or row.started_at)) for row in rows
    }


def matching(unit: Unit, state: str, task: str, error_type: str, before: int) -> Op[tuple[list[int], int | None]]:
    """The next ids in one group of failures, and where to go on from."""
    rows = yield from unit.page(Filter([state], [task], error_type=error_type or None), before, 1000)
    return [row.id for row in rows if (row.error_type or "") == error_type], rows[-1].id if len(rows) == 1000 else None


class Box(NamedTuple):
    """One job in the graph, or `jobs` of them that are alike."""

    task: str
    state: str
    id: int
    jobs: int = 1


class Side(NamedTuple):
    boxes: list[Box]
    others: int  # jobs that have no box


@dataclass(frozen=True)
class Detail:
    job: Job
    why: str
    history: list[Event]
    report: Report
    blockers: Side
    dependants: Side
    crowded: bool  # too many jobs wait on it to list
    now: datetime


def detail(unit: Unit, job_id: int) -> Op[Detail]:
    row = yield from views.row(unit, job_id)
    edges = yield from unit.edges(row.id, row.step, -1, _RELATIVES)
    blockers = yield from unit.read([edge.blocker for edge in edges])
    crowded = row.watched > _RELATIVES
    waiting = (yield from unit.dependants([row.id])) if row.watched and not crowded else []
    dependants = yield from unit.read({edge.job for edge in waiting})
    return Detail(
        (yield from views.snapshots(unit, [row]))[0],
        (yield from explain.why(unit, job_id)),
        (yield from views.history(unit, job_id)),
        (yield from views.report(unit, job_id)),
        _side(blockers, max(row.blockers, len(edges))),
        _side(dependants, len(dependants)),
        crowded,
        (yield from now(unit)),
    )


def _side(rows: list[Row], total: int) -> Side:
    rows = sorted(rows, key=lambda row: (row.state not in (DEAD, CANCELLED), row.state == COMPLETED, row.id))
    if len(rows) <= _BOXES:
        boxes = [Box(row.task, row.state, row.id) for row in rows]
    else:
        firsts = {(row.task, row.state): row.id for row in reversed(rows)}
        counts = Counter((row.task, row.state) for row in rows)
        boxes = [Box(*kind, firsts[kind], count) for kind, count in counts.items()][:_BOXES]
    return Side(boxes, total - sum(box.jobs for box in boxes))


class Throttle(NamedTuple):
    task: str
    limit: Limit | None
    rate: Rate | None
    fair_by: str | None
    running: int
    #: How much of the limit, and of the rate, is used now. None if each value of an argument has its own.
    slots: int | None
    starts: int | None


def throttles(unit: Unit) -> Op[list[Throttle]]:
    definitions = yield from fleet.definitions(unit)
    flows = {name: flow for name, each in definitions.items() if name == each.name and (flow := each.flow)}
    gates = {name: flow.gates(flow.label("{}")[0]) for name, flow in flows.items()}
    limit_gates = [gate.limit for gate in gates.values() if gate.limit]
    taken = (yield from unit.taken(limit_gates)) if limit_gates else {}
    starts = yield from rates.load(unit, [gate.rate for gate in gates.values() if gate.rate])
    running: dict[str, int] = defaultdict(int)
    for holding in (yield from unit.holdings()):
        running[holding.task] += holding.jobs
    moment = yield from unit.now()
    found = []
    for name, flow in sorted(flows.items()):
        limit, rate, gate = flow.limit, flow.rate, gates[name]
        slots = taken.get(gate.limit or "", 0) if limit and not limit.per else None
        used = rate.count - rates.room(rate, starts.get(gate.rate or "", []), moment) if rate and not rate.per else None
        found.append(Throttle(name, limit, rate, flow.fair_by, running[name], slots, used))
    return found
