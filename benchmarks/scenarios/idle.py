"""What a fleet with nothing to do costs."""

import re
import time

import towline

from ..contestants import towline_tasks as tasks
from ..harness import procfs, servers
from ..harness.stores import Postgres
from ..harness.trial import PATIENCE, Failed

STATEMENT = re.compile(rb"LOG:  (?:statement|execute)\b")


def fleet(trial):
    """Watch the workers idle for a while, then as long again with two enqueues a second."""
    size, seconds = trial.settings.workers, trial.settings.seconds
    trial.set_up()
    on_server = isinstance(trial.store, Postgres)
    if on_server:
        # pg_stat_database lags by seconds and counts a transaction for each listener that a NOTIFY reaches.
        trial.store.query(f"alter database {trial.store.name} set log_statement = 'all'")
    client = trial.enter_context(towline.Client(trial.store.url))
    workers = [trial.start("worker").pid for _ in range(size)]
    deadline = time.monotonic() + 3 * PATIENCE
    while len(client.workers()) < size:
        trial.rest(0.5)
        if time.monotonic() > deadline:
            raise Failed(f"fewer than {size} workers came up")
    trial.rest(seconds / 2)  # a new worker looks for jobs more often at first
    backends = [pid for (pid,) in trial.store.query("select pid from pg_stat_activity")] if on_server else []

    def reading():
        statements = len(STATEMENT.findall(servers.log_path("postgres").read_bytes())) if on_server else 0
        return time.monotonic(), procfs.cpu_seconds(workers), procfs.cpu_seconds(backends), statements

    before = reading()
    trial.rest(seconds)
    rested = reading()
    count = round(2 * seconds)
    for _ in range(count):
        client.enqueue(tasks.noop.bind(0))
        trial.rest(0.5)
    after = reading()
    trial.finished()
    trial.verify(count)

    quiet, workers_cpu, store_cpu, statements = (end - start for start, end in zip(before, rested, strict=True))
    busy, busy_cpu, _, busy_statements = (end - start for start, end in zip(rested, after, strict=True))
    metrics = {
        "workers_cpu_pct": workers_cpu / quiet * 100,
        "cpu_ms_per_job": (busy_cpu - workers_cpu * busy / quiet) / count * 1000,
    }
    if on_server:
        metrics["store_cpu_pct"] = store_cpu / quiet * 100
        metrics["statements_per_s"] = statements / quiet
        metrics["statements_per_job"] = (busy_statements - statements * busy / quiet) / count
    return metrics
