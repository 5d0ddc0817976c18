"""Choosing which jobs start, and what becomes of their partitions' pointers. There is no I/O here."""

from __future__ import annotations

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from towline._common import clock
from towline._common.stored import digest
from towline._jobs.states import PENDING, RUNNING
from towline._ops import pointers, timers
from towline._ops.flow import batches
from towline._ops.flow.gates import WHEN_FREED, Gate
from towline._ops.flow.survey import MOST, Memory, Partition, Survey
from towline._ops.pointers import Pointer
from towline._store.values import Head, Item, OrderKey
from towline._tasks.flow import Flow, tenant_of

#: Up to `_FEW` partitions that cannot run are cheaper to read again than to defer, unless they must wait for `_LONG`.
_FEW: Final = 16
_LONG: Final = 2 * clock.SECOND
#: A wait with no known end, as for another worker to free a slot, is checked this soon, and then ever less often.
POLL: Final = clock.SECOND // 4
_LONGEST_POLL: Final = 5 * clock.SECOND
#: The most partitions that a timer wakes at first. At an ordered gate it always does: any may have the first job.
_MOST_WOKEN: Final = 100
_PRIORITIES_REMEMBERED: Final = 4
#: Lower than any job's priority.
_ANY_PRIORITY: Final = -101
#: The cap on `Memory.depth`.
_DEEPEST: Final = 4


class Wait(NamedTuple):
    """Why a partition's next job cannot start."""

    #: A gate's name, or a name of its own for whatever else is in the way.
    gate: str
    #: A time, or `WHEN_FREED`.
    until: int
    #: Whether it holds up every job of the task.
    whole_task: bool = False
    #: Whether room is being kept there for that job.
    reserved: bool = False
    #: How many jobs could pass then, and so how many partitions are worth waking.
    room: int = 0


@dataclass
class Plan:
    survey: Survey
    starts: list[tuple[Head, Partition]] = field(default_factory=list)
    put: list[Item] = field(default_factory=list)
    drop: list[Item] = field(default_factory=list)
    #: The partitions for which anything is written. Their gates must be as they were read.
    changed: set[Partition] = field(default_factory=set)
    waits: dict[Partition, Wait] = field(default_factory=dict)
    #: The tasks that were found to be held up as a whole.
    held_tasks: set[str] = field(default_factory=set)
    #: Whether a job could have started if there had been a slot for it, and whether plain jobs took that slot.
    more: bool = False
    passed_over: bool = False
    #: Whether there may be jobs that could start beyond those that were read.
    unseen: bool = False
    #: When something that was read may be able to start.
    next_at: int = clock.FOREVER
    #: The partitions that cannot run but stay in the ready list, and whether any others are deferred.
    idle: list[Partition] = field(default_factory=list)
    deferred: bool = False
    #: Those of `idle` that a start has moved away from the front, so that the next admission need not read past them.
    behind: set[Partition] = field(default_factory=set)
    #: The jobs that were passed over because they have expired, and that are to be cancelled.
    expired: list[int] = field(default_factory=list)

    def started_batches(self) -> list[tuple[Flow, batches.Batch]]:
        return [(each.flow, each.batches[head.id]) for head, each in self.starts if each.batches]


def plan(survey: Survey, memory: Memory, slots: int, token: int, locked: Collection[int] = ()) -> Plan:
    """`locked` are jobs that other transactions hold."""
    result = Plan(survey)
    for each in survey.partitions:
        if each.candidates:
            found = batches.cut(
                each.flow, each.candidates, each.gates, memory.costs, survey.reading.now, locked, whole=each.whole
            )
            each.jobs = [batch.members[0] for batch in found]
            each.batches = {batch.members[0].id: batch for batch in found}
    _choose(result, memory, slots, token, locked)
    _repoint(result, memory)
    result.unseen |= not survey.unread_from.keys() <= result.held_tasks
    # Another worker may free a slot or correct a cost, and tells nobody. So these are also polled.
    poll_at = survey.reading.now + POLL
    for at in (*survey.closed.values(), *(result.waits[each].until for each in result.idle)):
        if at < clock.FOREVER:
            result.next_at = min(result.next_at, poll_at, poll_at if at == WHEN_FREED else at)
    return result


