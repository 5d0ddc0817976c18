"""Workers as the store knows them: what they can run, and whether they are alive.

A worker renews one record however many jobs it runs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from towline._drivers.contract import Op
from towline._model import clock
from towline._model.flow import Flow, Limit, Rate
from towline._model.stats import WorkerInfo
from towline._model.stored import write
from towline._store.contract import Unit


class Terms(NamedTuple):
    lease: int
    timeout: int | None


class Profile(msgspec.Struct, kw_only=True):
    """What one start of a worker says of itself, once."""

    id: str
    host: str
    pid: int
    concurrency: int
    tasks: dict[str, Terms]
    queues: list[str] | None
    schedules: dict[str, str]  # each one's version
    started_at: int = 0


class Beat(msgspec.Struct):
    fresh_for: int  # without another beat by then, it is no longer listed as live
    kind: str  # the same for workers that can run the same jobs
    at: int = 0


class Definition(msgspec.Struct, omit_defaults=True):
    """A task as the latest worker to start defines it, for those who do not have its code."""

    name: str  # an alias has its task's
    keep: int
    limit: Limit | None = None
    rate: Rate | None = None
    fair_by: str | None = None

    @property
    def flow(self) -> Flow | None:
        return Flow(self.name, self.limit, self.rate, self.fair_by) if self.limit or self.rate or self.fair_by else None


def join(unit: Unit, holder: int, profile: Profile, pulse: Beat, tasks: Mapping[str, Definition]) -> Op[None]:
    profile.started_at = yield from unit.now()
    yield from unit.lock_record("lock", "definitions")
    known = yield from unit.records("task", tasks)
    values = {name: write(task) for name, task in tasks.items()}
    if changed := {name: value for name, value in values.items() if name not in known or known[name].value != value}:
        yield from unit.put("task", changed)
    yield from beat(unit, holder, profile, pulse)


def beat(unit: Unit, holder: int, profile: Profile, pulse: Beat) -> Op[dict[int, Beat]]:
    """Renew every lease of one worker. Returns the live workers' beats."""
    name = str(holder)
    others = yield from beats(unit)
    lifetime = max((terms.lease for terms in profile.tasks.values()), default=0) + clock.DAY // 24
    yield from unit.put("beat", {name: write(pulse)}, lifetime)
    if holder not in others:  # its first, or its first for a while
        yield from unit.put("worker", {name: write(profile)})
    return others | {holder: pulse}


def leave(unit: Unit, holder: int) -> Op[None]:
    yield from unit.drop("beat", [str(holder)])
    yield from unit.drop("worker", [str(holder)])


def forget(unit: Unit) -> Op[None]:
    """Drop the profiles of workers whose last beat has expired."""
    names = (yield from unit.records("worker")).keys()
    if gone := names - (yield from unit.records("beat", names)).keys():
        yield from unit.drop("worker", gone)


def beats(unit: Unit) -> Op[dict[int, Beat]]:
    """Those of the live workers."""
    last = yield from last_beats(unit, None)
    now = yield from unit.now()
    return {holder: pulse for holder, pulse in last.items() if now <= pulse.at + pulse.fresh_for}


def last_beats(unit: Unit, names: Collection[str] | None) -> Op[dict[int, Beat]]:
    return {
        int(name): msgspec.structs.replace(msgspec.json.decode(record.value, type=Beat), at=record.at)
        for name, record in (yield from unit.records("beat", names)).items()
    }


def profiles(unit: Unit, holders: Collection[int]) -> Op[dict[int, Profile]]:
    records = yield from unit.records("worker", [str(holder) for holder in holders])
    return {int(name): msgspec.json.decode(record.value, type=Profile) for name, record in records.items()}


def definitions(unit: Unit, names: Collection[str] | None = None) -> Op[dict[str, Definition]]:
    records = yield from unit.records("task", names)
    return {name: msgspec.json.decode(record.value, type=Definition) for name, record in records.items()}


def workers(unit: Unit) -> Op[list[WorkerInfo]]:
    live = yield from beats(unit)
    found = yield from profiles(unit, live)
    running = dict.fromkeys(found, 0)
    for holding in (yield from unit.holdings()) if found else ():
        if holding.holder in running:
            running[holding.holder] += holding.jobs
    infos = (
        WorkerInfo(
            id=profile.id,
            host=profile.host,
            pid=profile.pid,
            concurrency=profile.concurrency,
            tasks=tuple(sorted(profile.tasks)),
            queues=None if profile.queues is None else tuple(profile.queues),
            running=running[holder],
            started_at=clock.to_datetime(profile.started_at),
            last_seen=clock.to_datetime(live[holder].at),
        )
        for holder, profile in found.items()
    )
    return sorted(infos, key=lambda info: (info.started_at, info.id))
