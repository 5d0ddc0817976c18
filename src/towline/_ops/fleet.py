"""Workers as the store knows them: what they can run, and whether they are alive.

Each run of a worker has a number, its `holder`, under which it stores a `Profile` once and a `Beat` at each
heartbeat. Writing that one record renews the lease of every job that it holds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.policy import Policy
from towline._jobs.stats import WorkerInfo
from towline._ops import timers
from towline._store.contract import StoreTransaction
from towline._tasks.flow import Batching, Flow, Limit, Rate
from towline._tasks.settings import Settings
from towline._tasks.step import Step


class Terms(NamedTuple):
    """How long a claim on one task may last."""

    lease: int
    timeout: int | None

    @classmethod
    def of(cls, settings: Settings) -> Terms:
        calls = 2 * settings.batch.size if settings.batch else 1  # each call of a batch that is halved has the timeout
        timeout = None if settings.timeout is None else clock.micros(settings.timeout * calls)
        return cls(clock.micros(settings.lease), timeout)


class Profile(msgspec.Struct, kw_only=True):
    """What a worker publishes about itself as it starts."""

    id: str
    host: str
    pid: int
    concurrency: int
    tasks: dict[str, Terms]
    queues: list[str] | None
    schedules: dict[str, str]  # each one's version
    #: The signature of each task that has flow control. None for a worker of version 1.
    signatures: dict[str, str] | None = None
    #: What it supports, and what its tasks use. See `_ops/features.py`.
    features: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    #: For whoever recovers its jobs. A worker of version 1 publishes none.
    policies: dict[str, Policy] = {}
    started_at: int = 0
    #: The definitions of its tasks that have flow control. Version 1 publishes none, so `join` adds them for it.
    rules: dict[str, Definition] | None = None


class Beat(msgspec.Struct, omit_defaults=True):
    fresh_for: int  # without another by then, it is no longer listed as live
    kind: str  # the same for workers that can run the same jobs
    at: int  # written as 0, and read as the time at which the store took it
    abandoned: int = 0  # slots held by aborted handlers, whose jobs are no longer this worker's
    draining: bool = False
    stalled: bool = False  # its event loop is blocked, though its heartbeat's thread is not

    def is_fresh(self, now: int) -> bool:
        return now <= self.at + self.fresh_for


class Definition(msgspec.Struct, omit_defaults=True):
    """A task as the latest worker to start defines it, for those who do not have its code."""

    name: str  # the task's current name, also in the record of an alias
    keep: int
    limit: Limit | None = None
    rate: Rate | None = None
    fair_by: str | None = None
    #: Version 1 knows of one rule of each kind, so any others are apart.
    more_limits: tuple[Limit, ...] = ()
    more_rates: tuple[Rate, ...] = ()
    #: The signature that it had under version 1, where that is not the one that version 1 would make of this record.
    old_signature: str | None = None
    batch: Batching | None = None

    @classmethod
    def of(cls, name: str, settings: Settings) -> Definition:
        limits, rates = settings.limit, settings.rate
        limit, rate = limits[0] if limits else None, rates[0] if rates else None
        keep = clock.micros(settings.keep)
        return cls(name, keep, limit, rate, settings.fair_by, limits[1:], rates[1:], batch=settings.batch)

    def flow(self, aliases: tuple[str, ...] = ()) -> Flow | None:
        limits = (self.limit, *self.more_limits) if self.limit else ()
        rates = (self.rate, *self.more_rates) if self.rate else ()
        if limits or rates or self.fair_by or self.batch:
            return Flow(self.name, limits, rates, self.fair_by, aliases=aliases, batch=self.batch)
        return None


def version_1_signature(task: Definition) -> str:
    """What the labels that version 1's workers give this task's jobs start with."""
    if task.old_signature is not None:
        return task.old_signature
    return flow.signature if (flow := replace(task, more_limits=(), more_rates=(), batch=None).flow()) else ""


def join(
    db: StoreTransaction, holder: int, profile: Profile, latest: Beat, tasks: Mapping[str, Definition]
) -> Op[None]:
    profile.started_at, profile.rules = (yield from db.now()), _ruled(tasks)
    yield from _keep_version_1_rules(db)
    yield from define(db, tasks)
    yield from beat(db, holder, profile, latest)


def _keep_version_1_rules(db: StoreTransaction) -> Op[None]:
    """Copy its workers' definitions into their profiles, before ours replace them."""
    yield from db.lock_record("lock", "definitions")
    live = yield from profiles(db, (yield from beats(db)))
    if old := {holder: profile for holder, profile in live.items() if profile.rules is None}:
        ruled = _ruled((yield from definitions(db)))
        for profile in old.values():
            profile.rules = {name: task for name, task in ruled.items() if name in profile.tasks}
        yield from db.put("worker", {str(holder): write(profile) for holder, profile in old.items()})


