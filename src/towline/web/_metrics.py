"""The queue's depth and age, in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final

from towline._jobs.stats import Stats
from towline.web._reads import Pulse
from towline.web._source import Counted

MEDIA_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(counted: Counted[Stats], pulse: Pulse) -> str:
    queues, tasks = counted.value.queues, counted.value.tasks
    lines = [
        *_gauge(
            "queue_jobs",
            "Jobs by queue and state.",
            (({"queue": q, "state": state}, n) for q, counts in queues.items() for state, n in counts.states.items()),
        ),
        *_gauge(
            "task_jobs",
            "Jobs by task and state.",
            (({"task": t, "state": state}, n) for t, counts in tasks.items() for state, n in counts.states.items()),
        ),
        *_gauge(
            "queue_oldest_pending_seconds",
            "How long the oldest pending job has been due, or 0.",
            (({"queue": queue}, counts.oldest_pending or 0) for queue, counts in queues.items()),
        ),
        *_gauge(
            "queue_paused",
            "1 while the queue is paused.",
            (({"queue": queue}, int(queue in pulse.paused)) for queue in sorted({*queues, *pulse.paused})),
        ),
        *_gauge("workers", "Live workers.", [({}, len(pulse.workers))]),
        *_gauge(
            "slots", "The live workers' concurrency, summed.", [({}, sum(each.concurrency for each in pulse.workers))]
        ),
        *_gauge("counts_age_seconds", "How long ago the jobs were counted.", [({}, round(counted.age, 3))]),
    ]
    return "\n".join([*lines, ""])


def _gauge(name: str, meaning: str, samples: Iterable[tuple[dict[str, str], float]]) -> Iterator[str]:
    yield f"# HELP towline_{name} {meaning}"
    yield f"# TYPE towline_{name} gauge"
    for labels, value in samples:
        pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
        yield f"towline_{name}{{{pairs}}} {value}" if pairs else f"towline_{name} {value}"
