"""What a manager and its workers say to each other."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from towline._db.address import Address
from towline._manager.metrics import Readings
from towline._manager.plan import Plan
from towline._ops.fleet import Definition


class _Message(msgspec.Struct, tag=True):
    pass


class Boot(_Message):
    plan: Plan
    #: The lowest that no living worker has. It tells apart workers that were given one id.
    number: int


#: Each stops claiming. Running jobs then have for ever, the shutdown timeout, or no time at all.
Order: TypeAlias = Literal["retire", "stop", "hurry"]


class Backoff(msgspec.Struct):
    """The parts of a task's `Retry` that bear on a crash."""

    delay: float
    multiplier: float
    max_delay: float
    jitter: float
    max_crashes: int


class Hello(_Message, kw_only=True):
    """All that a manager knows of the application, which it never imports. It comes before any claim."""

    holder: int
    address: Address
    notify: str | bool | None
    concurrency: int
    queues: list[str] | None
    shutdown_timeout: float
    tasks: dict[str, Definition]
    retries: dict[str, Backoff]


class Status(_Message):
    healthy: bool
    running: int
    readings: Readings


class Leaving(_Message):
    """It has begun to drain of its own accord, and should be replaced."""

    why: str


class Refused(_Message):
    """It could not start."""

    error: str
    #: Whether that is a traceback, and not one of our own messages.
    unexpected: bool


News: TypeAlias = Hello | Status | Leaving | Refused
