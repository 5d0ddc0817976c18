"""Very many schedules made at run time."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

from ..contestants import tenant_tasks as tasks
from ..harness import procfs
from ..harness.stores import Postgres
from ..harness.trial import PATIENCE, Failed
from . import fills

BATCH = 1_000
SOON = timedelta(seconds=3)


def _add(trial, client, ahead):
    """A yearly schedule for each tenant, which first ticks that long after it is made."""
    count = trial.settings.schedules
    with closing(trial.store.connect()) as connection:
        for start in range(0, count, BATCH):
            connection.execute("begin" if isinstance(trial.store, Postgres) else "begin immediate")
            for tenant in range(start, min(start + BATCH, count)):
                at = datetime.now(UTC) + ahead
                cron = f"{at.second} {at.minute} {at.hour} {at.day} {at.month} *"
                client.schedule(f"digest:{tenant}", tasks.digest.bind(tenant), cron=cron, tx=connection)
            connection.execute("commit")


def distant(trial, client):
    _add(trial, client, timedelta(days=180))


def due(trial, client):
    _add(trial, client, SOON)
    time.sleep(SOON.total_seconds())


def _start_worker(trial, fill):
    """On a copy of that fill. It returns once a plain job has started."""
    trial.store.reset(template=fills.kept(trial, trial.settings.schedules, fill))
    trial.observer.client.enqueue(tasks.plain.bind(0, 0))
    began, worker = time.monotonic(), trial.start("worker", also=["digest"])
    trial.started(1)
    return began, worker


def idle(trial):
    """The CPU that a worker and the server use while no schedule is due."""
    _, worker = _start_worker(trial, distant)
    trial.rest(trial.settings.seconds / 10)  # a new worker looks for jobs more often at first
    on_server = isinstance(trial.store, Postgres)
    backends = [pid for (pid,) in trial.store.query("select pid from pg_stat_activity")] if on_server else []

    def reading():
        return time.monotonic(), procfs.cpu_seconds([worker.pid]), procfs.cpu_seconds(backends)

    before = reading()
    trial.rest(trial.settings.seconds)
    seconds, worker_cpu, store_cpu = (end - start for start, end in zip(before, reading(), strict=True))
    trial.verify(1)
    metrics = {"cpu_pct": worker_cpu + store_cpu}
    if on_server:
        metrics |= {"workers_cpu_pct": worker_cpu, "store_cpu_pct": store_cpu}
    return {key: cpu / seconds * 100 for key, cpu in metrics.items()}


def tick(trial):
    """Every schedule is due as the worker starts. Plain jobs keep arriving until the last tick's job has started."""
    count = trial.settings.schedules
    began, _ = _start_worker(trial, due)
    client, samples = trial.observer.client, 0
    while not trial.events["ticked"]:
        if time.monotonic() > began + 3 * PATIENCE:
            raise Failed(f"some schedules had not ticked after {3 * PATIENCE} s")
        client.enqueue(tasks.plain.bind(time.monotonic(), 0))
        samples += 1
        trial.rest(0.05)
    trial.wait_until(lambda: len(trial.events["waited"]) == samples, "the plain jobs")
    trial.finished()
    trial.verify(count + samples + 1)
    [(end,)] = trial.events["ticked"]
    waits = [seconds * 1000 for (seconds,) in trial.events["waited"]]
    return {"total_s": end - began, "p50_ms": median(waits), "longest_ms": max(waits)}
