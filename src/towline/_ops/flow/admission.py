"""Carrying out a plan: starting its jobs, all or none, if their gates are still as they were read.

Nothing is locked while a plan is made, so a slow or distant worker holds up no other. The rules' locks are taken only
to check and write. A worker that loses that race takes them first the next time, and then cannot lose it again. On
Redis it can lose once more, since only a transaction that has had a conflict reserves what it locks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Final, cast

from towline._db.contract import Op
from towline._jobs.row import CLAIM_COLUMNS, HOLDS_SLOT, KEEPS_PLACE, Claim
from towline._jobs.states import PENDING
from towline._ops import fleet
from towline._ops.flow import batches
from towline._ops.flow.gates import record_values
from towline._ops.flow.plan import Plan, plan
from towline._ops.flow.survey import Memory, Request, survey
from towline._ops.transactions import LockedJobs
from towline._store.contract import CombiningTransaction, StoreTransaction
from towline._store.values import Admission, Claimant, ClaimRequest, Head, Start
from towline._tasks.flow import Flow, Limit

_CLAIMED: Final = attrgetter(*CLAIM_COLUMNS)


def prepare(db: StoreTransaction, request: Request, memory: Memory, token: int) -> Op[Plan]:
    """Make a plan. It only reads, and takes no lock."""
    return plan((yield from survey(db, request, memory)), memory, request.plain.limit, token)


def carry_out(jobs: LockedJobs, chosen: Plan, claimant: Claimant) -> Op[list[Claim] | None]:
    """None, with nothing written, if the plan no longer holds or another transaction has one of its jobs."""
    old = yield from _flows_of_old_workers(jobs.db, {each.flow for _, each in chosen.starts})
    admission = _admission(chosen, claimant, old)
    if jobs.db.combines:
        return (yield from cast("CombiningTransaction", jobs.db).admit(admission))
    if (claims := (yield from _admit(jobs, admission))) is None:
        yield from _give_way(jobs.db)
    return claims


def under_locks(
    jobs: LockedJobs, locks: Iterable[str], request: Request, memory: Memory, claimant: Claimant
) -> Op[tuple[Plan, list[Claim] | None]]:
    """`prepare` and `carry_out` in one, holding these locks and passing over jobs that others have locked."""
    yield from jobs.db.lock_records("lock", set(locks))
    found = yield from survey(jobs.db, request, memory)
    ids = {head.id for each in found.partitions for head in (*each.jobs, each.first) if head and head.state == PENDING}
    locked = ids - {row.id for row in (yield from jobs.db.lock(ids, skip=True)) if row.state == PENDING}
    chosen = plan(found, memory, request.plain.limit, claimant.token, locked)
    if chosen.changed:
        return chosen, (yield from carry_out(jobs, chosen, claimant))
    yield from _give_way(jobs.db)
    return chosen, []


def startable(db: StoreTransaction, flows: Mapping[str, Flow], slots: ClaimRequest) -> Op[int]:
    """How many jobs an admission would start, for a worker with those slots. A timer that is due counts as one."""
    chosen = yield from prepare(db, Request(flows, slots), Memory(), 0)
    timer_at = chosen.survey.timer_at
    return len(chosen.starts) or int(chosen.unseen or (timer_at is not None and timer_at <= chosen.survey.reading.now))


def locks(chosen: Plan) -> set[str]:
    return {name for flow in {each.flow for each in chosen.changed} for name in flow.locks}


def _admission(chosen: Plan, claimant: Claimant, old: Mapping[str, Flow]) -> Admission:
    reading = chosen.survey.reading
    gates = {gate for each in chosen.changed for gate in each.gates}
    names = {name for gate in gates for name in gate.names}
    starts = []
    for head, each in chosen.starts:
        flow = each.flow
        gate = old[flow.task].gates(head.part)[0] if flow.task in old else each.gates[0].name if flow.limits else None
        place = None if gate is None else KEEPS_PLACE if flow.ordered else HOLDS_SLOT
        *others, holder = each.batches[head.id].members if each.batches else [head]
        counted_at = reading.now if flow.rates else None
        starts += [Start(member, None, None, counted_at) for member in others]
        starts.append(Start(holder, gate, place, counted_at))
    puts = [change for gate in gates if gate.changed for change in gate.changes(reading.now)]
    return Admission(
        claimant,
        reading.now,
        sorted(locks(chosen)),
        {name: reading.slots.get(name, 0) for gate in gates if isinstance(gate.rule, Limit) for name in gate.names},
        [(kind, name, values[name]) for kind, values in reading.records.items() for name in names.intersection(values)],
        starts,
        [*puts, *batches.record(claimant.token, chosen.started_batches())],
        chosen.drop,
        chosen.put,
    )


def _admit(jobs: LockedJobs, admission: Admission) -> Op[list[Claim] | None]:
    """`CombiningTransaction.admit`, one request at a time."""
    db = jobs.db
    yield from db.lock_records("lock", admission.locks)
    if not (yield from _gates_are_as_read(db, admission)):
        return None
    rows = yield from jobs.lock([start.job.id for start in admission.starts], skip=True, payloads=True)
    if list(map(Head.of, rows)) != [start.job for start in admission.starts]:
        return None
    for row, start in zip(rows, admission.starts, strict=True):
        jobs.start(row, *admission.claimant, start.gate, start.place)
        row.started_at = start.started_at or row.started_at
    jobs.happened.clear()  # each attempt announces its own start
    for kind in {kind for kind, *_ in admission.puts}:
        puts = [put for put in admission.puts if put[0] == kind]
        yield from db.put(kind, {name: value for _, name, value, _ in puts}, max(lifetime for *_, lifetime in puts))
    yield from db.drop_items(admission.drop_items)
    yield from db.put_items(admission.put_items)
    return [Claim(*_CLAIMED(row)) for row in rows]


def _give_way(db: StoreTransaction) -> Op[None]:
    """With nothing to write, do not commit. Where locks are optimistic, that would make a rival start again."""
    if not db.combines:  # on PostgreSQL, a ROLLBACK makes psycopg drop every statement that it has prepared
        yield from db.rollback()


def _gates_are_as_read(db: StoreTransaction, admission: Admission) -> Op[bool]:
    seen: dict[str, dict[str, str]] = defaultdict(dict)
    for kind, name, value in admission.unchanged:
        seen[kind][name] = value
    in_use, *found = yield from db.together(
        db.slots_in_use(admission.slots), *(db.records(kind, names) for kind, names in seen.items())
    )
    return all(count <= admission.slots[gate] for gate, count in in_use.items()) and all(
        record_values(before, stored) == before for before, stored in zip(seen.values(), found, strict=True)
    )


def _flows_of_old_workers(db: StoreTransaction, flows: Iterable[Flow]) -> Op[dict[str, Flow]]:
    """For renamed tasks that a live worker knows only by an alias, the rules as that worker applies them.

    It counts only the slots held under the alias, so ours are held there too for as long as it runs.
    """
    renamed = {flow.task: flow for flow in flows if flow.aliases and flow.limits}
    live = (yield from fleet.live_profiles(db)) if renamed else ()
    return {
        task: flow.by_name[alias]
        for task, flow in renamed.items()
        for alias in flow.aliases
        if any(alias in worker.tasks and task not in worker.tasks for worker in live)
    }
