"""Cutting a partition's first jobs into batches, and finding the members of one afterwards.

A plan takes each batch as one job, in its first member's place. Its last member holds its slot under a limit.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.row import Row
from towline._ops.flow.gates import Gate
from towline._store.contract import StoreTransaction
from towline._store.values import Candidate, Head
from towline._tasks.flow import Flow, Rate

#: A batch is full once its items take this much.
MOST_BYTES: Final = 8 * 2**20

#: The kind of record that lists the batches of one admission, under its token.
_KIND: Final = "batches"
_KEPT_AT_MOST: Final = 90 * clock.DAY


class Batch(NamedTuple):
    members: list[Head]
    #: Under each of its task's rules. None if they could not be read.
    costs: list[int] | None
    #: When it may start, if it is not full.
    ready_at: int = 0


def cut(
    flow: Flow,
    candidates: Sequence[Candidate],
    gates: Sequence[Gate],
    costs: Mapping[tuple[int, int], list[int]],
    now: int,
    locked: Collection[int],
    *,
    whole: bool,
) -> list[Batch]:
    """In running order. `whole` says that the partition has no other jobs."""
    assert flow.batch
    size, wait, one_start = flow.batch.size, flow.batch.wait, [1] * len(gates)
    # A batch that cost more than a rate's whole count could never start.
    ceilings = {i: gate.count for i, gate in enumerate(gates) if isinstance(gate.rule, Rate) and gate.rule.cost}
    batches: list[Batch] = []
    members: list[Head] = []
    total, weight = one_start, 0
    for head, crashes, payload in candidates:
        cost = costs.get((head.id, head.run_at)) if ceilings else one_start
        # A job that has crashed may do so again. One that cannot start must not hold up the others.
        if crashes or cost is None or head.id in locked or (head.deadline and head.deadline <= now):
            batches.append(Batch([head], cost))
            continue
        if ceilings:
            if any(cost[i] > most for i, most in ceilings.items()):
                batches.append(Batch([head], cost))
                continue
            if members and any(total[i] + cost[i] > most for i, most in ceilings.items()):
                batches.append(Batch(members, total))
                members, weight = [], 0
            total = [each + total[i] if members and i in ceilings else each for i, each in enumerate(cost)]
        members.append(head)
        weight += payload
        if len(members) == size or weight >= MOST_BYTES:
            batches.append(Batch(members, total))
            members, weight = [], 0
    if members and whole:
        batches.append(Batch(members, total, min([head.run_at for head in members]) + wait if wait else 0))
    return sorted(batches, key=lambda batch: batch.members[0].key)


def record(token: int, started: Iterable[tuple[Flow, Batch]]) -> list[tuple[str, str, str, int]]:
    """What an admission puts for the sake of `members`: a record's kind, name, value and lifetime, if any."""
    shared = [(flow, batch) for flow, batch in started if len(batch.members) > 1 and flow.keep]
    if not shared:
        return []
    ids = [[head.id for head in batch.members] for _, batch in shared]
    return [(_KIND, str(token), write(ids), min(max(flow.keep for flow, _ in shared), _KEPT_AT_MOST))]


def members(db: StoreTransaction, job: Row) -> Op[list[int]]:
    """The ids in the batch that a job last started in, its own among them, for as long as its task's `keep`.

    There are none if it started alone, or if it has since been taken from its worker or retried by hand.
    """
    found = (yield from db.records(_KIND, [str(job.token)])) if job.token is not None else {}
    batches = (ids for each in found.values() for ids in msgspec.json.decode(each.value, type=list[list[int]]))
    return next((ids for ids in batches if job.id in ids), [])
