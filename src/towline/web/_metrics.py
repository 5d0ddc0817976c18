"""The queue's depth and age, for Prometheus."""

from __future__ import annotations

from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from towline._jobs.stats import Stats
from towline._ops.dashboard import Live
from towline._ops.schedules.health import Health
from towline._ops.schedules.ticking import Unticked
from towline._ops.stranded import Cause, Stranded
from towline.web import _schedule_metrics


def exposition(
    stats: Stats, age: float, live: Live, schedules: list[Health], found: list[Stranded], unticked: list[Unticked]
) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"towline_{name}", meaning, labels, registry=registry)

    for label, groups in (("queue", stats.queues), ("task", stats.tasks)):
        jobs = gauge(f"{label}_jobs", f"Jobs by {label} and state.", label, "state")
        for name, counts in groups.items():
            for state, count in counts.states.items():
                jobs.labels(name, state).set(count)
    oldest = gauge("queue_oldest_pending_seconds", "How long the oldest pending job has been due, or 0.", "queue")
    for queue, counts in stats.queues.items():
        oldest.labels(queue).set(counts.oldest_pending or 0)
    paused = gauge("queue_paused", "1 while the queue is paused.", "queue")
    for queue in sorted({*stats.queues, *live.paused}):
        paused.labels(queue).set(queue in live.paused)
    stranded = gauge("stranded_jobs", "Jobs that will not run until someone acts, by cause.", "cause")
    for cause in get_args(Cause):
        stranded.labels(cause).set(sum(each.jobs for each in found if each.diagnosis.cause == cause))
    gauge("unticked_schedules", "Schedules that no worker ticks.").set(sum(each.schedules for each in unticked))
    gauge("workers", "Live workers.").set(len(live.workers))
    gauge("slots", "The live workers' concurrency, summed.").set(sum(each.concurrency for each in live.workers))
    gauge("counts_age_seconds", "How long ago the jobs were counted.").set(round(age, 3))
    _schedule_metrics.add(gauge, schedules)
    return generate_latest(registry)
