"""Time as stores keep it: whole microseconds, counted from the Unix epoch for instants."""

from __future__ import annotations

import math
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import TypeAlias

from towline._common.errors import ConfigError, InvalidJob, TowlineError

Duration: TypeAlias = float | timedelta

SECOND = 1_000_000
DAY = 86_400 * SECOND
#: A delay or an instant at or past this never comes. The sum of two such values still fits in 64 bits.
FOREVER = 2**61

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _TICK


def seconds(value: object, name: str, *, zero: bool = True, error: type[TowlineError] = ConfigError) -> float:
    """Check a user's duration, which may be infinite, and give it in seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise error(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    if value < 0 or (value == 0 and not zero):
        raise error(f"{name} must be {'zero or more' if zero else 'more than zero'} seconds, not {value!r}")
    return float(value) if value < FOREVER else math.inf


def micros(duration: float) -> int:
    return round(min(duration * SECOND, FOREVER))


def instant(value: object, name: str) -> int:
    """Check a user's instant."""
    if not isinstance(value, datetime):
        raise InvalidJob(f"{name} must be a datetime, not {value!r}")
    if value.utcoffset() is None:
        raise InvalidJob(f"{name} has no time zone; give it one, as in datetime.now(UTC)")
    return max((value - _EPOCH) // _TICK, 1)


def day_or_instant(value: object, name: str, zone_name: str) -> int:
    """Check a user's instant, or a date, which stands for its midnight in that zone."""
    if not isinstance(value, date):
        raise InvalidJob(f"{name} must be a date or a datetime, not {value!r}")
    return instant(value if isinstance(value, datetime) else datetime.combine(value, time(), zone(zone_name)), name)


def day_or_time(given: object) -> date:
    """Read a date, or a time with its zone. The `ValueError` is the rest of a sentence that starts with its name."""
    with suppress(ValueError):
        return date.fromisoformat(str(given))
    with suppress(ValueError):
        if (at := datetime.fromisoformat(str(given))).utcoffset() is not None:
            return at
    raise ValueError("must be a date, such as 2030-01-31, or a time with its zone: 2030-01-31T09:00Z")


def due(delay: object, run_at: object) -> tuple[int, int | None]:
    """Check a `delay` and a `run_at`, of which one at most may be given."""
    if run_at is None:
        return (0 if delay is None else micros(seconds(delay, "delay", error=InvalidJob))), None
    if delay is not None:
        raise InvalidJob("give delay or run_at, not both")
    return 0, instant(run_at, "run_at")


def to_datetime(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(at, _LAST))


def zone(name: str | None) -> tzinfo:
    if not name or name == "UTC":  # needs no zone data, which a slim container image lacks
        return UTC
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def maybe_datetime(at: int | None) -> datetime | None:
    return None if at is None or at >= FOREVER else to_datetime(at)
