"""The JSON that the command line and the HTTP API share. Instants are ISO 8601 in UTC; durations are seconds."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

import msgspec

from towline._jobs import events
from towline._jobs.job_error import JobError


class Event(msgspec.Struct):
    """The fields of an event that a job's history keeps."""

    name: str
    at: datetime
    job_id: int
    task: str
    queue: str
    step: int
    attempt: int
    worker: str | None
    waited: float | None
    duration: float | None
    reason: str | None
    error: JobError | None
    old_args: dict[str, Any] | None


def dumps(value: object) -> str:
    """The result is all ASCII, so it is safe on a terminal too."""
    return json.dumps(value, default=lambda each: _instant(each) if isinstance(each, datetime) else fields(each))


def fields(value: Any) -> dict[str, Any]:
    """The fields of a dataclass or a struct, by name."""
    shape = Event if isinstance(value, events.Event) else value
    names = getattr(shape, "__struct_fields__", None) or shape.__dataclass_fields__
    return {name: getattr(value, name) for name in names}


def _instant(at: datetime) -> str:
    # Unlike msgspec's, this always has its microseconds, so instants sort as text.
    return at.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
