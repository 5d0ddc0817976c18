"""A backend for django.tasks. Each of Django's tasks becomes one of Towline's, named by its module path."""

from __future__ import annotations

import builtins
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, Final

import django
from asgiref.sync import sync_to_async

from towline._common.errors import Cancel, ConfigError, Fatal, InvalidJob, JobNotFound, Reschedule
from towline._jobs.events import Event
from towline._jobs.job import Job
from towline._jobs.job_error import JobError, describe
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._tasks.task import Task
from towline._worker.context import AsyncContext, Context
from towline.django._client import client

if django.VERSION < (6, 0):
    raise ConfigError(f"towline.django.Backend serves django.tasks, which needs Django 6; this is {django.__version__}")

from django.conf import settings
from django.tasks import base, signals, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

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
        return _known[task.module_path][1]


def adopt(values: Iterable[object], alias: str) -> None:
    """Know the tasks that are defined on other backends too, since `using(backend=...)` can send them here."""
    for value in values:
        if issubclass(type(value), base.Task):
            task_backends[alias]._register(value)


def _handler(function: Any) -> Any:
    def run(ctx: Context, args: list[Any], kwargs: dict[str, Any], backend: str) -> Any:
        result = _result(ctx.client.get(ctx.job_id), ctx.client.history(ctx.job_id))
        sender = type(task_backends[backend])
        signals.task_started.send_robust(sender, task_result=result)
        try:
            with _recorded(ctx, result):
                value = _succeed(result, result.task.call(*_arguments(result), **kwargs))
        except BaseException:
            _finish(sender, result)  # from here, so that receivers can see the exception
            raise
        _finish(sender, result)
        return value

    async def run_async(ctx: AsyncContext, args: list[Any], kwargs: dict[str, Any], backend: str) -> Any:
        result = _result(await ctx.client.get(ctx.job_id), await ctx.client.history(ctx.job_id))
        sender = type(task_backends[backend])
        await signals.task_started.asend_robust(sender, task_result=result)
        try:
            with _recorded(ctx, result):
                value = _succeed(result, await result.task.acall(*_arguments(result), **kwargs))
        except BaseException:
            await sync_to_async(_finish)(sender, result)
            raise
        await sync_to_async(_finish)(sender, result)
        return value

    return run_async if inspect.iscoroutinefunction(function) else run


def _arguments(result: Any) -> list[Any]:
    return [base.TaskContext(task_result=result), *result.args] if result.task.takes_context else list(result.args)


def _succeed(result: Any, value: object) -> Any:
    _set(result, _return_value=normalize_json(value), status=_Status.SUCCESSFUL, finished_at=timezone.now())
    return result.return_value


@contextmanager
def _recorded(ctx: Context | AsyncContext, result: Any) -> Iterator[None]:
    """Mark the result as failed if the exception is going to end the job."""
    try:
        yield
    except Reschedule:
        raise
    except BaseException as error:
        attempt = ctx._attempt
        retry, failures = attempt.handler.settings.retry, ctx.attempt - attempt.claims[0].crashes
        last = retry.max_attempts is not None and failures >= retry.max_attempts
        if attempt.control.reason in (None, "timeout") and (
            last or isinstance(error, (Fatal, Cancel, *retry.give_up_on))
        ):
            result.errors.append(_error(describe(error)))
            _set(result, status=_Status.FAILED, finished_at=timezone.now())
        raise


def _finish(sender: type, result: Any) -> None:
    if result.is_finished:
        signals.task_finished.send_robust(sender, task_result=result)


def _set(result: Any, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(result, name, value)  # it is frozen, and this is how Django's own backends fill it in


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
    _set(result, _return_value=job.output)
    return result


def _local(instant: datetime | None) -> Any:
    return instant if instant is None or settings.USE_TZ else timezone.make_naive(instant)


def _error(error: JobError) -> Any:
    """A job keeps only the name of an exception's class, but the traceback ends with its whole path."""
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)+{re.escape(error.type)})(?::|$)", error.traceback or "", re.M)
    builtin = f"builtins.{error.type if hasattr(builtins, error.type) else 'Exception'}"
    return base.TaskError(exception_class_path=paths[-1] if paths else builtin, traceback=error.traceback or str(error))
