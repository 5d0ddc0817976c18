"""A Celery application's tasks and schedules as a registry."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from towline._common.errors import Cancel
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._tasks.settings import check_options
from towline._tasks.step import Step
from towline._tasks.task import Task
from towline._worker import logs
from towline._worker.context import Context
from towline._worker.processes import lookup
from towline.celery import _beat, _chords, _lifecycle, _settings, _store, _tracing
from towline.celery._access import Store

_REPORT_LOSS = "celery.report_loss"


class _Task(Task[..., Any]):
    """Its handler reads the job's arguments and encodes its output, with the application's serializers."""

    def _encode_output(self, value: object, what: str) -> str:
        assert isinstance(value, str)
        return value


def build(store: Store) -> Registry:
    app, registry = store.app, Registry()
    registry._application = app
    app.loader.init_worker()
    app.finalize()
    in_child, forks = lookup.importing_in_child, _settings.pool(app) == "prefork"
    home, is_worn_out = _home(app), _lifecycle.Wear(app.conf)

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
        yield from _lifecycle.process(app, in_child, runs_tasks=in_child or not forks)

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
