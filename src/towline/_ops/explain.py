"""Why a job is not running, in one sentence, from what workers have published."""

from __future__ import annotations

from typing import Final

from towline._common import clock
from towline._common.errors import Fatal
from towline._common.text import span
from towline._db.contract import Op
from towline._jobs import extra
from towline._jobs.checkpoint import FIRST_CHILD
from towline._jobs.job_error import read_error
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, COMPLETED, DEAD, FINISHED, PENDING, RETRYING, RUNNING
from towline._ops import fleet, stranded, views
from towline._ops.durable import view
from towline._ops.flow import gates
from towline._store.contract import PAUSED, THROTTLED, StoreTransaction
from towline._store.values import Head
from towline._tasks.flow import Flow

_NAMED_BLOCKERS: Final = 3
_EDGE_PAGE: Final = 5000
_READ_BLOCKERS: Final = 1000


def why(db: StoreTransaction, job_id: int) -> Op[str]:
    """It holds users' text, so escape it for wherever it is shown."""
    row = yield from views.row(db, job_id)
    now = yield from db.now()
    if row.state in FINISHED:
        error = read_error(row.error)
        ending = {COMPLETED: "completed", DEAD: "died"}.get(row.state, "was cancelled")
        cause = f" ({str(error).splitlines()[0]})" if error else ""
        skipped = " It was skipped, so no job waits for it." if extra.is_skipped(row) else ""
        return f"It {ending} {_span(now - (row.finished_at or now))} ago{cause}.{skipped}"
    if row.state == RUNNING:
        live = yield from fleet.beats(db)
        then = "so another will recover it after its lease" if live else "and no other is running to recover it"
        silent = "" if row.holder in live else f", but that worker has gone silent, {then}"
        return f"It has been running on {row.worker} for {_span(now - (row.started_at or now))}{silent}."
    if (wait := view.waiting_for(row)) and (wait.children or row.run_at > now):
        return (yield from _parked(db, row, wait))
    if row.state == BLOCKED:
        return (yield from _blocked(db, row))
    if row.run_at >= clock.FOREVER:
        return "It is waiting to be completed from outside."
    if row.run_at > now:
        when = f"{clock.to_datetime(row.run_at):%Y-%m-%d %H:%M:%S} UTC, in {_span(row.run_at - now)}"
        return f"It is not due until {when}" + (
            f", after attempt {row.attempt} failed." if row.state == RETRYING else "."
        )
    return (yield from _due(db, row, now))


def _span(micros: int) -> str:
    return span(micros / clock.SECOND)


def _named(rows: list[Row]) -> str:
    return ", ".join(f"{each.id} ({each.task}, {each.state})" for each in rows)


def _parked(db: StoreTransaction, row: Row, wait: view.Wait) -> Op[str]:
    named = ""
    if wait.children:  # the last edges are those of this wait
        edges = yield from db.edges(row.id, row.step, FIRST_CHILD + max(row.blockers - _EDGE_PAGE, 0) - 1, _EDGE_PAGE)
        unfinished = [edge.blocker for edge in edges if not edge.closed][-wait.children :]
        rows = yield from views.rows(db, unfinished[:_NAMED_BLOCKERS])
        named = _named(rows)
        named = named and f"{', such as' if wait.children > len(rows) else ':'} {named}"
    return f"It is parked at ctx.{wait.kind}, and {wait}{named}."


