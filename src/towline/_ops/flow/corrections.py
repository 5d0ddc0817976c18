"""What a running job learns about its rates: what it really cost, and that the vendor wants a pause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from towline._common.errors import ConfigError
from towline._common.stored import write
from towline._common.text import brief
from towline._db.contract import Op
from towline._ops import timers
from towline._ops.flow import gates, rates
from towline._store.contract import THROTTLED, StoreTransaction
from towline._tasks.flow import Flow, Rate


class Correction(NamedTuple):
    flow: Flow
    gate: str
    started_at: int
    #: What to add to that start's cost.
    amount: int


def position(task: str, flow: Flow | None, rate: object) -> int:
    """Where a rate that a handler has named, as itself or by its group, is among its task's rules."""
    for index, rule in enumerate(flow.rules.values() if flow else ()):
        if isinstance(rule, Rate) and rate is not None and rate in (rule, rule.group):
            return index
    raise ConfigError(f"{brief(rate)} is not a rate of the task {task}; give one that is in its rate= option")


def gate_of(flow: Flow, args: str, index: int) -> str:
    return flow.gates(flow.partition_for(args)[0])[index]


def apply(db: StoreTransaction, corrections: Sequence[Correction]) -> Op[None]:
    yield from db.lock_records("lock", {name for each in corrections for name in each.flow.locks})
    reading = yield from gates.read(db, {each.gate: each.flow for each in corrections})
    values: dict[int, dict[str, str]] = defaultdict(dict)
    for each in corrections:
        gate = reading.gates[each.gate]
        assert isinstance(gate.rule, Rate)
        if each.amount > 0:  # it is counted from now, since the vendor may have counted it that late
            rates.add(gate.rule, gate.starts, reading.now, each.amount)
        else:
            rates.refund(gate.rule, gate.starts, each.started_at, reading.now, -each.amount)
        values[gate.rule._window] |= dict.fromkeys(gate.names, write(gate.starts))
    for lifetime, records in values.items():
        yield from db.put(gates.RATE, records, lifetime)
    yield from timers.hasten(db, {each.gate for each in corrections if each.amount < 0})


def closes(names: Collection[str], flow: Flow | None, args: str, rate: object) -> tuple[str, tuple[str, ...]]:
    """The kind and names of the records that `Throttled` writes, for a job of the task that has these `names`."""
    if rate is None and not (flow and flow.rates):
        return THROTTLED, tuple(names)
    index = len(flow.limits) if flow and rate is None else position(next(iter(names)), flow, rate)
    assert flow
    return gates.CLOSED, tuple(flow.same_gates(gate_of(flow, args, index)))


def close(db: StoreTransaction, kind: str, names: Collection[str], now: int, until: int) -> Op[None]:
    """It never shortens a pause that another job has asked for."""
    if until > now:
        until = max(until, *(int(each or 0) for each in (yield from db.lock_records(kind, names)).values()))
        yield from db.put(kind, dict.fromkeys(names, str(until)), until - now)


def any_closed(db: StoreTransaction) -> Op[bool]:
    now, *kinds = yield from db.together(db.now(), db.records(gates.CLOSED), db.records(THROTTLED))
    return any(int(record.value or 0) > now for records in kinds for record in records.values())
