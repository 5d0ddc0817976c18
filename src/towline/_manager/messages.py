"""What a manager and its workers say to each other."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from towline._db.address import Address
from towline._jobs.policy import Policy
from towline._manager.plan import Plan
from towline._ops.fleet import Definition
from towline._worker.processes.sources import Sources


class _Message(msgspec.Struct, tag=True):
    pass


class Boot(_Message):
    plan: Plan
    number: int  # the lowest that is free; it is appended to the worker's id, if one was given
    #: The fingerprints of its fleet's tasks, which it must have too. None for the first since a reload.
    tasks: dict[str, str] | None


#: Each stops claiming. Running jobs then have for ever, the shutdown timeout, or no time at all.
Order: TypeAlias = Literal["retire", "stop", "hurry"]


class Code(_Message):
    """What the first worker since a reload imported, sent before it starts. Those added later import the same."""

    sources: Sources
    tasks: dict[str, str]  # each one's fingerprint


class Hello(_Message, kw_only=True):
    """What a manager needs to know of the application, which it never imports. It comes before any claim."""

    holder: int  # the number that marks this worker's claims in the store
    address: Address
    notify: str | bool | None
    concurrency: int
    queues: list[str] | None
    shutdown_timeout: float
    tasks: dict[str, Definition]
    policies: dict[str, Policy]
    files_changed: bool  # since its fleet's code was read from them


class Status(_Message):
    why_unhealthy: str | None = None
    running: int = 0
    metrics: str = ""


class Leaving(_Message):
    """The worker has begun to drain of its own accord, and should be replaced."""

    why: str


class Died(_Message):
    job_id: int


class BurstFailed(_Message):
    """The burst is over with jobs left, and another worker would do no better."""

    error: str


class StartFailed(_Message):
    error: str
    traceback: str | None = None  # for an error that is not one of ours


Report: TypeAlias = Code | Hello | Status | Leaving | Died | BurstFailed | StartFailed
