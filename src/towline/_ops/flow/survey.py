"""What an admission reads: the front of each ready list, those partitions' first jobs, and their gates.

It takes a fixed number of requests, and the size of each follows the worker's free slots. Where the store can answer
several reads in one round trip, the partitions that are likely to be at the front are read along with the lists.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, Final, NamedTuple

from towline._common import clock
from towline._common.errors import Fatal
from towline._db.contract import Op
from towline._jobs.states import PENDING
from towline._ops import pointers, timers
from towline._ops.flow import gates, labels
from towline._ops.flow.batches import Batch
from towline._ops.flow.gates import Gate, Reading
from towline._ops.pointers import PartitionKey, Pointer
from towline._store.contract import PAUSED, THROTTLED, StoreTransaction
from towline._store.values import Candidate, ClaimRequest, Head, Item, OrderKey, Span
from towline._tasks.flow import Flow

#: The most partitions that one admission reads, beyond one for each free slot, and the most jobs of any one.
MOST: Final = 1000
_FEWEST: Final = 8
#: With more strays than this, an ordered task waits for them all to be labelled.
_MOST_STRAYS: Final = 200


class Request(NamedTuple):
    flows: Mapping[str, Flow]
    #: The claim that competes for the same slots. Its `limit` is how many there are.
    plain: ClaimRequest
    #: Jobs of this worker's whose completions are on their way, and will have been stored before any job starts.
    ending: Collection[int] = ()
    #: Gates at which this worker's jobs have lately given up their slots.
    freed: Sequence[str] = ()


@dataclass
class Memory:
    """What a worker keeps from one admission to the next. It decides only what is read, and whose turn it is."""

    #: For tasks that share turns (see `Flow.locks`), at each priority, the tenant that last had one.
    turns: dict[str, dict[int, str]] = field(default_factory=dict)
    #: The ready lists whose tenants' turns are about to come round to the first again.
    wrapping: set[str] = field(default_factory=set)
    #: Tasks that were held up as a whole. Their partitions are left unread for as long as that lasts.
    closed: set[str] = field(default_factory=set)
    #: The partitions that are likely to be wanted next, in order, and each only once.
    likely: dict[PartitionKey, None] = field(default_factory=dict)
    #: How many of the partitions last read are at the front and could not run, and how many lists had any.
    idle: int = 0
    lists: int = 0
    #: How many jobs each partition can be expected to give. A few from each cost less than one from each of more.
    depth: int = 1
    #: Multiplies how much is read, while the usual amount leaves slots empty.
    stretch: int = 1
    #: The time given to the last partition that was deferred.
    deferred_at: int = 0
    #: By a job's id and `run_at`, which changes with its arguments.
    costs: dict[tuple[int, int], list[int]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Partition:
    key: PartitionKey
    flow: Flow
    #: Its pointers in the ready list, as stored and as read.
    items: list[Item] = field(default_factory=list)
    pointer: Pointer | None = None
    #: Its first jobs, and whether they are all that it has.
    jobs: list[Head] = field(default_factory=list)
    whole: bool = False
    gates: list[Gate] = field(default_factory=list)
    #: Under an ordered limit, the one job that is first at its gate. None if a stray may come before that.
    first: Head | None = None
    #: For a batch task. A plan cuts these into `batches`, and leaves in `jobs` only the first member of each.
    candidates: Sequence[Candidate] = ()
    batches: dict[int, Batch] = field(default_factory=dict)


@dataclass
class Survey:
    reading: Reading
    partitions: list[Partition]
    #: The partitions behind those, in order. For each task that has more than were read, their lowest sort key.
    unread: list[PartitionKey]
    unread_from: dict[str, str]
    #: For each task that is held up as a whole, until when.
    closed: dict[str, int]
    paused: Collection[str]
    #: The plain jobs that compete for the same slots.
    rivals: list[OrderKey]
    #: When the first timer is due, and whether any partition is deferred at a gate that the request says was freed.
    timer_at: int | None
    deferred_at_freed: bool
    has_strays: bool = False


def survey(db: StoreTransaction, request: Request, memory: Memory) -> Op[Survey]:
    flows, plain = request.flows, request.plain
    size = min(max(-(-plain.limit // memory.depth) + memory.idle, _FEWEST) * memory.stretch, plain.limit + MOST)
    # Twice what is needed shows what the next admission will want.
    spans = _spans(flows, memory, 2 * size if db.combines else size + 1)
    others = [timers.FIRST, *(Span(pointers.deferred_list(gate), "", "~", 1) for gate in request.freed)]
    likely = [key for key in memory.likely if key.task in flows][:size] if db.combines else []
    whole_task_gates = {gate: flows[task] for task in memory.closed if task in flows for gate in _shared(flows[task])}
    found, paused, throttled, rivals, (jobs, reading) = yield from db.together(
        db.items([*(span for _, span in spans), *others], plain.queues),
        db.records(PAUSED),
        db.records(THROTTLED),
        db.peek(plain) if plain.tasks else _nothing(),
        _details(db, request, memory, likely, whole_task_gates),
    )
    first_timer, *deferred = found[len(spans) :]
    closed = {task: until for task, each in throttled.items() if (until := int(each.value)) > reading.now}
    # Every task at a full gate is left out. Or one could find it free in the next read, and pass the others' jobs.
    if full := {name: at for name in whole_task_gates if (at := reading.gates[name].opens_at(None, 1, reading.now))}:
        for task in flows.keys() - closed:
            if waits := [full[name] for name in _shared(flows[task]) if name in full]:
                closed[task] = max(waits)
    front = _Front(flows, memory, size, closed, zip(spans, found, strict=False))
    result = Survey(
        reading,
        front.partitions,
        front.unread,
        front.unread_from,
        {task: until for task, until in closed.items() if task in front.tasks},
        paused,
        rivals,
        timers.due_at(first_timer[0]) if first_timer else None,
        any(deferred),
    )
    yield from _read_order(db, request, result)
    if missing := [each.key for each in result.partitions if each.key not in jobs]:
        more, later = yield from _details(db, request, memory, missing, {}, len(result.partitions))
        jobs, result.reading = jobs | more, _merged(reading, later)
    by_name = result.reading.gates
    for each in result.partitions:
        each.jobs, each.whole, each.candidates = jobs[each.key]
        each.gates = [by_name[name] for name in each.flow.gates(each.key.part)]
    yield from _read_costs(db, result.partitions, memory)
    return result


def _nothing() -> Op[list[Any]]:
    yield from ()
    return []


def _shared(flow: Flow) -> list[str]:
    """The gates that all of a task's jobs must pass."""
    return [f"{name}." for name, rule in flow.rules.items() if not rule.per]


