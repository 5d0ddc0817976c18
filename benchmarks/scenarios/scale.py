"""Towline with a great deal in the store, or in the worker."""

from contextlib import closing

import towline

from ..contestants import towline_tasks as tasks
from ..harness import procfs
from ..harness.trial import check
from . import fills
from .basic import timed_drain


def crowded(trial):
    """A drain in a copy of a store that holds a crowd of other jobs."""
    recipe = [trial.setting(name) for name in ("kind", "crowd", "task", "jobs", "partitions")]
    trial.store.reset(template=fills.kept(trial, recipe, fills.crowd))
    if trial.setting("snapshot"):
        reader = trial.enter_context(closing(trial.store.sibling(trial.store.name)))
        reader.query("begin isolation level repeatable read")
        reader.query("select 1 from towline_jobs limit 1")
    count = trial.settings.jobs
    metrics = timed_drain(trial, count)
    trial.verify(count)
    if kind := trial.setting("kind"):
        tasks_found = trial.observer.client.stats().tasks
        crowd = sum(sum(tasks_found[task].states.values()) for task in tasks_found.keys() & trial.observer.BYSTANDERS)
        check(f"the {kind} crowd is there", crowd >= trial.settings.crowd, True)
    return metrics


def sleepers(trial):
    """One worker holds every job at once, all of them asleep."""
    count = trial.settings.jobs
    trial.set_up()
    with towline.Client(trial.store.url) as client:
        fills.add(client, count, tasks.maker(trial.settings))
    worker = trial.start("worker", concurrency=count, expected=count)
    trial.started(count)
    trial.rest(trial.settings.seconds / 2)
    connections = trial.store.connections(worker.pid)
    trial.rest(trial.settings.seconds / 2)
    trial.finished()
    trial.verify(count)
    return {"rss_mb": procfs.peak_rss_mb(worker.pid), "connections": connections}