def define(db: StoreTransaction, tasks: Mapping[str, Definition]) -> Op[None]:
    yield from db.lock_record("lock", "definitions")
    known, wanted = (yield from definitions(db)), dict(tasks)
    for name, old in known.items():
        if name not in tasks and old.name in tasks:  # the alias has been dropped, and the name may be used again
            wanted[name] = Definition(name, old.keep)
        elif name in tasks and old.name not in tasks and (yield from _is_served(db, old.name)):
            del wanted[name]  # old code has restarted in the middle of a deploy that renames this task
    for name in known.keys() & wanted.keys():
        if (signature := version_1_signature(known[name])) != version_1_signature(wanted[name]):
            wanted[name] = replace(wanted[name], old_signature=signature)
    yield from _reconsider_deferred(db, known, wanted)
    if changed := {name: write(task) for name, task in wanted.items() if known.get(name) != task}:
        yield from db.put("task", changed)


def beat(db: StoreTransaction, holder: int, profile: Profile, latest: Beat) -> Op[dict[int, Beat]]:
    """Renew every lease of one worker. Returns the live workers' heartbeats."""
    name = str(holder)
    others = yield from beats(db)
    lifetime = max((terms.lease for terms in profile.tasks.values()), default=0) + clock.DAY // 24
    yield from db.put("beat", {name: write(latest)}, lifetime)
    if holder not in others:  # it is new, or was silent for so long that its profile may have been dropped
        yield from db.put("worker", {name: write(profile)})
    return others | {holder: latest}


def _reconsider_deferred(
    db: StoreTransaction, old: Mapping[str, Definition], new: Mapping[str, Definition]
) -> Op[None]:
    """Partitions that were deferred under the old rules may be able to run sooner under the new."""
    changed: set[str] = set()
    for name in old.keys() & new.keys():
        before, after = (flow.rules if (flow := each[name].flow()) else {} for each in (old, new))
        changed.update(rule for rule in before if before[rule] != after.get(rule))
        if old[name].batch and old[name].batch != new[name].batch:
            changed.add(timers.FILLING)
    if changed:
        yield from timers.reset(db, changed)


def leave(
    db: StoreTransaction, holder: int, tasks: Mapping[str, Definition], *, keep_profile: bool = False
) -> Op[None]:
    if ruled := [name for name, task in tasks.items() if task.limit or task.rate]:
        yield from _reconsider_deferred(db, tasks, (yield from definitions(db, ruled)))
    yield from db.drop("beat", [str(holder)])
    if not keep_profile:
        yield from db.drop("worker", [str(holder)])


def forget(db: StoreTransaction) -> Op[None]:
    """Drop the profiles of workers whose last heartbeat has expired, once their jobs have been recovered."""
    names = (yield from db.records("worker")).keys()
    silent = names - (yield from db.records("beat", names)).keys()
    if silent and (gone := silent - {str(each.holder) for each in (yield from db.running_groups())}):
        yield from db.drop("worker", gone)


def beats(db: StoreTransaction) -> Op[dict[int, Beat]]:
    """The live workers' last heartbeats."""
    last = yield from last_beats(db, None)
    now = yield from db.now()
    return {holder: latest for holder, latest in last.items() if latest.is_fresh(now)}


def last_beats(db: StoreTransaction, names: Collection[str] | None) -> Op[dict[int, Beat]]:
    return {
        int(name): replace(msgspec.json.decode(record.value, type=Beat), at=record.at)
        for name, record in (yield from db.records("beat", names)).items()
    }


def profiles(db: StoreTransaction, holders: Collection[int]) -> Op[dict[int, Profile]]:
    records = yield from db.records("worker", [str(holder) for holder in holders])
    return {int(name): msgspec.json.decode(record.value, type=Profile) for name, record in records.items()}


