"""The JSON shapes that the command line and the HTTP API share. Instants are ISO 8601 in UTC; durations are seconds."""

from __future__ import annotations

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, TypeAlias

from towline._jobs.events import Event
from towline._jobs.job import Job, Report
from towline._jobs.job_error import JobError
from towline._jobs.stats import Counts, Stats, WorkerInfo
from towline._tasks.call import JobRef

Json: TypeAlias = dict[str, Any]


def instant(at: datetime | None) -> str | None:
    return None if at is None else at.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def error(error: JobError | None) -> Json | None:
    return None if error is None else asdict(error)


def ref(ref: JobRef[Any]) -> Json:
    return {"id": ref.id, "created": ref.created}


def job(job: Job) -> Json:
    return {
        "id": job.id,
        "state": job.state.value,
        "origin": job.origin,
        "task": job.task,
        "args": job.args,
        "step": job.step,
        "attempt": job.attempt,
        "output": job.output,
        "error": error(job.error),
        "progress": None if job.progress is None else asdict(job.progress),
        "queue": job.queue,
        "priority": job.priority,
        "key": job.key,
        "meta": job.meta,
        "worker": job.worker,
        "run_at": instant(job.run_at),
        "created_at": instant(job.created_at),
        "started_at": instant(job.started_at),
        "finished_at": instant(job.finished_at),
    }


def event(event: Event) -> Json:
    return {
        "name": event.name,
        "at": instant(event.at),
        "job_id": event.job_id,
        "task": event.task,
        "queue": event.queue,
        "step": event.step,
        "attempt": event.attempt,
        "worker": event.worker,
        "waited": event.waited,
        "duration": event.duration,
        "reason": event.reason,
        "error": error(event.error),
    }


def report(report: Report) -> Json:
    return asdict(report) | {"outcome": report.outcome.value}


def counts(counts: Counts) -> Json:
    return {
        "states": {state.value: number for state, number in counts.states.items()},
        "oldest_pending": counts.oldest_pending,
    }


def stats(stats: Stats) -> Json:
    return counts(stats) | {
        "queues": {name: counts(each) for name, each in stats.queues.items()},
        "tasks": {name: counts(each) for name, each in stats.tasks.items()},
        "paused": list(stats.paused),
    }


def worker(worker: WorkerInfo) -> Json:
    return {
        "id": worker.id,
        "host": worker.host,
        "pid": worker.pid,
        "concurrency": worker.concurrency,
        "running": worker.running,
        "tasks": list(worker.tasks),
        "queues": None if worker.queues is None else list(worker.queues),
        "started_at": instant(worker.started_at),
        "last_seen": instant(worker.last_seen),
    }
