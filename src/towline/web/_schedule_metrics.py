"""Each schedule's lateness and last success, for Prometheus."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from prometheus_client import Gauge

from towline._common import clock
from towline._ops.schedules.health import Health

#: Each schedule is a series of its own, and there may be one for each of an application's users.
_MOST_SERIES: Final = 200


def add(gauge: Callable[..., Gauge], schedules: Sequence[Health]) -> None:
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
