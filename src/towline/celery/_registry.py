"""A Celery application's tasks and schedules as a registry, and the life of each process that runs them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from billiard.compat import mem_rss
from celery import signals
from celery.app import trace

from towline._common.errors import Cancel
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._tasks.settings import check_options
from towline._tasks.step import Step
from towline._tasks.task import Task
from towline._worker import ambient, logs
from towline._worker.context import Context
from towline._worker.processes import lookup
from towline.celery import _beat, _chords, _internals, _sending, _settings, _store, _tracing

_REPORT_LOSS = "celery.report_loss"


class _Task(Task[..., Any]):
    """Its handler reads the job's arguments and encodes its output, with the application's serializers."""

    def _encode_output(self, value: object, what: str) -> str:
        assert isinstance(value, str)
        return value


def build(store: _sending.Store) -> Registry:
    app, registry = store.app, Registry()
    registry._application = app
    app.loader.init_worker()
    app.finalize()
    in_child, forks = lookup.importing_in_child, _settings.pool(app) == "prefork"
    home, is_worn_out = _home(app), _Wear(app.conf)

    def add(name: str, handler: Callable[[Context], str], **options: Any) -> Task[..., Any]:
        def run(ctx: Context) -> Any:
            return handler(ctx)

        options = check_options({"keep": _settings.keep(app), "process": forks, **options}, f"the task {name}")
        task = _Task(run, registry, name, (), options, False)
        task.__module__, task._needs_main_thread = home, True
        task._decode_args = lambda text: {}
        registry._tasks.append(task)
        registry._by_name[name] = task
        return task

    for name, theirs in app.tasks.items():
        if name != _chords.TASK:
            task = add(name, tracer := _tracing.Tracer(store, theirs), **_settings.task_options(app, theirs))
            task._run_options["on_dead"], task._ends_child = Step(_REPORT_LOSS, "", queue=""), is_worn_out
            task._expected_errors = _settings.expected_errors(theirs)
            if theirs.acks_late:
                task._counts_as_crash = _settings.is_lost_connection
            if forks:
                task._timeout_for = partial(_settings.time_limit, theirs)
                task._on_handover = tracer.announce_receipt
    for name, handler in {
        _chords.TASK: _chords.unlock,
        _beat.TASK: _beat.send,
        _REPORT_LOSS: _tracing.report_loss,
    }.items():
        add(name, partial(handler, store), retry=Retry(10, 1), at_most_once=False)
    add(_store.PLACEHOLDER, _placeholder)
    complaints = [*_beat.add_schedules(app, registry), *_settings.unhonoured(app)]

    @registry.resource
    def celery() -> Iterator[None]:
        while complaints and not in_child:  # only once, since a sandbox starts a worker for each drain
            logs.logger.warning("Celery: %s", complaints.pop(0))
        yield from _process(app, in_child, runs_tasks=in_child or not forks)

    return registry


def _placeholder(ctx: Context) -> str:
    raise Cancel("this job stood for a chord's member that was never sent")


def _home(app: object) -> str:
    """A module from which a child process can import the application."""
    for name, module in list(sys.modules.items()):
        ours = name.partition(".")[0] in ("celery", "towline", *sys.stdlib_module_names, lookup.MAIN)
        if not ours and type(module) is ModuleType and any(value is app for value in list(vars(module).values())):
            return name
    return lookup.MAIN


def _process(app: Any, in_child: bool, runs_tasks: bool) -> Iterator[None]:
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


class _Wear:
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
