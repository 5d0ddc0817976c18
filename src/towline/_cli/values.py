"""Reading one value as people write it: as text in a flag or a variable, or typed in TOML.

Each reader raises `ValueError` with the rest of a sentence that starts with the value's name.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Final, TypeAlias

from towline._common.checks import check_name, check_queue
from towline._db.address import parse
from towline._manager.scaling import Range

Reader: TypeAlias = Callable[[object], Any]

_SECONDS: Final = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_BYTES: Final = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "i", "ib")
}
_YES: Final = ("true", "yes", "on", "1")
_NO: Final = ("false", "no", "off", "0")


def whole(least: int, most: int | None = None) -> Reader:
    def read(value: object) -> int:
        if found := re.fullmatch(r"([+-]?[0-9]{1,18})(\.0)?", str(value).strip()):
            value = int(found[1])
        if type(value) is not int or value < least or (most is not None and value > most):
            raise ValueError(f"must be a whole number from {least} {'up' if most is None else f'to {most}'}")
        return value

    return read


def number(value: object) -> float:
    with suppress(ValueError):
        if 0 <= (found := float(str(value))) < math.inf:
            return found
    raise ValueError("must be a finite number from 0 up")


def duration(value: object) -> float:
    seconds = _quantity(value, _SECONDS)
    if seconds is None:
        raise ValueError("must be a number of seconds, or a duration such as 500ms, 30s, 5m, 2h or 1d")
    return seconds


def interval(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError("must be more than zero")
    return seconds


def moment(value: object) -> datetime:
    try:
        at = datetime.fromisoformat(str(value))
    except ValueError:
        at = None
    if at is None or at.utcoffset() is None:
        raise ValueError("must be a time with its zone, such as 2030-01-31T09:00Z or 2030-01-31T09:00+01:00")
    return at


def instant(value: object) -> datetime:
    """A moment, or how long ago. A bare number could be either, so it is refused."""
    try:
        if (seconds := _quantity(value, _SECONDS)) is not None and str(value).strip()[-1].isalpha():
            return datetime.now(UTC) - timedelta(seconds=seconds)
        return moment(value)
    except (ValueError, OverflowError):
        raise ValueError("must be an age, such as 15m or 2d, or a time with its zone: 2030-01-31T09:00Z") from None


def expiry(value: object) -> float | datetime:
    """A duration or a moment."""
    try:
        return interval(value) if _quantity(value, _SECONDS) is not None else moment(value)
    except ValueError:
        raise ValueError(
            "must be a duration above zero, such as 15m, or a time with its zone: 2030-01-31T09:00Z"
        ) from None


def size(least: int) -> Reader:
    def read(value: object) -> int:
        count = _quantity(value, _BYTES)
        if count is None or count < least:
            raise ValueError(f"must be a size such as 512MB or 2GB, of at least {least:,} bytes")
        return int(count)

    return read


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _YES + _NO:
        raise ValueError("must be true or false")
    return word in _YES


def one_of(*choices: str) -> Reader:
    def read(value: object) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError(f"must be {', '.join(choices[:-1])} or {choices[-1]}")
        return word

    return read


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a string that is not empty")
    return value.strip()


def name(value: object) -> str:
    return check_name(text(value), "it")


def queues(value: object) -> tuple[str, ...]:
    """A list, or one string with commas."""
    items = [each for each in value.split(",") if each.strip()] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not items or not all(isinstance(each, str) for each in items):
        raise ValueError('must be one or more names, as in ["default", "mail"]')
    return tuple(dict.fromkeys(check_queue(text(each), "it") for each in items))


def url(value: object) -> str:
    parse(given := text(value))
    return given


def notifier(value: object) -> str | bool:
    if isinstance(value, str) and "://" in value:
        # Refuse a malformed URL, whatever its scheme: `towline config` could not find and hide the password in it.
        parse(f"redis://{value.partition('://')[2]}")
        return value.strip()
    try:
        return switch(value)
    except ValueError:
        raise ValueError("must be a redis://, nats:// or postgresql:// URL, or false for polling alone") from None


def processes(value: object) -> Range:
    written = str(value).strip().lower()
    found = re.fullmatch(r"([0-9]{1,4})(?:\s*\.\.\s*([0-9]{1,4}))?", "2..8" if written == "auto" else written)
    if not found or not 0 < (least := int(found[1])) <= (most := int(found[2] or found[1])):
        raise ValueError("must be a number from 1 up, a rising range such as 2..8, or auto")
    return Range(least, most)


def _quantity(value: object, units: Mapping[str, float]) -> float | None:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]*)?(?:e-[0-9]+)?|\.[0-9]+)\s*([a-z]*)", str(value).strip().lower())
    return float(found[1]) * units[found[2]] if found and found[2] in units else None
