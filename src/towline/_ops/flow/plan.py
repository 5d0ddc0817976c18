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
from towline._ops.flow.gates import WHEN_FREED, Gate
from towline._ops.flow.survey import MOST, Memory, Partition, Survey
from towline._ops.pointers import Pointer
from towline._store.contract import Head, Item, OrderKey
from towline._tasks.flow import Rate, tenant_of

#: So few partitions that cannot run are cheaper to read again than to defer, unless they must wait this long.
_FEW: Final = 16
_LONG: Final = 2 * clock.SECOND
#: What has no set time, such as another worker's freeing a slot, is looked for this soon, and then ever less often.
POLL: Final = clock.SECOND // 4
_LONGEST_POLL: Final = 5 * clock.SECOND
#: All who wait at an ordered gate are woken together, since only one of them can go first.
_ORDERED_BATCH: Final = 100
_PRIORITIES_REMEMBERED: Final = 4


class Wait(NamedTuple):
    """Why a partition's next job cannot start."""

    #: A gate's name, or a name of its own for whatever else is in the way.
    gate: str
    #: A time, or `WHEN_FREED`.
    until: int
    #: Whether it holds up every job of the task.
    whole_task: bool = False


@dataclass
class Plan:
    survey: Survey
    starts: list[tuple[Head, Partition]] = field(default_factory=list)
    put: list[Item] = field(default_factory=list)
    drop: list[Item] = field(default_factory=list)
    #: The partitions for which anything is written. Their gates must be as they were read.
    changed: set[Partition] = field(default_factory=set)
    waits: dict[Partition, Wait] = field(default_factory=dict)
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


def plan(survey: Survey, memory: Memory, slots: int, token: int, locked: Collection[int] = ()) -> Plan:
    """`locked` are jobs that other transactions hold."""
    result = Plan(survey)
    left = _choose(result, memory, slots, token, locked)
    _repoint(result, left)
    stopped = {each.key.task for each, wait in result.waits.items() if wait.whole_task}
    if survey.unread_priority is not None:
        result.unseen |= not survey.partitions or any(each.key.task not in stopped for each in survey.partitions)
    result.unseen |= any(task not in memory.closed for task in stopped) and survey.unread_priority is not None
    now = survey.reading.now
    times = [*survey.closed.values(), *(result.waits[each].until for each in result.idle)]
    # Another worker may free a slot or correct a cost, and tells nobody.
    result.next_at = min(
        [
            result.next_at,
            *(min(max(at, now) if at > 0 else clock.FOREVER, now + POLL) for at in times if at < clock.FOREVER),
        ]
    )
    return result


