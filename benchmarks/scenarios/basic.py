"""Measurements that are the same for every contestant."""

import subprocess
import sys
import time
from statistics import median

from ..harness import procfs
from ..harness.trial import Failed, check
from ..harness.workdir import WORK


class Costs:
    """What the server, and a worker if one is given, spend from now on."""

    def __init__(self, trial, worker=None):
        self._store, self._worker = trial.store, worker
        self._before = self._totals()

    def each(self, count):
        return {name: (total - self._before[name]) / count for name, total in self._totals().items()}

    def _totals(self):
        worker = {"cpu_us": procfs.cpu_seconds([self._worker.pid]) * 1e6} if self._worker else {}
        return worker | self._store.spent()


def drain(trial):
    """One worker process empties a backlog."""
    trial.set_up()
    writes = trial.settings.task == "write"
    if writes:
        trial.store.query("create table effects (job text not null)")
    count, _, enqueueing = trial.produce("bulk")
    if trial.setting("analyze", True):
        trial.store.settle()
    metrics = timed_drain(trial, count)
    trial.verify(count)
    if writes:
        check("rows written", trial.store.query("select count(*), count(distinct job) from effects"), [(count, count)])
    if trial.settings.task == "child":
        metrics["total_s"] = enqueueing + count / metrics["rate"]
    return metrics


def timed_drain(trial, count, **settings):
    """Time from the first handler's start until the store shows all `count` jobs finished."""
    trial.observer.busy()  # connect before the clock starts
    worker = trial.start("worker", expected=count, **settings)
    first = trial.started(1)
    costs = Costs(trial, worker)
    if deadline := trial.setting("deadline"):
        _hurry(trial, count, first + deadline)
    trial.started(count)
    end = trial.finished()
    metrics = {"rate": count / (end - first), "rss_mb": procfs.peak_rss_mb(worker.pid)} | costs.each(count)
    if trial.setting("snapshot"):
        mark = count * 9 // 10
        metrics["last_tenth"] = (count - mark) / (end - trial.started(mark))
    trial.stop(worker)
    return metrics


def _hurry(trial, count, deadline):
    """Give up on a drain that is so slow that it would hold up the other cases."""
    while (started := max(trial.events["start"])[0]) < count:
        if (left := deadline - time.monotonic()) <= 0:
            raise Failed(f"only about {started:,.0f} of {count:,} jobs started in {trial.settings.deadline} s")
        trial.listen(left)


def enqueue(trial):
    """One producer process, and no worker."""
    trial.set_up()
    costs = Costs(trial)
    stored, timed, seconds = trial.produce(trial.settings.mode, distinct=True)
    spent = costs.each(stored)
    check("jobs in the store", trial.observer.unfinished(), stored)
    one_call = trial.settings.chunk == trial.setting("jobs")
    return {"rate": timed / seconds} | ({"total_s": seconds} if one_call else {}) | spent


def latency(trial):
    """From the call that enqueues a job in one process to the start of its handler in another."""
    samples = trial.settings.samples
    trial.set_up()
    trial.produce("paced", samples=0)  # only the warm-up job, whose start shows that the worker is up
    trial.observer.busy()  # connect before the clock starts
    trial.start("worker", expected=samples + 2)
    trial.started(1)
    trial.produce("paced")
    trial.started(samples + 2)
    trial.finished()
    trial.verify(samples + 2)
    return percentiles(trial, samples)


def percentiles(trial, samples):
    waits = sorted(seconds * 1000 for (seconds,) in trial.events["waited"])
    check("samples", len(waits), samples)
    return {"p50_ms": median(waits), "p99_ms": waits[round(0.99 * (samples - 1))]}


def import_time(trial):
    """`import towline` in a new interpreter. The first try compiles it and is not counted."""
    program = "import time; t = time.perf_counter(); import towline; print(time.perf_counter() - t); towline.Registry"
    seconds = [float(subprocess.check_output([sys.executable, "-c", program], cwd=WORK)) for _ in range(8)]
    return {"ms": median(seconds[1:]) * 1000}