def _spans(flows: Mapping[str, Flow], memory: Memory, size: int) -> list[tuple[str, Span]]:
    """Each with its task. A list that is in order of tenants is cut at each one that has just had its turn."""
    usual = min(max(2 * size // (memory.lists or len(flows) or 1), 2), size)
    spans = []
    for task, flow in flows.items():
        # Each enqueue leaves a pointer, and a batch uses up the jobs of many.
        limit = max(min(usual * flow.batch.size, MOST), usual) if flow.batch else usual
        if not (turns := flow.fair_by and memory.turns.get(flow.locks[0])):
            spans += _whole_lists(task, flow.signatures, limit)
            continue
        cuts = ["", *sorted(pointers.after_tenant(*turn) for turn in turns.items()), "~"]
        for signature in flow.signatures:
            name = pointers.ready_list(task, signature)
            for start, stop in pairwise(cuts):
                # Until the turns come round, the start of the list matters only if a higher priority is there.
                glance = not start and name not in memory.wrapping
                spans.append((task, Span(name, start, stop, 1 if glance else limit)))
    return spans


@lru_cache(maxsize=4096)
def _whole_lists(task: str, signatures: tuple[str, ...], limit: int) -> list[tuple[str, Span]]:
    return [(task, Span(pointers.ready_list(task, signature), "", "~", limit)) for signature in signatures]


class _Front:
    """Which of the partitions that were pointed to are worth reading."""

    def __init__(
        self,
        flows: Mapping[str, Flow],
        memory: Memory,
        size: int,
        closed: Collection[str],
        found: Iterable[tuple[tuple[str, Span], list[Item]]],
    ) -> None:
        self.tasks: set[str] = set()
        self.partitions: list[Partition] = []
        self.unread: list[PartitionKey] = []
        self.unread_from: dict[str, str] = {}
        by_age: list[Item] = []
        # A task that may well be held up as a whole is kept apart too, or its partitions could hide all the others'.
        apart: dict[str, list[tuple[str, bool, str, Item]]] = {}
        memory.wrapping.clear()
        for (task, span), items in found:
            if span.start and len(items) < span.limit:
                memory.wrapping.add(span.list or "")
            if items:
                self.tasks.add(task)
            if not items or task in closed:
                continue
            if len(items) == span.limit:
                self._note_unread(task, items[-1])
            if flows[task].fair_by or task in memory.closed:
                level = span.stop[:3]  # at that priority, these tenants have had their turn
                ranked = ((item.sort_key[:3], item.sort_key[:3] == level, item.sort_key, item) for item in items)
                apart.setdefault(task, []).extend(ranked)
            else:
                by_age += items
        memory.lists = len(self.tasks)
        self._take(flows, sorted(by_age, key=attrgetter("sort_key")), size)
        for entries in apart.values():
            self._take(flows, [entry[-1] for entry in sorted(entries)], max(size // len(apart), 2))

    def _take(self, flows: Mapping[str, Flow], items: list[Item], count: int) -> None:
        """The first `count` partitions that these point to."""
        taken: dict[PartitionKey, Partition] = {}
        unread: dict[PartitionKey, Item] = {}
        for item in items:
            pointer = pointers.read(item)
            if partition := taken.get(key := pointer.key):
                partition.items.append(item)
            elif len(taken) < count:
                taken[key] = Partition(key, flows[key.task], [item], pointer)
            else:
                unread.setdefault(key, item)
        self.partitions += taken.values()
        self.unread += list(unread)[:count]
        for task, item in {key.task: item for key, item in reversed(unread.items())}.items():
            self._note_unread(task, item)

    def _note_unread(self, task: str, item: Item) -> None:
        self.unread_from[task] = min(self.unread_from.get(task, item.sort_key), item.sort_key)


def _details(
    db: StoreTransaction,
    request: Request,
    memory: Memory,
    keys: list[PartitionKey],
    more_gates: dict[str, Flow],
    among: int = 0,
) -> Op[tuple[dict[PartitionKey, tuple[list[Head], bool, Sequence[Candidate]]], Reading]]:
    """These partitions' first jobs, whether those are all, and their gates. They share the slots `among` so many."""
    flows, slots, stretch = request.flows, request.plain.limit, memory.stretch
    share = min(max(3 * slots * stretch // (2 * (among or len(keys) or 1)), 1), slots * stretch, slots + MOST)
    # One more than can start shows where the partition then stands.
    depths = {task: _depth(flows[task], share, slots, memory) + 1 for task in {key.task for key in keys}}
    names = {gate: flow for key in keys for flow in [flows[key.task]] for gate in flow.gates(key.part)}
    batched = {key: list[Candidate]() for key in keys if flows[key.task].batch}
    heads, candidates, reading = yield from db.together(
        db.first_in_partitions([(*key, depths[key.task]) for key in keys if key not in batched]),
        db.candidates([(*key, depths[key.task]) for key in batched]) if batched else _nothing(),
        gates.read(db, names | more_gates, request.ending),
    )
    jobs: dict[tuple[str, ...], list[Head]] = {key: [] for key in keys}
    for head in heads:
        jobs[head[:3]].append(head)
    for candidate in candidates:
        batched[candidate.head[:3]].append(candidate)
    jobs |= {key: [each.head for each in some] for key, some in batched.items()}
    return {key: (jobs[key], len(jobs[key]) < depths[key.task], batched.get(key, ())) for key in keys}, reading


def _depth(flow: Flow, share: int, slots: int, memory: Memory) -> int:
    """How many jobs of one partition could start, if it had that share of the slots."""
    starts = min([share, *(limit.count * memory.stretch for limit in flow.limits)])
    if not flow.batch:
        return starts
    # While a task is held up, every admission reads it again, so one batch is enough.
    return min(starts, 1 if flow.task in memory.closed else slots + 1) * flow.batch.size


def _merged(first: Reading, second: Reading) -> Reading:
    """Where both have a gate, the second counts."""
    records = {kind: values | second.records[kind] for kind, values in first.records.items()}
    again = {name: 0 for gate in second.gates.values() for name in gate.names}
    return Reading(first.gates | second.gates, second.now, first.slots | again | second.slots, records)


def _read_order(db: StoreTransaction, request: Request, result: Survey) -> Op[None]:
    """At an ordered gate only its first job may start, in whichever partition that waits."""
    ordered = [each for each in result.partitions if each.flow.ordered]
    if not ordered:
        return
    flows, queues = request.flows, request.plain.queues
    at_gates = {each.flow.gates(each.key.part)[0]: each.flow for each in ordered}
    sharing = {flow.locks[0] for flow in at_gates.values()}
    tasks = [task for task, flow in flows.items() if flow.locks[0] in sharing]
    # A job that came before one of these is by now a stray or at the gate, and cannot go back to being a stray.
    before, lanes = yield from db.together(gates.first_in_order(db, at_gates), db.lane_heads(tasks))
    strays = yield from labels.strays(db, flows, lanes)
    earliest = yield from _earliest_strays(db, flows, strays)
    after = yield from gates.first_in_order(db, at_gates)
    result.has_strays = bool(strays)
    firsts = {
        gate: head
        for gate, head in after.items()
        if earliest is not None and head == before.get(gate) and (head.run_at, head.id) < earliest.get(gate, _NONE)
    }
    known: set[tuple[str, ...]] = {each.key for each in result.partitions}
    for head in firsts.values():
        ours = head.task in flows and head.task not in result.closed and (queues is None or head.queue in queues)
        if (
            ours
            and head.state == PENDING
            and head[:3] not in known
            and head.part.startswith(flows[head.task].signatures)
        ):
            result.partitions.append(Partition(PartitionKey(*head[:3]), flows[head.task]))
    for each in result.partitions:
        if each.flow.ordered:
            each.first = firsts.get(each.flow.gates(each.key.part)[0])


_NONE: Final = (clock.FOREVER + 1, 0)


def _earliest_strays(
    db: StoreTransaction, flows: Mapping[str, Flow], lanes: list[Head]
) -> Op[dict[str | None, tuple[int, int]] | None]:
    """At each gate, the place that its earliest stray will have. None if there are too many to say."""
    if len(lanes) > _MOST_STRAYS or any(head.part for head in lanes):
        return None
    heads = yield from db.first_in_partitions([(*head[:3], _MOST_STRAYS + 1) for head in lanes])
    ids, *others = yield from labels.by_size(db, [head.id for head in heads])
    if others or len(ids) > _MOST_STRAYS:
        return None
    rows = yield from db.read(ids, payloads=True)
    rows.sort(key=lambda row: (row.run_at, row.id), reverse=True)
    return {flows[row.task].partition_for(row.args)[1]: (row.run_at, row.id) for row in rows if row.task in flows}


def _read_costs(db: StoreTransaction, partitions: list[Partition], memory: Memory) -> Op[None]:
    wanted = {
        (head.id, head.run_at): each.flow
        for each in partitions
        if each.flow.has_costs
        for head in (filter(None, [each.first]) if each.flow.ordered else each.jobs)
    }
    costs = memory.costs = {job: memory.costs[job] for job in wanted if job in memory.costs}
    for ids in (yield from labels.by_size(db, [job[0] for job in wanted if job not in costs])):
        for row in (yield from db.read(ids, payloads=True)):
            if flow := wanted.get(job := (row.id, row.run_at)):
                costs[job] = _costs(flow, row.args)


def _costs(flow: Flow, args: str) -> list[int]:
    try:
        return flow.costs(args)
    except Fatal:  # it starts without spending anything, and its attempt ends with that error
        return [1] * len(flow.limits) + [0] * len(flow.rates)
