"""Prometheus counters and histograms, as a listener: `Worker(client, tasks, listeners=[Metrics()])`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from towline._db.extras import require
from towline._jobs.events import Event

if not TYPE_CHECKING:
    require("prometheus_client", "prometheus")

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram

__all__ = ["Metrics"]

# The library's own buckets end at ten seconds, and jobs do not.
_BUCKETS: Final = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)


class Metrics:
    """Counts what the workers and clients that list it do. Make one for each `registry`, and share it."""

    def __init__(self, registry: CollectorRegistry = REGISTRY, *, buckets: Sequence[float] = _BUCKETS) -> None:
        labels = ("queue", "task")
        self._jobs = Counter("towline_job_events", "What happened to jobs.", (*labels, "event"), registry=registry)
        self._workers = Counter("towline_worker_events", "What happened to workers.", ("event",), registry=registry)
        self._wait = Histogram(
            "towline_job_wait_seconds", "From due to started.", labels, registry=registry, buckets=buckets
        )
        self._duration = Histogram(
            "towline_job_duration_seconds", "How long attempts ran.", labels, registry=registry, buckets=buckets
        )

    def __call__(self, event: Event) -> None:
        """Count one event."""
        subject, _, what = event.name.partition(".")
        if subject == "worker":
            self._workers.labels(what).inc()
        elif subject == "job":
            self._jobs.labels(event.queue, event.task, what).inc()
            if event.waited is not None:
                self._wait.labels(event.queue, event.task).observe(event.waited)
            # An aborted attempt's duration also comes with the event that caused the abort, so it is counted there.
            if event.duration is not None and what not in ("aborted", "checkpointed"):
                self._duration.labels(event.queue, event.task).observe(event.duration)