def definitions(db: StoreTransaction, names: Collection[str] | None = None) -> Op[dict[str, Definition]]:
    records = yield from db.records("task", names)
    return {name: msgspec.json.decode(record.value, type=Definition) for name, record in records.items()}


def in_force(db: StoreTransaction) -> Op[dict[str, Definition]]:
    """Each task's rules as the newest live worker that has it applies them, or else as they were last published."""
    return newest_rules((yield from live_profiles(db)), (yield from definitions(db)))


def newest_rules(live: Collection[Profile], published: Mapping[str, Definition]) -> dict[str, Definition]:
    tasks, left = dict(published), set(published)
    for profile in sorted(live, key=lambda each: -each.started_at):
        tasks |= rules_of(profile, published, left.intersection(profile.tasks))
        left.difference_update(profile.tasks)
    return tasks


def rules_of(profile: Profile, published: Mapping[str, Definition], names: Collection[str]) -> dict[str, Definition]:
    """How one worker defines those of these tasks that it has. They must be among those `published`."""
    known = {name: published[name] for name in names if name in profile.tasks}
    if profile.rules is None:
        return known
    return {name: profile.rules.get(name) or Definition(task.name, task.keep) for name, task in known.items()}


def _ruled(tasks: Mapping[str, Definition]) -> dict[str, Definition]:
    return {name: task for name, task in tasks.items() if task.limit or task.rate or task.fair_by or task.batch}


def flows(tasks: Mapping[str, Definition]) -> dict[str, Flow]:
    """The flow control of those that have any, by name and by alias."""
    ruled = _ruled(tasks)
    return {name: flow for name, task in ruled.items() if (flow := task.flow(_aliases(ruled, task.name)))}


def task_names(db: StoreTransaction, steps: Collection[Step]) -> Op[dict[str, tuple[str, ...]]]:
    """For each of these steps' tasks, every name that its code or the workers know it by, the current one first."""
    by_name = any(step.aliases is None for step in steps)  # only the workers' definitions can list its aliases
    known = yield from definitions(db, None if by_name else {step.task for step in steps})
    names: dict[str, tuple[str, ...]] = {}
    for task, aliases in {(step.task, step.aliases or ()) for step in steps}:
        current = known[task].name if task in known else task
        names[task] = tuple(dict.fromkeys((current, task, *aliases, *_aliases(known, current), *names.get(task, ()))))
    return names


def _aliases(tasks: Mapping[str, Definition], name: str) -> tuple[str, ...]:
    return tuple(alias for alias, task in tasks.items() if task.name == name != alias)


def live_profiles(db: StoreTransaction) -> Op[Collection[Profile]]:
    return (yield from profiles(db, (yield from beats(db)))).values()


def _is_served(db: StoreTransaction, task: str) -> Op[bool]:
    return any(task in profile.tasks for profile in (yield from live_profiles(db)))


def workers(db: StoreTransaction) -> Op[list[WorkerInfo]]:
    live = yield from beats(db)
    found = yield from profiles(db, live)
    running: dict[int, Counter[str]] = {holder: Counter() for holder in found}
    for group in (yield from db.running_groups()) if found else ():
        if group.holder in running:
            running[group.holder][group.task] += group.jobs
    infos = (worker_info(profile, live[holder], running[holder]) for holder, profile in found.items())
    return sorted(infos, key=lambda info: (info.started_at, info.id))


def slots_taken(jobs: Mapping[str, int], tasks: Mapping[str, Definition]) -> int:
    """By so many running jobs of each task. Their rows do not say how full each batch is, so all count as full."""
    sizes = {name: task.batch.size for name, task in tasks.items() if task.batch}
    return sum(-(-count // sizes.get(name, 1)) for name, count in jobs.items())


def worker_info(profile: Profile, latest: Beat, jobs: Mapping[str, int]) -> WorkerInfo:
    """`jobs` counts those that it holds, by task."""
    return WorkerInfo(
        id=profile.id,
        host=profile.host,
        pid=profile.pid,
        concurrency=profile.concurrency,
        tasks=tuple(sorted(profile.tasks)),
        queues=None if profile.queues is None else tuple(profile.queues),
        running=slots_taken(jobs, profile.rules or {}) + latest.abandoned,
        started_at=clock.to_datetime(profile.started_at),
        last_seen=clock.to_datetime(latest.at),
        draining=latest.draining,
        stalled=latest.stalled,
        abandoned=latest.abandoned,
    )
