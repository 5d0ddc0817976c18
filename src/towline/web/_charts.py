"""The geometry of the overview's charts. A template draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Final, NamedTuple

from towline._common import clock
from towline._ops.activity import MINUTE, Activity
from towline.web._formatting import duration, number, stamp

#: For each period, how many bars it has and how many minutes each covers.
PERIODS: Final = {"hour": (60, 1), "day": (72, 20)}


class Bar(NamedTuple):
    height: float  # out of 100
    label: str


class Chart(NamedTuple):
    name: str
    title: str
    figure: str
    caption: str
    top: str
    bars: list[Bar]


def charts(minutes: Mapping[int, Activity], now: datetime, period: str) -> list[Chart]:
    count, width = PERIODS[period]
    span = width * MINUTE
    first = clock.instant(now, "now") // span - count + 1
    buckets = [Activity() for _ in range(count)]
    for at, activity in minutes.items():
        if 0 <= (index := at // span - first) < count:
            buckets[index] += activity
    total = sum(buckets, Activity())
    times = [stamp(clock.to_datetime((first + index) * span), "%H:%M %Z") for index in range(count)]
    each = "a minute" if width == 1 else f"in {width} min"

    def draw(values: Sequence[float], show: Callable[[float], str], least: float) -> tuple[str, list[Bar]]:
        top = _round_up(max(*values, least))
        return show(top), [
            Bar(round(max(100 * value / top, 1.5), 1) if value else 0, f"{time}: {show(value)}")
            for time, value in zip(times, values, strict=True)
        ]

    def counted(value: float) -> str:
        return f"{number(value)} {each}"

    ended = total.succeeded + total.failed
    return [
        Chart(
            "throughput",
            "Throughput",
            number(total.succeeded),
            "steps succeeded",
            *draw([bucket.succeeded for bucket in buckets], counted, 10),
        ),
        Chart(
            "failures",
            "Failures",
            number(total.failed),
            f"failed, {total.failed / ended:.1%} of attempts" if total.failed else "attempts failed",
            *draw([bucket.failed for bucket in buckets], counted, 10),
        ),
        Chart(
            "waiting",
            "Waiting time",
            duration(_mean_wait(total)) if total.started else "0",
            "on average, from due to started" if total.started else "jobs started",
            *draw([_mean_wait(bucket) for bucket in buckets], duration, 0.01),
        ),
    ]


def _mean_wait(activity: Activity) -> float:
    return activity.waited / activity.started / clock.SECOND if activity.started else 0


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)
