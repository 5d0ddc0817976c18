"""When a recurring job's ticks fall.

cronsim is asked only about wall-clock times, with no zone. Turning those into instants is done here, by Debian
cron's rule. A job at a fixed time runs once: at the jump if the clocks skip that time, and the first time round if
they repeat it. A job with `*` for its hour or minute runs whenever the clocks really show a matching time.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import count
from typing import Literal, TypeAlias, get_args

import msgspec

from towline._common import clock
from towline._common.checks import check_flag, check_name
from towline._common.errors import ConfigError, InvalidJob, warn
from towline._common.stored import digest
from towline._common.text import brief, suggest
from towline._tasks import codec, graph
from towline._tasks.call import Call
from towline._tasks.step import Step

Missed: TypeAlias = Literal["skip", "latest", "all"]

#: The size of the largest call that a schedule made at run time may have, since they are read in batches.
LARGEST_CALL = 2**16

_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
#: The fields of an expression, from last to first, and how many values each has.
_FIELDS = {"weekday": 7, "month": 12, "day": 31, "hour": 24, "minute": 60, "second": 60}
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class _Interval:
    period: int

    def after(self, instant: int) -> int | None:
        return self.at_or_before(instant) + self.period

    def at_or_before(self, instant: int) -> int:
        return instant - instant % self.period

    def all_after(self, instant: int) -> Iterator[int]:
        return count(self.at_or_before(instant) + self.period, self.period)


@dataclass(frozen=True)
class _Cron:
    """Works in whole seconds, apart from its public methods."""

    expression: str
    zone: tzinfo

    def after(self, instant: int) -> int | None:
        return _after(self, instant // clock.SECOND)

    def at_or_before(self, instant: int) -> int | None:
        return _at_or_before(self, instant // clock.SECOND)

    def all_after(self, instant: int) -> Iterator[int]:
        """Far quicker than `after` again and again, since every day without a clock change has the same times."""
        from cronsim import CronSim

        fields, day = CronSim(self.expression, _EPOCH), timedelta(days=1)
        times = sorted(3600 * h + 60 * m + s for h in fields.hours for m in fields.minutes for s in fields.seconds)
        with suppress(OverflowError):  # the calendar is about to end
            start = self._wall(instant // clock.SECOND) - 2 * day
            for midnight in CronSim(" ".join(["0", "0", *self.expression.split()[-3:]]), start):
                begins, ends = self._instants(midnight), self._instants(midnight + day)
                if begins[0] == begins[1] == ends[0] - 86_400 == ends[1] - 86_400:
                    for time in times:
                        if (at := (begins[0] + time) * clock.SECOND) > instant:
                            yield (instant := at)
                else:
                    while (tick := self.after(instant)) is not None and tick <= max(ends) * clock.SECOND:
                        yield (instant := tick)

    def _after(self, now: int) -> int | None:
        found: list[int] = []
        for ticks in self._ticks(now, reverse=False):
            found += [tick for tick in ticks if tick > now]
            if ticks[0] > now:
                break
        return min(found) * clock.SECOND if found else None

    def _at_or_before(self, now: int) -> int | None:
        found: list[int] = []
        for ticks in self._ticks(now, reverse=True):
            found += [tick for tick in ticks if tick <= now]
            if ticks[-1] <= now:
                break
        return max(found) * clock.SECOND if found else None

    def _ticks(self, now: int, *, reverse: bool) -> Iterator[list[int]]:
        """For each matching wall-clock time, its one or two instants. It goes forward from `now`, or in `reverse`."""
        from cronsim import CronSim

        minute, hour = self.expression.split()[-5:-3]
        fixed = not (minute.startswith("*") or hour.startswith("*"))
        try:
            wall = self._wall(now)
            # In a repeated hour, times on both sides of the present one can lie ahead, or behind.
            first, second = self._instants(wall)
            start = wall + (now - first + 1) * _SECOND if reverse else wall - (second - now) * _SECOND
            for wall in CronSim(self.expression, start, reverse=reverse):
                first, second = self._instants(wall)
                if first <= second:
                    yield [first] if fixed else [first, second]
                elif fixed:  # the clocks skip this time, so find the instant at which they jump
                    yield [second + bisect_left(range(second, first), wall, key=self._wall)]
        except OverflowError:  # the calendar has ended
            return

    def _wall(self, at: int) -> datetime:
        return (_EPOCH + at * _SECOND).replace(tzinfo=UTC).astimezone(self.zone).replace(tzinfo=None, fold=0)

    def _instants(self, wall: datetime) -> tuple[int, int]:
        """A wall-clock time's instant by the zone's offset before a clock change, and by its offset after.

        They are equal for an ordinary time, ascending for one that is repeated, and descending for one that is skipped.
        """
        local = wall.replace(tzinfo=self.zone)
        return int(local.timestamp()), int(local.replace(fold=1).timestamp())


# Schedules that tick together mostly ask the same questions.
_after, _at_or_before = lru_cache(1024)(_Cron._after), lru_cache(1024)(_Cron._at_or_before)


@dataclass(frozen=True)
class Schedule:
    name: str
    step: Step
    missed: Missed
    overlap: bool
    zone: str
    spec: str
    _ticks: _Interval | _Cron
    aliases: tuple[str, ...]  # the default names that it had under its task's older names
    offset: int = 0  # added to each tick
    beside: tuple[str, ...] = ()  # some of its registry's tasks, by which a worker that runs that registry is known

    def after(self, instant: int) -> int | None:
        """The first tick that is strictly later."""
        tick = self._ticks.after(instant - self.offset)
        return None if tick is None else tick + self.offset

    def all_after(self, instant: int) -> Iterator[int]:
        """Every tick that is strictly later, in order."""
        return (tick + self.offset for tick in self._ticks.all_after(instant - self.offset))

    def at_or_before(self, instant: int) -> int | None:
        """The last tick that is not later."""
        tick = self._ticks.at_or_before(instant - self.offset)
        return None if tick is None else tick + self.offset


def cron(expression: str, call: Call[object], tz: object, name: str | None, missed: Missed, overlap: bool) -> Schedule:
    from cronsim import CronSimError

    if not isinstance(expression, str):
        raise ConfigError(f'a cron expression is a string such as "30 2 * * *", not {brief(expression)}')
    spec = " ".join(expression.split())
    fields = _SHORTHANDS.get(spec.lower(), spec)
    problem = f"{brief(spec)} is not a cron expression"
    if len(fields.split()) not in (5, 6):
        raise ConfigError(
            f"{problem}: give minute, hour, day, month and weekday, or a shorthand such as @daily."
            + suggest(spec, _SHORTHANDS)
        )
    zone_name, zone = _zone(tz)
    ticks = _Cron(fields, zone)
    try:
        first = ticks.after(0)
    except (CronSimError, ValueError) as error:
        raise ConfigError(f"{problem}: {str(error).lower()}") from None
    if first is None:
        raise ConfigError(f"the cron expression {spec!r} matches no date")
    _warn_of_long_steps(spec, fields.split())
    return _schedule(call, name, missed, overlap, zone_name, spec, ticks)


def every(seconds: clock.Duration, call: Call[object], name: str | None, missed: Missed, overlap: bool) -> Schedule:
    period = clock.micros(clock.seconds(seconds, "a schedule's interval", zero=False))
    if not 1000 <= period < clock.FOREVER:
        raise ConfigError(f"a schedule's interval must be finite and at least a millisecond, not {seconds!r}")
    return _schedule(call, name, missed, overlap, "UTC", f"every {period / clock.SECOND:.15g} s", _Interval(period))


def at_run_time(
    name: str,
    call: Call[object],
    expression: str | None,
    seconds: clock.Duration | None,
    tz: object,
    missed: Missed,
    overlap: bool,
    spread: clock.Duration,
) -> Schedule:
    name = check_name(name, "a schedule's name", ConfigError)
    if expression is not None and seconds is None:
        made = cron(expression, call, tz, name, missed, overlap)
    elif seconds is not None and expression is None:
        made = replace(every(seconds, call, name, missed, overlap), zone=_zone(tz)[0])
    else:
        raise ConfigError('give a schedule either cron=, as in "30 2 * * *", or every=, in seconds')
    if graph.size(made.step) > LARGEST_CALL:
        raise InvalidJob(
            f"a schedule's call may take up to {LARGEST_CALL // 1024} KiB; pass ids in place of large values"
        )
    within = clock.micros(clock.seconds(spread, "spread"))
    if within > 366 * clock.DAY:
        raise ConfigError(f"spread must be a year at most, not {brief(spread)}")
    # In whole seconds where there are enough of them, so that schedules still tick in batches.
    unit = clock.SECOND if within >= 10 * clock.SECOND else 1000
    return replace(made, offset=int(digest(name.encode(), 8), 16) % max(within // unit, 1) * unit)


def restore(name: str, step: Step, missed: Missed, overlap: bool, zone: str, spec: str, offset: int) -> Schedule:
    """From what a store keeps of one. Raises `ConfigError` if this machine lacks its time zone."""
    return Schedule(name, step, missed, overlap, zone, spec, _ticks(spec, zone), (), offset)


@lru_cache(4096)
def _ticks(spec: str, zone_name: str) -> _Interval | _Cron:
    _, zone = _zone(zone_name)
    if spec.startswith("every "):
        return _Interval(clock.micros(float(spec.split()[1])))
    return _Cron(_SHORTHANDS.get(spec.lower(), spec), zone)


def _schedule(
    call: object, name: str | None, missed: Missed, overlap: bool, zone: str, spec: str, ticks: _Interval | _Cron
) -> Schedule:
    if not isinstance(call, Call):
        raise ConfigError(f"a schedule takes a call, as in task.bind(), not {brief(call)}")
    step = call._step
    if step.delay or step.run_at is not None:
        raise ConfigError(f"the schedule decides when {step.task} runs; take delay and run_at off its call")
    graph.check([step])
    if any(isinstance(blocker, int) for each in graph.walk([step]) for blocker in each.blockers):
        raise ConfigError(f"the schedule of {step.task} waits on a stored job, which will not be there for every tick")
    if missed not in get_args(Missed):
        raise ConfigError(f'missed must be "skip", "latest" or "all", not {brief(missed)}')
    check_flag(overlap, "overlap")
    tasks = (step.task, *(call._task._aliases if call._task else ()))
    name, *aliases = [_default_name(task, step) for task in tasks] if name is None else [name]
    name = check_name(name, "a schedule's name=", ConfigError)
    return Schedule(name, step, missed, overlap, zone, spec, ticks, tuple(aliases))


def _warn_of_long_steps(spec: str, fields: list[str]) -> None:
    for field, (name, size) in zip(reversed(fields), _FIELDS.items(), strict=False):
        if (step := max(map(int, re.findall(r"/(\d+)", field)), default=0)) > size:
            warn(
                f"the cron expression {spec!r} does not tick every {step} {name}s: a step starts again after the "
                f"field's {size} values, so this one matches only the first. For a fixed interval, use every(...)"
            )


def _default_name(task: str, step: Step) -> str:
    """It leaves the timing out, so that a schedule whose expression changes in a deploy stays the same schedule."""
    args = codec.plain(step.args)
    return f"{task}-{digest(_canonical(args), 4)}" if args else task


def _canonical(value: object) -> bytes:
    """The same bytes in every process. Arrays are sorted as well as objects, since an array may have been a set."""
    if isinstance(value, dict):
        return b"{%b}" % b",".join(sorted(_canonical(key) + _canonical(item) for key, item in value.items()))
    if isinstance(value, list):
        return b"[%b]" % b",".join(sorted(map(_canonical, value)))
    return msgspec.json.encode(value)


def _zone(tz: object) -> tuple[str, tzinfo]:
    if tz is None or tz is UTC or tz == "UTC":
        return "UTC", UTC
    import zoneinfo

    name = tz.key if isinstance(tz, zoneinfo.ZoneInfo) else tz
    if not isinstance(name, str):
        raise ConfigError(f'tz must be a zone\'s name, such as "Europe/Berlin", not {brief(tz)}')
    try:
        return name, zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = zoneinfo.available_timezones()
        spelled = {each.lower(): each for each in known}.get(name.lower(), name)
        hint = suggest(spelled, known) or ' Give its name, such as "Europe/Berlin".'
        if not known:
            hint = " This system has no zone data: pip install tzdata."
        raise ConfigError(f"there is no time zone {brief(name)}.{hint}") from None
