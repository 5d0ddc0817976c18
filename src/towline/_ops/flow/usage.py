"""The limits and rates that are in force, and how much of each is used, for people to read.

A rule can have millions of tenants, and nothing sorts them by use. The busiest are picked from samples of fixed size:
the running jobs, the newest jobs, and the gates that have timers or records.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import islice
from typing import Final, NamedTuple

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.states import RUNNING
from towline._ops import fleet, pointers, timers
from towline._ops.flow import gates
from towline._store.contract import THROTTLED, StoreTransaction
from towline._store.values import Filter, Head, Span
from towline._tasks.flow import Flow, Rule, integer_of, tenant_of, word

_TENANTS_SHOWN: Final = 5
#: The size of each sample, and how many gates of one rule are taken from it.
_SAMPLE: Final = 500
_CANDIDATES: Final = 10
#: A tenant's name is not looked for in a job whose payloads take more bytes than this.
_LARGEST_READ: Final = 64 * 1024


class Use(NamedTuple):
    """Of one gate, or of one tenant under `fair_by`."""

    used: int
    #: The count after any override.
    allowed: int = 0
    #: Until when a handler's `Throttled` has closed it.
    held_until: datetime | None = None
    #: Whether jobs are known to wait at it.
    waiting: bool = False
    #: The tenant as JSON, or None if no job was found that names it.
    value: str | None = None


class RuleInUse(NamedTuple):
    rule: Rule
    #: What an override of it is called, if it has a name to itself.
    name: str | None
    #: Under a rule with a `per`, only its `allowed` means anything.
    shared: Use
    tenants: list[Use]


class TaskInUse(NamedTuple):
    flow: Flow
    rules: list[RuleInUse]
    running: int
    #: Under `fair_by`, the tenants with the most jobs running.
    turns: list[Use]
    #: How many live workers apply these rules, and how many apply others, by what those are.
    workers: int
    others: Counter[str]


class Page(NamedTuple):
    tasks: list[TaskInUse]
    more: bool
    #: Tasks with no rate that a `Throttled` holds, and until when.
    held: dict[str, datetime]


def page(db: StoreTransaction, pending: Collection[str], contains: str, after: str, size: int) -> Op[Page]:
    """While any worker runs, a task that none of them has is listed only if it is among those with jobs `pending`."""
    live, published = (yield from fleet.live_profiles(db)), (yield from fleet.definitions(db))
    served = {name for profile in live for name in profile.tasks}
    wanted = [
        flow
        for name, flow in sorted(fleet.flows(fleet.newest_rules(live, published)).items())
        if name == flow.task
        and name > after
        and (not live or name in served or any(map(pending.__contains__, flow.by_name)))
        if any(contains.casefold() in each.casefold() for each in _names(flow))
    ]
    flows = wanted[:size]
    by_gate = {f"{rule}.": flow for flow in flows for rule in flow.rules}
    sample = _Sample(flows)
    yield from sample.take(db)
    reading = yield from gates.read(db, by_gate | {gate: by_gate[_stem(gate)] for gate in sample.candidates()})
    uses = {name: _use(gate, reading.now, sample) for name, gate in reading.gates.items()}
    busiest: dict[str, list[str]] = defaultdict(list)
    for name in sorted(uses.keys() - by_gate.keys(), key=lambda name: (_pressure(uses[name]), name)):
        use, shown = uses[name], busiest[_stem(name)]
        if (use.used or use.waiting or use.held_until) and len(shown) < _TENANTS_SHOWN:
            shown.append(name)
    turns = {task: dict(counts.most_common(_TENANTS_SHOWN)) for task, counts in sample.turns.items()}
    words = {
        *(_word(name) for names in busiest.values() for name in names),
        *(w for each in turns.values() for w in each),
    }
    values = yield from sample.values(db, words)
    running: Counter[str] = Counter()
    for group in (yield from db.running_groups()):
        running[group.task] += group.jobs
    applied = [fleet.rules_of(profile, published, [flow.task for flow in flows]) for profile in live]
    tasks = []
    for flow in flows:
        rules = [
            RuleInUse(
                rule,
                next(iter(flow.override_names(rule)), None),
                uses[f"{name}."],
                [uses[gate]._replace(value=values.get(_word(gate))) for gate in busiest[f"{name}."]],
            )
            for name, rule in flow.rules.items()
        ]
        tenants = [Use(count, value=values.get(each)) for each, count in turns.get(flow.task, {}).items()]
        others = Counter(_summary(each[flow.task].flow()) for each in applied if flow.task in each)
        workers = others.pop(_summary(flow), 0)
        tasks.append(TaskInUse(flow, rules, sum(running[name] for name in flow.by_name), tenants, workers, others))
    holds = {task: int(each.value or 0) for task, each in (yield from db.some_records(THROTTLED, _SAMPLE)).items()}
    held = {task: clock.to_datetime(until) for task, until in sorted(holds.items()) if until > reading.now}
    return Page(tasks, len(wanted) > size, held)


class _Sample:
    """Where these tasks' tenants have been seen."""

    def __init__(self, flows: Collection[Flow]) -> None:
        self._flows = {name: flow for flow in flows for name in flow.by_name}
        self._rules = {f"{name}.": rule for flow in flows for name, rule in flow.rules.items()}
        self._samples: list[Collection[str]] = []
        #: For each tenant's word, a job that has its value.
        self._jobs: dict[str, int] = {}
        #: For each gate, one of its partitions.
        self._partitions: dict[str, pointers.PartitionKey] = {}
        #: The gates that have pending jobs, and those of them at which a worker has deferred some.
        self.pending: set[str] = set()
        self.deferred: set[str] = set()
        self.turns: dict[str, Counter[str]] = defaultdict(Counter)

    def take(self, db: StoreTransaction) -> Op[None]:
        timed = yield from db.items([timers.of_gates(stem, _CANDIDATES) for stem in self._rules])
        self._samples.append([timers.gate_of(item) for items in timed for item in items])
        if any(flow.fair_by or any(rule.per for rule in flow.rules.values()) for flow in self._flows.values()):
            yield from self._find_tenants(db)
        names = [*self._rules, *self.candidates()]
        deferred = yield from db.items([Span(pointers.deferred_list(gate), "", "~", 1) for gate in names])
        deferrals = {
            gate: pointers.read(item).key for gate, items in zip(names, deferred, strict=True) for item in items
        }
        keys = {*deferrals.values(), *(self._partitions[gate] for gate in names if gate in self._partitions)}
        heads = (yield from db.first_in_partitions([(*key, 1) for key in keys])) if keys else []
        self.pending.update(gate for head in heads for gate in self._see(head))
        self.deferred = self.pending.intersection(deferrals)

    def _find_tenants(self, db: StoreTransaction) -> Op[None]:
        for match in (Filter(states=[RUNNING]), Filter()):
            seen: Counter[str] = Counter()
            for row in (yield from db.page(match, None, _SAMPLE, payloads=False)):
                seen.update(self._see(Head.of(row), running=bool(match.states)))
            self._samples.append([gate for gate, _ in seen.most_common()])
        for kind in (gates.CLOSED, gates.RATE):
            records = yield from db.some_records(kind, _SAMPLE)
            self._samples.append(sorted(records, key=lambda gate: -len(records[gate].value)))

    def candidates(self) -> set[str]:
        found: set[str] = set()
        for sample in self._samples:
            by_rule: dict[str, list[str]] = defaultdict(list)
            for gate in sample:
                if (rule := self._rules.get(_stem(gate))) and rule.per and _word(gate):
                    by_rule[_stem(gate)].append(gate)
            found.update(gate for some in by_rule.values() for gate in islice(some, _CANDIDATES))
        return found

    def values(self, db: StoreTransaction, words: Collection[str]) -> Op[Mapping[str, str]]:
        """What these words stand for. All but small integers are hashed, so they are looked for in jobs' arguments."""
        found = {each: str(number) for each in words if (number := integer_of(each)) is not None}
        ids = {self._jobs[each] for each in words if each in self._jobs and each not in found}
        sizes = (yield from db.payload_sizes(ids)) if ids else {}
        for row in (yield from db.read([job for job, size in sizes.items() if size <= _LARGEST_READ], payloads=True)):
            if flow := self._flows.get(row.task):
                values = flow.values(row.args)
                found |= {word(values.get(name)): write(values.get(name)) for name in flow.arguments}
        return found

    def _see(self, job: Head, *, running: bool = False) -> list[str]:
        """Note one job, and give its gates."""
        if not ((flow := self._flows.get(job.task)) and job.part.startswith(flow.signatures)):
            return []
        names = flow.gates(job.part) if flow.rules else []
        self._partitions |= dict.fromkeys(names, pointers.PartitionKey(*job[:3]))
        for each in (*map(_word, names), tenant_of(job.part)):
            self._jobs.setdefault(each, job.id)
        if running and flow.fair_by:
            self.turns[flow.task][tenant_of(job.part)] += 1
        return names


def _use(gate: gates.Gate, now: int, sample: _Sample) -> Use:
    waiting = gate.name in (sample.pending if gate.used >= gate.count else sample.deferred)
    return Use(
        gate.used, gate.count, clock.to_datetime(gate.closed_until) if gate.closed_until > now else None, waiting
    )


def _pressure(use: Use) -> tuple[bool, bool, float]:
    return not use.held_until, not use.waiting, -use.used / (use.allowed or 1)


def _names(flow: Flow) -> list[str]:
    return [*flow.by_name, *(rule.group for rule in flow.rules.values() if rule.group)]


def _summary(flow: Flow | None) -> str:
    rules = [*map(str, flow.rules.values()), *[f"turns by {flow.fair_by}"] * bool(flow.fair_by)] if flow else []
    rules += [str(flow.batch)] if flow and flow.batch else []
    return ", ".join(rules) or "no limit"


def _stem(gate: str) -> str:
    return gate.partition(".")[0] + "."


def _word(gate: str) -> str:
    return gate.partition(".")[2]
