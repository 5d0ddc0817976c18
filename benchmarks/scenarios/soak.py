"""Whether throughput, the store and the worker level off under steady load."""

import time
from statistics import mean

import towline

from ..contestants import towline_tasks as tasks
from ..harness import procfs
from ..harness.trial import check
from . import fills

BACKLOG, BATCH, SAMPLES = 10_000, 1_000, 60


def soak(trial):
    """Keep a worker supplied with jobs that are deleted soon after they complete."""
    interval = trial.settings.minutes * 60 / SAMPLES
    trial.set_up()
    client = trial.enter_context(towline.Client(trial.store.url))
    make, enqueued, series = tasks.maker(trial.settings), BACKLOG, []
    fills.add(client, BACKLOG, make)
    worker = trial.start("worker")
    began = trial.started(1)

    def started():
        return trial.events["start"][-1][0]

    while len(series) < SAMPLES:
        then, before = time.monotonic(), started()
        while time.monotonic() < began + interval * (len(series) + 1):
            if enqueued - started() < BACKLOG:
                fills.add(client, BATCH, make)
                enqueued += BATCH
            trial.listen(0 if enqueued - started() < BACKLOG else 0.05)
        rate = (started() - before) / (time.monotonic() - then)
        series.append({"rate": rate, "size_mb": trial.store.size_mb(), "rss_mb": procfs.rss_mb(worker.pid)})
    trial.started(enqueued)
    trial.finished()
    check("unfinished jobs", trial.observer.unfinished(), 0)

    def thirds(key, summarise):
        values = [sample[key] for sample in series]
        return summarise(values[SAMPLES // 3 : -SAMPLES // 3]), summarise(values[-SAMPLES // 3 :])

    metrics = {}
    for name, key, summarise in (("rate", "rate", mean), ("size", "size_mb", max), ("rss", "rss_mb", max)):
        middle, last = thirds(key, summarise)
        metrics |= {key: last, f"{name}_trend": last / middle}
    return metrics | {"series": series}