def remember(done: Plan, memory: Memory, slots: int) -> bool:
    """Once a plan has been carried out. True if another admission should follow at once."""
    survey = done.survey
    for head, each in done.starts:
        if each.flow.fair_by:
            turns = memory.turns.setdefault(each.flow.locks[0], {})
            turns.pop(head.priority, None)
            turns[head.priority] = tenant_of(head.part)
            if len(turns) > _PRIORITIES_REMEMBERED:
                del turns[next(iter(turns))]
    memory.closed = {*survey.closed, *(each.key.task for each, wait in done.waits.items() if wait.whole_task)}
    idle = [each for each in done.idle if each.key.task not in memory.closed]
    served = {each.key: None for _, each in done.starts if each.jobs}
    memory.idle, memory.likely = len(idle), [*(each.key for each in idle), *survey.unread, *served]
    filled, stretch = len(done.starts) == slots, memory.stretch
    short = done.unseen and not (filled or done.passed_over)
    memory.stretch = min(stretch * 4, MOST) if short else max(stretch // 2, 1)
    return (filled and (done.more or done.unseen)) or (short and bool(done.changed or memory.stretch > stretch))


def _choose(result: Plan, memory: Memory, slots: int, token: int, locked: Collection[int]) -> dict[Partition, Head]:
    """Go through the jobs in running order. Returns each partition's first job that does not start."""
    survey, starts, waits = result.survey, result.starts, result.waits
    now, rivals = survey.reading.now, survey.rivals
    floor = -101 if survey.unread_priority is None else survey.unread_priority
    left: dict[Partition, Head] = {}
    stopped: set[Partition] = set()
    for place, head, each in _in_order(survey, memory, waits):
        if each in stopped:
            continue
        costs = memory.costs.get((head.id, head.run_at)) if each.flow.has_costs else [1] * len(each.gates)
        if costs is None or head.id in locked:  # it holds up only itself
            left.setdefault(each, head)
            waits.setdefault(each, Wait(_own_gate(each, ""), WHEN_FREED))
            continue
        wait, stops = _wait(each, head, costs, now)
        if wait:
            waits[each] = wait if stops else waits.get(each, wait)
        elif head.priority < floor:  # one that was not read may come first
            result.unseen = True
        elif len(starts) + (bisect(rivals, place) if rivals else 0) >= slots:
            result.more = True
            result.passed_over |= len(starts) < slots
        else:
            for index, (gate, cost) in enumerate(zip(each.gates, costs, strict=True)):
                gate.take(head.id, token, cost, now, first_limit=not index)
            starts.append((head, each))
            if head is each.jobs[-1] and not each.whole:
                floor = max(floor, head.priority)
            continue
        left.setdefault(each, head)
        if stops:
            stopped.add(each)
            if not wait:
                waits.pop(each, None)
    for each in survey.partitions:
        if not (each.whole or each in stopped or each.flow.ordered or each.key.queue in survey.paused):
            result.unseen = True
        if any(gate.changed for gate in each.gates):
            result.changed.add(each)
    return left


def _wait(each: Partition, head: Head, costs: list[int], now: int) -> tuple[Wait | None, bool]:
    """What keeps a job from starting, if anything, and whether the jobs behind it must then wait too."""
    closed: list[tuple[int, Gate, int]] = []
    for gate, cost in zip(each.gates, costs, strict=True):
        if at := gate.opens_at(head.id, cost, now):
            closed.append((at, gate, cost))
    if not closed:
        return None, True
    at, gate, cost = max(closed, key=lambda entry: entry[0])
    if cost > gate.count > 0:  # it is larger than an override, which smaller ones are not
        return Wait(_own_gate(each, gate.name), at), False
    if now < at < clock.FOREVER:
        for other, its_cost in zip(each.gates, costs, strict=True):
            if its_cost > 1 and isinstance(other.rule, Rate):
                other.reserve(head.id, its_cost, at, renew_only=other is not gate)
    return Wait(gate.name, at, not gate.rule.per), True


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


def _repoint(result: Plan, left: dict[Partition, Head]) -> None:
    """Drop the pointers of the partitions that are now empty, defer those that must wait, and move the rest."""
    now, waits = result.survey.reading.now, result.waits
    started = {head.id for head, _ in result.starts}
    served = {each for _, each in result.starts}
    result.changed |= served
    crowded = sum(not wait.whole_task and each not in served for each, wait in waits.items()) > _FEW
    alarms: dict[str, Item] = {}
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
            if (wait := waits.get(each)) and _defers(wait, now, each in served, crowded or bool(old.deferred_at)):
                pointer = pointer._replace(deferred_at=pointer.deferred_at or now)
                new = [pointers.deferred(pointer, wait.gate)]
                at = wait.until
                if at == WHEN_FREED or each.key.queue in result.survey.paused:
                    at = now + min(max(now - pointer.deferred_at, POLL), _LONGEST_POLL)
                timer = timers.timer(wait.gate, at, _ORDERED_BATCH if each.flow.ordered else 2)
                alarms[wait.gate] = min(timer, alarms.get(wait.gate, timer), key=timers.due_at)
                result.next_at = min(result.next_at, at)
            else:
                if wait:
                    result.idle.append(each)
                # A producer's pointer has its own clock's time, which is near enough until a job has started.
                compared = None if each in served else 3
                moved = pointer.sort_key[:compared] != old.sort_key[:compared] or pointer.deferred_at != old.deferred_at
                if len(each.items) == 1 and not moved:
                    continue
                new = [pointers.ready(pointer)]
        result.put += new
        result.drop += each.items
        result.changed.add(each)
    result.put += alarms.values()
    result.deferred = bool(alarms)


def _defers(wait: Wait, now: int, served: bool, eagerly: bool) -> bool:
    if wait.whole_task or (served and wait.until == WHEN_FREED):
        return False
    return eagerly or wait.until > now + _LONG
