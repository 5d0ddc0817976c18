"""The queue's depth and age and its schedules' lateness, for Prometheus."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from towline._common import clock
from towline._jobs.stats import Stats
from towline._ops.dashboard import Live
from towline._ops.schedules.health import Health
from towline._ops.schedules.ticking import Unticked
from towline._ops.stranded import Cause, Stranded

#: Each schedule is a series of its own, and there may be one for each of an application's users.
_MOST_SERIES: Final = 200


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
    _add_schedules(gauge, schedules)
    return generate_latest(registry)


def _add_schedules(gauge: Callable[..., Gauge], schedules: Sequence[Health]) -> None:
    """`gauge` makes one from its name, its meaning and its labels."""
    gauge("schedules_stalled", "Schedules that have stalled.").set(sum(bool(each.stall) for each in schedules))
    latest = max((each.late for each in schedules), default=0)
    gauge("schedules_most_late_seconds", "The greatest lateness of any schedule.").set(latest)
    late = gauge("schedule_late_seconds", "How long a tick has been due without becoming a job, or 0.", "schedule")
    stalled = gauge("schedule_stalled", "1 while its last job keeps it from ticking, and needs a look.", "schedule")
    succeeded = gauge("schedule_last_success_timestamp_seconds", "When a job of it last completed.", "schedule")
    for each in sorted(schedules, key=lambda each: (not each.in_code, not each.stall, -each.late))[:_MOST_SERIES]:
        late.labels(each.name).set(each.late)
        stalled.labels(each.name).set(bool(each.stall))
        if each.succeeded_at:
            succeeded.labels(each.name).set(each.succeeded_at / clock.SECOND)
