"""Taking turns."""

import random
import time
from statistics import median

import towline

from ..contestants import towline_tasks as tasks
from ..harness.trial import PATIENCE, check
from . import fills


def backlog(trial, client):
    fills.add(client, trial.settings.jobs, lambda _: tasks.fair.bind(0, "big"))


def fairness(trial):
    """How long a second tenant's jobs wait while one tenant's backlog keeps every slot busy."""
    samples, duration = trial.settings.samples, trial.settings.duration
    trial.store.reset(template=fills.kept(trial, trial.settings.jobs, backlog))
    client = trial.enter_context(towline.Client(trial.store.url))
    client.enqueue(tasks.fair.bind(0, "big"))  # connect before the clock starts
    trial.start("worker")
    trial.started(1)
    pauses, jobs = random.Random(0), []
    for _ in range(samples):
        trial.rest(pauses.uniform(3, 6) * duration)
        jobs.append(client.enqueue(tasks.fair.bind(time.monotonic(), "small")))
    trial.wait_until(lambda: len(trial.events["waited"]) == samples, "the second tenant's jobs")
    for job in jobs:
        client.wait(job, timeout=PATIENCE)
    check("the backlog outlasted the samples", len(list(client.jobs(state="pending", limit=1))), 1)
    waits = [seconds for (seconds,) in trial.events["waited"]]
    return {"p50_ms": median(waits) * 1000, "worst_durations": max(waits) / duration}