def _blocked(db: StoreTransaction, row: Row) -> Op[str]:
    edges = yield from db.edges(row.id, row.step, -1, _EDGE_PAGE)
    partial = row.blockers > _EDGE_PAGE
    if partial or len(edges) > _READ_BLOCKERS:
        edges[:0] = yield from db.failed_blockers(row.id, row.step, _READ_BLOCKERS)
    ids = [edge.blocker for edge in dict.fromkeys(edges) if not edge.closed]
    if partial and not ids:
        return f"It is blocked by {row.waiting:,} of its {row.blockers:,} blockers."
    if not ids:
        if (yield from db.with_blocker_results(row.id - 1, 1)) == [row.id]:
            return "Its blockers are done, and the next worker to look will unblock it."
        return "It is blocked by a job that was deleted, so it can only be completed from outside or cancelled."
    # Those that will never finish by themselves are the ones worth naming.
    blockers = sorted(
        (yield from db.read(ids[:_READ_BLOCKERS])), key=lambda each: (each.state not in FINISHED, each.id)
    )
    named = _named(blockers[:_NAMED_BLOCKERS])
    count = max(row.waiting, len(ids)) if partial else len(ids)
    more = f" and {rest:,} more" if (rest := count - min(len(blockers), _NAMED_BLOCKERS)) else ""
    if set(ids).issubset(extra.read(row.extra, row.step).follows):
        return f"It waits its turn in a backfill, behind job {named}."
    return f"It is blocked by job{'s' * (count > 1)} {named}{more}."


def _due(db: StoreTransaction, row: Row, now: int) -> Op[str]:
    if (yield from db.records(PAUSED, [row.queue])):
        return f"Its queue, {row.queue}, is paused."
    coverage = stranded.Coverage((yield from fleet.workers(db)))
    if diagnosis := coverage.why_not(row.task, row.queue):
        return f"{diagnosis.text}."
    if row.state != PENDING and now - row.run_at > stranded.OVERDUE_AFTER:
        return f"It has been due for {_span(now - row.run_at)}, but no worker has made it pending."
    able = list(coverage.able(row.task, row.queue))
    for record in (yield from db.records(THROTTLED, [row.task])).values():
        if (left := int(record.value) - now) > 0:
            return f"A job of its task raised Throttled, so none starts for another {_span(left)}."
    flow = fleet.flows((yield from fleet.in_force(db))).get(row.task)
    if flow and (held := (yield from _held_by_rule(db, row, flow, now))):
        return held
    if flow and flow.batch and row.part.startswith(flow.signatures) and not row.crashes:
        due = yield from db.first_in_partitions([(row.task, row.queue, row.part, flow.batch.size)])
        left = min((head.run_at for head in due), default=row.run_at) + flow.batch.wait - now
        if len(due) < flow.batch.size and left > 0:
            return f"Its batch has {len(due):,} of {flow.batch.size:,} jobs, and waits up to {_span(left)} for more."
    if all(worker.running >= worker.concurrency for worker in able):
        slots = sum(worker.concurrency for worker in able)
        return f"All slots are busy on the workers that can run it ({slots} on {len(able)})."
    return "It is due, and a worker with a free slot should take it at any moment."


def _held_by_rule(db: StoreTransaction, row: Row, flow: Flow, now: int) -> Op[str | None]:
    names = flow.gates(row.part if row.part.startswith(flow.signatures) else flow.partition_for(row.args)[0])
    found = (yield from gates.read(db, dict.fromkeys(names, flow))).gates
    try:
        costs = flow.costs(row.args)
    except Fatal:
        return None
    for name, cost in zip(names, costs, strict=True):
        gate, rule = found[name], found[name].rule
        held = f"It is throttled by its {type(rule).__name__.lower()} of {rule}"
        if gate.count != rule.count:
            held += f" (overridden to {gate.count})"
        if flow.ordered and gate.count and name == names[0]:
            first = (yield from gates.first_in_order(db, {name: flow})).get(name)
            if first and first.id != row.id:
                return f"{held}: job {first.id} ({first.state}) is first in line."
        elif gate.closed_until > now:
            return f"{held}, which a job closed by raising Throttled, for another {_span(gate.closed_until - now)}."
        elif at := gate.opens_at(Head.of(row), cost, now):
            return f"{held}, which has room again in {_span(at - now)}." if now < at < clock.FOREVER else f"{held}."
    return None
