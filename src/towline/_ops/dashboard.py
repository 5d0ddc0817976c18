"""What the dashboard reads. Only `totals` costs more as the store grows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from towline._db.contract import Op
from towline._jobs import wire
from towline._jobs.states import PENDING
from towline._jobs.stats import Stats, WorkerInfo
from towline._ops import fleet, views
from towline._ops.flow import gates
from towline._store.contract import Filter, StoreTransaction
from towline._tasks.flow import Rule


def newest_id(db: StoreTransaction) -> Op[int]:
    rows = yield from db.page(Filter(), None, 1)
    return rows[0].id if rows else 0


@dataclass(frozen=True, kw_only=True)
class Totals(Stats):
    pending: list[tuple[str, str]]  # each task and queue that has pending jobs


def totals(db: StoreTransaction) -> Op[Totals]:
    counts = yield from db.count_jobs()
    pending = sorted((count.task, count.queue) for count in counts if count.state == PENDING and count.jobs)
    return Totals(**wire.fields((yield from views.summarise(db, counts))), pending=pending)


class Live(NamedTuple):
    """What is cheap enough to read afresh for every page."""

    now: datetime
    paused: tuple[str, ...]
    workers: list[WorkerInfo]


def live(db: StoreTransaction) -> Op[Live]:
    return Live((yield from views.now(db)), (yield from views.paused(db)), (yield from fleet.workers(db)))


class RuleInUse(NamedTuple):
    rule: Rule
    #: Its count, after any override for all values.
    allowed: int
    #: How much of that is used now. None if each value of an argument has its own.
    used: int | None


class Throttle(NamedTuple):
    task: str
    limits: list[RuleInUse]
    rates: list[RuleInUse]
    fair_by: str | None
    running: int


def throttles(db: StoreTransaction) -> Op[list[Throttle]]:
    flows = {name: flow for name, flow in fleet.flows((yield from fleet.definitions(db))).items() if name == flow.task}
    reading = yield from gates.read(db, {f"{rule}.": flow for flow in flows.values() for rule in flow.rules})
    running: Counter[str] = Counter()
    for group in (yield from db.running_groups()):
        running[group.task] += group.jobs
    found = []
    for name, flow in sorted(flows.items()):
        shared = [reading.gates[f"{rule}."] for rule in flow.rules]
        rules = [RuleInUse(gate.rule, gate.count, None if gate.rule.per else gate.used) for gate in shared]
        found.append(Throttle(name, rules[: len(flow.limits)], rules[len(flow.limits) :], flow.fair_by, running[name]))
    return found
