"""A job's life as lines in order: its attempts, its checkpoints and whatever else happened. A template draws them."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Final, NamedTuple

from towline._jobs.events import Event
from towline._jobs.job import Job
from towline._ops.detail import Detail
from towline._ops.durable.view import CheckpointInfo


class Moment(NamedTuple):
    at: datetime
    step: int | None
    task: str | None
    words: str
    tone: str  # the state whose colour it has
    #: The stretch of time that its bar covers.
    start: datetime
    end: datetime
    event: Event | None = None
    seconds: float | None = None  # how long the attempt ran
    call: CheckpointInfo | None = None


class Line(NamedTuple):
    moment: Moment
    left: float  # where it lies in the job's life, out of 100
    width: float


_EVENTS: Final = {
    "job.enqueued": ("Enqueued", "pending"),
    "job.replaced": ("Replaced by a newer call", "pending"),
    "job.unblocked": ("Unblocked", "pending"),
    "job.started": ("Running", "running"),
    "job.completed": ("Completed", "completed"),
    "job.continued": ("Continued", "completed"),
    "job.fell_back": ("Fell back", "dead"),
    "job.failed": ("Failed", "retrying"),
    "job.reaped": ("Lost its worker", "retrying"),
    "job.rescheduled": ("Rescheduled", "scheduled"),
    "job.parked": ("Parked", "cancelled"),
    "job.woken": ("Woken by a message", "pending"),
    "job.released": ("Interrupted by shutdown", "cancelled"),
    "job.dead": ("Died", "dead"),
    "job.cancelled": ("Cancelled", "cancelled"),
    "job.skipped": ("Skipped, so its dependants go on", "cancelled"),
    "job.retried": ("Retried by request", "pending"),
}
_CALLS: Final = {
    ("once", "done"): "Saved",
    ("sleep", "waiting"): "Sleeping",
    ("sleep", "done"): "Slept",
    ("receive", "done"): "Received",
    ("receive", "timed_out"): "Timed out waiting for",
}
_TONES: Final = {"waiting": "blocked", "done": "completed", "timed_out": "retrying", "failed": "dead"}


def timeline(detail: Detail) -> list[Line]:
    end = detail.job.finished_at or detail.now
    saved = [_saved(detail.job, call, end) for call in detail.function.checkpoints] if detail.function else []
    moments = _merged(list(_events(detail.history, end)), saved)
    start = detail.history[0].at
    life = max((max(end, moments[-1].at) - start).total_seconds(), 1e-6)
    lines = []
    for moment in moments:
        width = min(max(100 * (moment.end - moment.start).total_seconds() / life, 1), 100)
        left = min(max(100 * (moment.end - start).total_seconds() / life - width, 0), 100 - width)
        lines.append(Line(moment, round(left, 2), round(width, 2)))
    return lines


def _events(history: list[Event], end: datetime) -> Iterator[Moment]:
    began = history[0].at
    for event in history:
        start, until, seconds = began if event.duration is not None else event.at, event.at, event.duration
        if event.name == "job.started":
            began = event.at
            if event is not history[-1]:
                continue  # the event that ended the attempt stands for all of it
            until, seconds = end, max((end - event.at).total_seconds(), 0)
        words, tone = _EVENTS.get(event.name, (event.name, "pending"))
        yield Moment(event.at, event.step, event.task, words, tone, start, until, event, seconds)


def _saved(job: Job, call: CheckpointInfo, end: datetime) -> Moment:
    words = _CALLS.get((call.kind, call.state)) or ("Waiting for" if call.state == "waiting" else "Ran")
    tone = "scheduled" if call.kind == "sleep" else _TONES[call.state]
    until = end if call.state == "waiting" else min(call.until or call.at, end)
    return Moment(call.at, job.step, job.task, words, tone, call.at, until, call=call)


def _merged(events: list[Moment], saved: list[Moment]) -> list[Moment]:
    """Each keeps its own order. A checkpoint comes before an attempt that ended at the same time, as its maker."""
    moments, ahead = list[Moment](), saved[::-1]
    for event in events:
        ends_attempt = event.seconds is not None and event.at == event.end
        while ahead and moments and (ahead[-1].at < event.at or (ends_attempt and ahead[-1].at == event.at)):
            moments.append(ahead.pop())
        moments.append(event)
    return moments + ahead[::-1]
