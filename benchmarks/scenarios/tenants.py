"""Flow control with very many tenants, queues or tasks, and over a slow link."""

import random
import time

from ..contestants import tenant_tasks as tasks
from ..harness.trial import PATIENCE, check
from . import fills
from .basic import percentiles, timed_drain
from .distance import slow_link


def backlog(trial, client):
    fills.add(client, trial.setting("crowd", 0), lambda number: tasks.trickle.bind(number).using(priority=1))
    fills.add(client, trial.settings.jobs, tasks.maker(trial.settings))


def drain(trial):
    """One worker empties a backlog. With `link_ms` it reaches the store through a proxy, which the runner does not."""
    count, crowd = trial.settings.jobs, trial.setting("crowd")
    recipe = [trial.setting(name) for name in ("task", "jobs", "tenants", "queues", "crowd")]
    trial.store.reset(template=fills.kept(trial, recipe, backlog))
    url, measured = slow_link(trial)
    metrics = timed_drain(trial, count, url=url)
    trial.verify(count)
    if crowd:
        states = trial.observer.client.stats().tasks["trickle"]
        check("the throttled backlog moved, and outlasted the drain", states["completed"] * states["pending"] > 0, True)
    return metrics | measured


def _one_each(trial, client):
    """A job for each of the crowd's tenants. They have the even numbers, so that newcomers fall among them."""
    fills.add(client, trial.settings.crowd, lambda number: tasks.rationed.bind(0, 2 * number))


def throttled(trial, client):
    """Each tenant has spent its rate, and has another job waiting, which a worker has seen."""
    for _ in range(2):
        _one_each(trial, client)
    client.enqueue(tasks.rationed.bind(0, -2), priority=-1)  # its turn comes after all of theirs
    count = trial.settings.crowd + 1
    worker = trial.start("worker", concurrency=1_000, expected=count)
    trial.started(count)
    worker.terminate()
    worker.wait(PATIENCE)
    trial.events.clear()


def newcomer(trial):
    """From enqueue to start, for the first jobs of new tenants. Without a crowd, for plain jobs in an empty store.

    With `flood`, every throttled tenant enqueues once more just before, so the worker has yet to look at them.
    """
    samples, crowd, task = trial.settings.samples, trial.setting("crowd", 0), getattr(tasks, trial.settings.task)
    if crowd:
        trial.store.reset(template=fills.kept(trial, crowd, throttled))
    else:
        trial.set_up()
    client, chance = trial.observer.client, random.Random(0)
    client.enqueue(task.bind(0, -1))  # its start shows that the worker is up
    trial.start("worker", expected=samples + 1)
    trial.started(1)
    trial.rest(0.3)
    if trial.setting("flood"):
        _one_each(trial, client)
    for number in chance.sample(range(max(crowd, samples)), samples):
        trial.rest(chance.uniform(0.005, 0.025))
        client.enqueue(task.bind(time.monotonic(), 2 * number + 1))
    trial.started(samples + 1)
    trial.finished()
    check("jobs completed", trial.observer.succeeded(), (crowd + 1 if crowd else 0) + samples + 1)
    check("jobs still throttled", trial.observer.unfinished(), crowd * (2 if trial.setting("flood") else 1))
    return percentiles(trial, samples)
