"""What Celery's settings and a task's attributes mean to Towline, and which of them mean nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, Final

from celery import exceptions
from celery.app.defaults import DEFAULTS
from celery.app.task import Task
from celery.utils.time import rate as per_second

from towline._common.errors import InvalidJob
from towline._common.text import brief
from towline._db.contract import Unavailable
from towline._tasks.flow import Flow, Rate
from towline._tasks.retry import Retry
from towline.celery import _messages

_USUAL: Final = Task.Request, Task.Strategy
_NO_EVENTS: Final = "no events are sent; the dashboard and listeners take their place"
#: The settings that change what an application does, and have no effect here.
_IGNORED: Final = {
    "worker_send_task_events": _NO_EVENTS,
    "task_send_sent_event": _NO_EVENTS,
    "worker_autoscaler": "use `towline worker --processes MIN..MAX`",
    "worker_consumer": "Towline's worker has no consumer",
    "worker_state_db": "revocations are kept in the store",
    "worker_direct": "give each worker a queue with `--queue`",
    "worker_log_format": "use `--log-format`, or configure logging",
    "worker_task_log_format": "use `--log-format`, or configure logging",
    "worker_soft_shutdown_timeout": "use `--shutdown-timeout`",
    "beat_scheduler": "only beat_schedule is read; for django-celery-beat's rows, run `towline celery import-beat`",
    "beat_cron_starting_deadline": "the latest missed tick is always made up",
    "result_compression": "results are stored as they are",
    "result_failure_expires": "result_expires applies to every state",
    "task_retry_on_worker_lost": "use task_acks_late with task_reject_on_worker_lost",
}


def keep(app: Any) -> float | None:
    """The seconds for which results are kept, or None for ever."""
    expires = app.conf.result_expires
    return (expires.total_seconds() if isinstance(expires, timedelta) else expires) or None


def pool(app: Any) -> str:
    given = app.conf.worker_pool
    name = given if isinstance(given, str) else given.__module__
    return next((each for each in ("solo", "thread", "gevent", "eventlet") if each in name), "prefork")


def concurrency(app: Any) -> int:
    return 1 if pool(app) == "solo" else int(app.conf.worker_concurrency or os.cpu_count() or 2)


def task_options(app: Any, task: Any) -> dict[str, Any]:
    """Celery retries a task itself, so these cover only the attempts that it never sees end."""
    after_timeout = getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
    again = task.acks_late and after_timeout is False
    return {
        "retry": Retry(None, 1, only_on=(TimeoutError,)) if again else Retry(1, 1),
        "at_most_once": not task.acks_late,
        "rate": rate(app, task),
    }


def expected_errors(task: Any) -> tuple[type[BaseException], ...]:
    throws = task.throws or ()  # Celery only gives it to isinstance, so it may be one class
    return exceptions.Retry, exceptions.Reject, *([throws] if isinstance(throws, type) else throws)


def is_lost_connection(error: BaseException) -> bool:
    """For an error that Celery never saw, as when the task's commit fails. Drivers and ORMs use PEP 249's names."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return isinstance(error, Unavailable) or not names.isdisjoint(("OperationalError", "InterfaceError"))


def time_limit(task: Any, message: str) -> float | None:
    given = _messages.headers_of(message).timelimit[0] if '"timelimit"' in message else None
    return given or getattr(task, "time_limit", None)


def rate(app: Any, task: Any) -> Rate | None:
    if (
        not (task and task.rate_limit)
        or app.conf.worker_disable_rate_limits
        or not (each := per_second(task.rate_limit))
    ):
        return None
    count = max(round(each / 10), 1)  # Celery spaces starts evenly; more than ten a second go in small batches
    return Rate(count, count / each)


def partition(app: Any, task: Any) -> str:
    return _partition(task.name, rule) if (rule := rate(app, task)) else ""


@lru_cache(1024)
def _partition(name: str, rule: Rate) -> str:
    return Flow(name, (), (rule,), None).partition_for("{}")[0]


def priority(app: Any, given: object) -> int:
    if given is None:
        return 0
    if not isinstance(given, int):
        raise InvalidJob(f"a task's priority must be a whole number, not {brief(given)}")
    return max(min(-given if _lowest_first(app) else given, 100), -100)


def _lowest_first(app: Any) -> bool:
    return str(app.conf.broker_url or "").startswith(("redis", "sentinel"))


def queue_for(app: Any, exchange: str | None, key: str | None, declared: Sequence[Any] | None) -> str:
    """The one queue that a broker would have put a message in."""
    if not exchange and key:
        return key
    bound = (each for each in app.amqp.queues.values() if each.exchange.name == exchange and each.routing_key == key)
    queue = next(bound, declared[0] if declared else None)
    return str(getattr(queue, "alias", None) or queue.name) if queue else key or app.conf.task_default_queue


def unhonoured(app: Any) -> Iterator[str]:
    """What a worker says as it starts."""
    conf, tasks = app.conf, app.tasks.values()
    for name, why in _IGNORED.items():
        if conf.get(name) not in (None, False, DEFAULTS.get(name)):
            yield f"{name} has no effect: {why}"
    if conf.result_backend:
        yield "result_backend has no effect, and can be removed: AsyncResult reads each result from its job"
    if conf.broker_url:
        rest = ". A lower priority goes first only while it names Redis" if _lowest_first(app) else ""
        yield f"the broker is not used: remove broker_url once Celery's own workers have emptied it{rest}"
    if pool(app) in ("gevent", "eventlet"):
        yield f"worker_pool={pool(app)} is not supported, so tasks run in threads"
    if steps := [getattr(step, "__name__", repr(step)) for each in app.steps.values() for step in each]:
        yield f"bootsteps are not run: {', '.join(sorted(steps))}"
    for queue in app.amqp.queues.values():
        if queue.exchange is not None and queue.exchange.type == "fanout":
            yield f"the queue {queue.alias or queue.name} does not broadcast: each task goes to one worker"
    features: dict[str, Callable[[Any], object]] = {
        "time limits need the prefork pool": lambda task: (
            pool(app) != "prefork" and (task.time_limit or task.soft_time_limit)
        ),
        "a custom Request or Strategy is not used": lambda task: (task.Request, task.Strategy) != _USUAL,
        "retry_on_worker_lost has no effect": lambda task: getattr(task, "retry_on_worker_lost", False),
    }
    for what, applies in features.items():
        if names := sorted(task.name for task in tasks if applies(task) and not task.name.startswith("celery.")):
            yield f"{what}: {', '.join(names[:5])}{f' and {len(names) - 5} more' if len(names) > 5 else ''}"
