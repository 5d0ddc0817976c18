"""A worker's settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from towline._client.core import Core
from towline._jobs.events import Listener
from towline._tasks.middleware import Middleware
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry


@dataclass(frozen=True, kw_only=True)
class Config:
    """`Worker` says what each means. Durations are seconds."""

    client: Core
    registries: Sequence[Registry]
    concurrency: int
    queues: Sequence[str] | None
    id: str | None
    shutdown_timeout: float
    poll_interval: float | None
    next_job_delay: float
    heartbeat_interval: float
    reap: bool
    reap_interval: float
    recovery: Retry
    require_middleware: Sequence[Middleware[Any]]
    listeners: Sequence[Listener]
    task_defaults: Mapping[str, Any]