def remember(done: Plan, memory: Memory, slots: int) -> bool:
    """Update `memory` from a plan that has been carried out. True if another admission should follow at once."""
    survey = done.survey
    for head, each in done.starts:
        if each.flow.fair_by:
            turns = memory.turns.setdefault(each.flow.locks[0], {})
            turns.pop(head.priority, None)
            turns[head.priority] = tenant_of(head.part)
            if len(turns) > _PRIORITIES_REMEMBERED:
                del turns[next(iter(turns))]
    memory.closed = done.held_tasks.union(survey.closed)
    idle = [each for each in done.idle if each.key.task not in memory.closed and each not in done.behind]
    served = (each.key for _, each in done.starts if each.jobs)
    memory.idle, memory.likely = len(idle), dict.fromkeys([*(each.key for each in idle), *survey.unread, *served])
    if starters := {each for _, each in done.starts}:
        free = [
            len(each.jobs) for each in starters if not (each in done.waits or each.flow.fair_by or each.flow.ordered)
        ]
        memory.depth = min(max(sum(free) // len(starters), 1), _DEEPEST)
    filled, stretch = len(done.starts) == slots, memory.stretch
    short = done.unseen and not (filled or done.passed_over)
    memory.stretch = min(stretch * 4, MOST) if short else max(stretch // 2, 1)
    return (filled and (done.more or done.unseen)) or (short and bool(done.changed or memory.stretch > stretch))


def _choose(result: Plan, memory: Memory, slots: int, token: int, locked: Collection[int]) -> None:
    """Go through the jobs in running order. One that cannot start stops its partition, unless the reason is its own."""
    survey, starts, waits = result.survey, result.starts, result.waits
    now, rivals = survey.reading.now, survey.rivals
    unread = {task: pointers.priority_of(sort_key) for task, sort_key in survey.unread_from.items()}
    floor = max(unread.values(), default=_ANY_PRIORITY)  # below it, a job that was not read may come first
    stopped: set[Partition] = set()
    for place, head, each in _in_order(survey, memory, waits):
        if head.deadline and head.deadline <= now:
            result.expired.append(head.id)
            result.next_at = now + POLL  # in case it is locked
            continue
        if each in stopped:
            continue
        costs = memory.costs.get((head.id, head.run_at)) if each.flow.has_costs else [1] * len(each.gates)
        if batch := each.batches.get(head.id):
            costs = batch.costs
        if costs is None or head.id in locked:
            _pass_over(waits, each, "", WHEN_FREED)
        elif batch and batch.ready_at > now:
            _pass_over(waits, each, timers.FILLING, batch.ready_at)
        elif closed := _last_to_open(each, head, costs, now):
            at, gate, cost = closed
            if cost > gate.count > 0:  # it is larger than an override, which those behind it may not be
                _pass_over(waits, each, gate.name, at)
                continue
            stopped.add(each)
            reserved, room = _reserve(each, head, costs, gate, at), gate.room_at(at + POLL) // max(cost, 1)
            waits[each] = Wait(gate.name, at, not gate.rule.per, reserved, room)
            if not gate.rule.per:
                result.held_tasks.add(head.task)
                unread.pop(head.task, None)
                floor = max(unread.values(), default=_ANY_PRIORITY)
        elif head.priority < floor or len(starts) + (bisect(rivals, place) if rivals else 0) >= slots:
            stopped.add(each)
            waits.pop(each, None)
            result.more = True
            result.passed_over |= head.priority >= floor and len(starts) < slots
        else:
            for index, (gate, cost) in enumerate(zip(each.gates, costs, strict=True)):
                holder = batch.members[-1] if batch and index < len(each.flow.limits) else head
                gate.take(holder.id, token, cost, now, first_limit=not index)
            starts.append((head, each))
            if head is each.jobs[-1] and not (each.whole or each.flow.ordered):
                unread[head.task] = max(unread.get(head.task, _ANY_PRIORITY), head.priority)
                floor = max(floor, head.priority)
    for each in survey.partitions:
        if not (each.whole or each in stopped or each.flow.ordered or each.key.queue in survey.paused):
            result.unseen = True
            if memory.stretch < MOST:  # the next admission will read past the jobs that cannot start
                waits.pop(each, None)
        if any(gate.changed for gate in each.gates):
            result.changed.add(each)


def _pass_over(waits: dict[Partition, Wait], each: Partition, gate: str, until: int) -> None:
    """Note a wait that is one job's own. A partition has one timer, so it is polled if its jobs' reasons differ."""
    wait = Wait(_own_gate(each, gate), until)
    if waits.setdefault(each, wait) != wait:
        waits[each] = Wait(_own_gate(each, ""), WHEN_FREED)


def _last_to_open(each: Partition, head: Head, costs: list[int], now: int) -> tuple[int, Gate, int] | None:
    """Of the gates that are closed to a job, the one that opens last, with when that is and the job's cost there."""
    last = None
    for gate, cost in zip(each.gates, costs, strict=True):
        if (at := gate.opens_at(head, cost, now)) and (last is None or at > last[0]):
            last = at, gate, cost
    return last


def _reserve(each: Partition, head: Head, costs: list[int], closed: Gate, at: int) -> bool:
    """Keep room for a costly job at the gate that it waits for, and go on keeping any that it has at its others."""
    if at == WHEN_FREED or at >= clock.FOREVER:
        return False
    kept = [
        gate.reserve(head, cost, at, renew_only=gate is not closed)
        for gate, cost in zip(each.gates, costs, strict=True)
    ]
    return kept[each.gates.index(closed)]


def _in_order(survey: Survey, memory: Memory, waits: dict[Partition, Wait]) -> list[tuple[OrderKey, Head, Partition]]:
    """The jobs that were read, each with its place in the running order. Those that take turns swap places."""
    jobs: list[tuple[OrderKey, Head, Partition]] = []
    for each in survey.partitions:
        if not each.jobs:
            continue
        if each.key.queue in survey.paused:
            waits[each] = Wait(timers.paused(each.key.queue), clock.FOREVER)
        elif not each.flow.ordered:
            jobs += [(head.key, head, each) for head in each.jobs]
        elif (first := each.first) and first.state == PENDING and first[:3] == each.key:
            jobs.append((first.key, first, each))
        else:
            retries_at = first.run_at if first and first.state != RUNNING else 0
            waits[each] = Wait(each.gates[0].name, retries_at if retries_at > survey.reading.now else WHEN_FREED)
    jobs.sort(key=lambda job: job[0])
    return _take_turns(jobs, memory.turns) if any(each.flow.fair_by for each in survey.partitions) else jobs


def _take_turns(
    jobs: list[tuple[OrderKey, Head, Partition]], last_turns: Mapping[str, Mapping[int, str]]
) -> list[tuple[OrderKey, Head, Partition]]:
    rounds: Counter[tuple[str, int, str]] = Counter()
    turns: dict[str, list[tuple[tuple[int, int, bool, str], Head, Partition]]] = defaultdict(list)
    for _, head, each in jobs:
        if each.flow.fair_by:
            scope, tenant = each.flow.locks[0], tenant_of(head.part)
            rounds[turn := (scope, head.priority, tenant)] += 1
            had_its_turn = tenant <= last_turns.get(scope, {}).get(head.priority, "")
            turns[scope].append(((-head.priority, rounds[turn], had_its_turn, tenant), head, each))
    queues = {scope: iter(sorted(entries, key=lambda entry: entry[0])) for scope, entries in turns.items()}
    return [
        (place, *next(queues[each.flow.locks[0]])[1:]) if each.flow.fair_by else (place, head, each)
        for place, head, each in jobs
    ]


def _own_gate(each: Partition, gate: str) -> str:
    """For a wait that is this partition's alone. Resetting that gate's timer resets this one too."""
    return f"{gate} {digest(repr(each.key).encode(), 8)}"


def _repoint(result: Plan, memory: Memory) -> None:
    """Drop the pointers of the partitions that are now empty, defer those that must wait, and move the rest."""
    now, waits = result.survey.reading.now, result.waits
    started = {head.id for head, _ in result.starts}
    served = {each for _, each in result.starts}
    result.changed |= served
    crowded = sum(not wait.whole_task and each not in served for each, wait in waits.items()) > _FEW
    gate_timers: dict[str, Item] = {}
    for each in result.survey.partitions:
        if not (old := each.pointer):
            continue
        head = next((head for head in each.jobs if head.id not in started), None)
        if each.flow.ordered and head and each in served:
            waits[each] = Wait(each.gates[0].name, WHEN_FREED)
        new = []
        if head or not each.whole:
            head = head or each.jobs[-1]
            pointer = Pointer(each.key, pointers.sort_key(head), 0 if each in served else old.deferred_at)
            if (wait := waits.get(each)) and _defers(each, wait, now, each in served, crowded or bool(old.deferred_at)):
                memory.deferred_at = max(now, memory.deferred_at + 1)  # no two alike, so that they keep their turns
                pointer = pointer._replace(deferred_at=pointer.deferred_at or memory.deferred_at)
                new = [pointers.deferred(pointer, wait.gate, first=wait.reserved)]
                at = wait.until
                if at == WHEN_FREED or each.key.queue in result.survey.paused:
                    at = now + min(max(now - pointer.deferred_at, POLL), _LONGEST_POLL)
                timer = timers.timer(
                    wait.gate, at, _MOST_WOKEN if each.flow.ordered else min(max(wait.room, 2), _MOST_WOKEN)
                )
                gate_timers[wait.gate] = min(timer, gate_timers.get(wait.gate, timer), key=timers.due_at)
                result.next_at = min(result.next_at, at)
            else:
                if wait:
                    result.idle.append(each)
                    if each in served and _falls_behind(result.survey, each, pointer):
                        result.behind.add(each)
                # A producer's pointer has its own clock's time, which is near enough until a job has started.
                compared = None if each in served else 3  # the whole sort key, or only its priority
                moved = pointer.sort_key[:compared] != old.sort_key[:compared] or pointer.deferred_at != old.deferred_at
                if len(each.items) == 1 and not moved:
                    continue
                new = [pointers.ready(pointer)]
        result.put += new
        result.drop += each.items
        result.changed.add(each)
    result.put += gate_timers.values()
    result.deferred = bool(gate_timers)


def _falls_behind(survey: Survey, served: Partition, pointer: Pointer) -> bool:
    """Whether partitions that were not read now come before it."""
    unread = survey.unread_from.get(served.key.task)
    if unread and served.flow.fair_by:  # it has had its turn, so only a higher priority keeps it ahead
        return pointers.priority_of(unread) >= pointers.priority_of(pointer.sort_key)
    return bool(unread and unread < pointer.sort_key)


def _defers(each: Partition, wait: Wait, now: int, served: bool, eagerly: bool) -> bool:
    """Whether a partition that must wait leaves the ready list.

    One that has just been served stays, if its own job will free the slot, or if other tenants' turns come first.
    """
    if wait.whole_task or (
        served and (wait.until == WHEN_FREED or (each.flow.fair_by and not each.flow.by_tenant_alone))
    ):
        return False
    return eagerly or wait.until > now + _LONG
