"""The life of a process that runs Celery's tasks: its signals, and when it is replaced."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from billiard.compat import mem_rss
from celery import signals
from celery.app import trace

from towline._worker import ambient
from towline.celery import _internals, _settings, _tracing


def process(app: Any, in_child: bool, runs_tasks: bool) -> Iterator[None]:
    """Send Celery's signals. A child inherits nothing from its worker, so it is told of the worker's start too."""
    name = _tracing.hostname()
    worker = _Worker(app, name, pool := _settings.pool(app), _settings.concurrency(app))
    trace.setup_worker_optimizations(app, name)
    if ambient.client:
        _internals.leave_django_connections_open(app)
    signals.celeryd_init.send(name, instance=worker, conf=app.conf, options={})
    signals.worker_init.send(worker)
    if runs_tasks and pool in ("prefork", "solo"):
        app.loader.init_worker_process()
        signals.worker_process_init.send(None)
    if in_child:
        _internals.forbid_waiting_for_results()
        yield
        signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)
        return
    signals.celeryd_after_setup.send(name, instance=worker, conf=app.conf)
    signals.worker_ready.send(worker)
    yield
    signals.worker_shutting_down.send(name, sig="SIGTERM", how="Warm", exitcode=0)
    signals.worker_shutdown.send(worker)
    app.loader.shutdown_worker()


@dataclass(eq=False)
class _Worker:
    """What signals are given in place of Celery's worker."""

    app: Any
    hostname: str
    pool_cls: str
    concurrency: int


class Wear:
    """Called in a child process after each task, to say whether it is to be replaced."""

    def __init__(self, conf: Any) -> None:
        self._tasks, self._most_tasks, self._most_memory = (
            0,
            conf.worker_max_tasks_per_child,
            conf.worker_max_memory_per_child,
        )

    def __call__(self) -> bool:
        self._tasks += 1
        if self._most_tasks and self._tasks >= self._most_tasks:
            return True
        return bool(self._most_memory and mem_rss() > self._most_memory)
