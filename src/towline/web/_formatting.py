"""Numbers, times and payloads as people read them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import Any, Final
from zoneinfo import ZoneInfo

import msgspec

from towline._common import clock
from towline._common.text import period, plural
from towline._jobs.job import Job
from towline._jobs.job_error import cause_of

#: A page shows this many characters of a payload. The API has the rest.
_SHOWN: Final = 20_000

#: The time zone of whoever sent the current request.
zone: ContextVar[tzinfo] = ContextVar("zone", default=UTC)


def use_zone(name: str) -> None:
    try:
        zone.set(ZoneInfo(name) if name else UTC)
    except (KeyError, ValueError, OSError):
        zone.set(UTC)


def stamp(at: datetime, layout: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    try:
        return at.astimezone(zone.get()).strftime(layout)
    except OverflowError:  # within a day of the year 10,000
        return at.strftime(layout)


def zoned(text: str) -> str:
    """A sentence, with any time that it gives in UTC put in the viewer's zone."""

    def convert(found: re.Match[str]) -> str:
        try:
            return stamp(datetime.fromisoformat(f"{found[1]}Z"))
        except ValueError:  # a job's error may quote anything
            return found[0]

    return re.sub(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", convert, text)


def number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else f"{value:,.1f}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    for size, unit, part, small in ((86_400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if whole >= size:
            count, rest = whole // size, whole % size // part
            return f"{count:,} {unit} {rest} {small}" if rest and count < 10 else f"{count:,} {unit}"
    return f"{whole} s"


def relative(at: datetime, now: datetime) -> str:
    seconds = (now - at).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    size = f"{abs(seconds):.0f} s" if abs(seconds) < 10 else duration(abs(seconds))
    return f"{size} ago" if seconds > 0 else f"in {size}"


def pretty(value: object, limit: int = _SHOWN) -> str:
    """It stays JSON on a page, which would show a control character as Python writes it, since forms send it back."""
    text = _cut(msgspec.json.format(msgspec.json.encode(value), indent=2).decode(), limit)
    return re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)


def compact(value: object) -> str:
    return msgspec.json.encode(value).decode()


def transcript(values: Sequence[object]) -> str:
    """Live output. Texts that bring their own spaces, as a model's tokens do, run on; anything else gets a line."""
    texts = [value if isinstance(value, str) else compact(value) for value in values]
    runs_on = all(isinstance(value, str) for value in values) and any(text != text.strip() for text in texts)
    text = ("" if runs_on else "\n").join(texts)
    return text if len(text) <= _SHOWN else f"…{text[-_SHOWN:]}"


def summary(args: Mapping[str, object]) -> str:
    shown = islice(((name, value) for name, value in args.items() if name != "_celery"), 8)  # that is only headers
    pairs = (f"{_cut(name, 40)}={_cut(compact(value), 60)}" for name, value in shown)
    return _cut(" ".join(pairs), 160)


def timing(spec: str) -> str:
    """A schedule's cron expression as it is, or its interval in the largest unit that fits."""
    return f"every {period(float(spec.split()[1]))}" if spec.startswith("every ") else spec


def as_seen(job: Job) -> str:
    """How a form names a job, so that it is changed only if it is still as it was shown."""
    return f"{job.id}:{job.step}:{job.state}:{clock.instant(job.started_at, 'started_at') if job.started_at else 0}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "?")))


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


FILTERS: Final[dict[str, Callable[..., Any]]] = {
    "cause": cause_of,
    "as_seen": as_seen,
    "timing": timing,
    **{
        each.__name__: each
        for each in (number, plural, duration, relative, stamp, zoned, compact, transcript, pretty, summary, sentence)
    },
}
