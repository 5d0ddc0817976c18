"""A backend for django.tasks. Each of Django's tasks becomes one of Towline's, named by its module path."""

from __future__ import annotations

import builtins
import inspect
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Final

from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string

from towline._common.errors import InvalidJob, JobNotFound
from towline._jobs.events import Event
from towline._jobs.job import Job
from towline._jobs.job_error import JobError
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._tasks.task import Task
from towline._worker import ambient
from towline._worker.context import AsyncContext, Context
from towline.django._backport import (
    BaseTaskBackend,
    TaskResultDoesNotExist,
    base,
    normalize_json,
    signals,
    task_backends,
)
from towline.django._cleanup import async_cleanup
from towline.django._client import client

_Status: Final = base.TaskResultStatus
_STATUSES: Final = {
    "running": _Status.RUNNING,
    "completed": _Status.SUCCESSFUL,
    "dead": _Status.FAILED,
    "cancelled": _Status.FAILED,
}

registry: Final = Registry()
#: Django's tasks and ours, by module path.
_known: Final[dict[str, tuple[Any, Task[..., Any]]]] = {}


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """Stores tasks as jobs, inside any open `atomic()`. Its OPTIONS are those of `@tasks.task`, in capitals."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        self._register(task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Store the task as a job, and return its `TaskResult`."""
        self.validate_task(task)
        call = self._register(task).bind(normalize_json(args), normalize_json(kwargs), self.alias)
        run_at = task.run_after and (
            task.run_after if timezone.is_aware(task.run_after) else task.run_after.astimezone()
        )
        job = client.enqueue(call, queue=task.queue_name, priority=int(task.priority), run_at=run_at)
        result = base.TaskResult(
            task=task,
            id=str(job.id),
            status=_Status.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            finished_at=None,
            last_attempted_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """The `TaskResult` of the job with this id, as it stands now."""
        try:
            job = client.get(int(result_id))
            history = client.history(job)
        except (ValueError, TypeError, InvalidJob, JobNotFound):
            raise TaskResultDoesNotExist(result_id) from None
        if job.args.keys() != {"args", "kwargs", "backend"}:  # one of Towline's own jobs
            raise TaskResultDoesNotExist(result_id)
        return _result(job, history)

    def _register(self, task: Any) -> Task[..., Any]:
        if task.module_path not in _known:
            # Tasks that were written for django.tasks do not expect to be tried again.
            options = {"retry": Retry(max_attempts=1), **{name.lower(): each for name, each in self.options.items()}}
            ours = registry.task(name=task.module_path, **options)(_handler(task.func))
            _known.setdefault(task.module_path, (task, ours))
            ambient.task_listeners[task.module_path] = _on_event
        return _known[task.module_path][1]


def adopt(values: Iterable[object], alias: str) -> None:
    """Register the tasks that are defined on other backends too, since `using(backend=...)` can send them here."""
    for value in values:
        if issubclass(type(value), base.Task):
            task_backends[alias]._register(value)


def _handler(function: Any) -> Any:
    def run(ctx: Context, args: list[Any], kwargs: dict[str, Any], backend: str) -> Any:
        result = _result(ctx.client.get(ctx.job_id), ctx.client.history(ctx.job_id))
        signals.task_started.send_robust(type(task_backends[backend]), task_result=result)
        return normalize_json(result.task.call(*_arguments(result), **kwargs))

    async def run_async(ctx: AsyncContext, args: list[Any], kwargs: dict[str, Any], backend: str) -> Any:
        result = _result(await ctx.client.get(ctx.job_id), await ctx.client.history(ctx.job_id))
        await signals.task_started.asend_robust(type(task_backends[backend]), task_result=result)
        return normalize_json(await result.task.acall(*_arguments(result), **kwargs))

    return run_async if inspect.iscoroutinefunction(function) else run


def _arguments(result: Any) -> list[Any]:
    return [base.TaskContext(task_result=result), *result.args] if result.task.takes_context else list(result.args)


async def _on_event(event: Event) -> None:
    """A worker's listener. Events come after the store has the outcome, so the signal cannot contradict it."""
    if event.task in _known and event.name in ("job.completed", "job.dead", "job.cancelled"):
        async with async_cleanup():
            await sync_to_async(_send_finished)(event.job_id or 0, event.exception)


def _send_finished(job_id: int, exception: BaseException | None) -> None:
    result = _result(client.get(job_id), client.history(job_id))
    if not result.is_finished:  # it has been retried since
        return
    send = partial(signals.task_finished.send_robust, type(task_backends[result.backend]), task_result=result)
    if exception is None:
        send()
        return
    try:
        raise exception
    except BaseException:  # receivers, Django's own among them, read it from sys.exc_info()
        send()


def _result(job: Job, history: Sequence[Event]) -> Any:
    task = _known[job.origin][0] if job.origin in _known else import_string(job.origin)
    starts = [event for event in history if event.name == "job.started"]
    run_after = _local(job.run_at) if job.state == "scheduled" else None
    backend = job.args["backend"]
    result = base.TaskResult(
        task=replace(task, priority=job.priority, queue_name=job.queue, backend=backend, run_after=run_after),
        id=str(job.id),
        status=_STATUSES.get(job.state, _Status.READY),
        enqueued_at=_local(job.created_at),
        started_at=_local(starts[0].at) if starts else None,
        last_attempted_at=_local(starts[-1].at) if starts else None,
        finished_at=_local(job.finished_at),
        args=job.args["args"],
        kwargs=job.args["kwargs"],
        backend=backend,
        errors=[_error(event.error) for event in history if event.error],
        worker_ids=[event.worker or "" for event in starts],
    )
    object.__setattr__(result, "_return_value", job.output)  # it is frozen, and Django's own backends do the same
    return result


def _local(instant: datetime | None) -> Any:
    return instant if instant is None or settings.USE_TZ else timezone.make_naive(instant)


def _error(error: JobError) -> Any:
    """A job keeps only the name of an exception's class, but the traceback ends with its whole path."""
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)+{re.escape(error.type)})(?::|$)", error.traceback or "", re.M)
    builtin = f"builtins.{error.type if hasattr(builtins, error.type) else 'Exception'}"
    return base.TaskError(exception_class_path=paths[-1] if paths else builtin, traceback=error.traceback or str(error))
