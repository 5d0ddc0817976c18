"""A worker's settings: those that users give, and the timings that only the sandbox and tests replace."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from towline._client.core import Core
from towline._jobs.events import Listener
from towline._tasks.middleware import Middleware
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Durations are seconds."""

    #: For each request to the store.
    request_timeout: float = 10.0
    #: A worker hardly waits for another transaction's lock. It does something else, and comes back.
    lock_wait: float = 0.1
    #: How long an aborted handler has to clean up before its job goes on without it.
    abort_grace: float = 1.0
    #: How long claims leave free slots to an admission or a promotion, whose jobs may have to go first.
    head_start: float = 0.05
    #: While there are jobs to claim, due times and blockers are checked no more often than this.
    promote_every: float = 0.05
    #: Claims resume after the last job that they took, and go back to the front of the index this often.
    rewind_every: float = 1.0
    #: With `prefetch`: the longest attempt that counts as short, and how long a job may wait for a slot.
    short_attempt: float = 0.1
    prefetch_wait: float = 0.25
    #: The longest that a read is put off because it keeps finding nothing.
    longest_throttle: float = 5.0
    #: The longest between two looks at a schedule made at run time that is waiting for its last job.
    longest_overlap_wait: float = 60.0
    #: Send one request at a time, so that the order of jobs does not depend on the machine's speed.
    one_at_a_time: bool = False
    #: How often to look for jobs that no wake-up announced: while wake-ups arrive, and while they do not.
    #: A worker's `poll_interval` takes the place of both.
    poll_when_listening: float = 5.0
    poll_when_not_listening: float = 0.25
    #: Without the store, a task under a limit is aborted after one lease, and any other after this many.
    leases_without_store: float = 10
    #: How long an aborted child process has to roll back and tidy up before it is killed.
    child_abort_grace: float = 0.25
    #: The least time that resources have to close.
    close_resources: float = 5.0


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
    prefetch: bool = False
    heartbeat_interval: float
    reap: bool
    reap_interval: float
    recovery: Retry
    require_middleware: Sequence[Middleware[Any]]
    listeners: Sequence[Listener]
    task_defaults: Mapping[str, Any]
    timings: Timings = Timings()
    #: The most child processes, whatever the concurrency.
    max_children: int = max(16, 2 * (os.cpu_count() or 1))
    #: Leave a failed handler's variables in its traceback, for a debugger.
    keep_frames: bool = False
