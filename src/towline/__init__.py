"""Towline: a job queue that lives in your application's own database.

PYTEST_DONT_REWRITE: we ship a pytest plugin, so pytest would otherwise warn if this package was imported before it.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from towline._common.errors import (
    Aborted,
    Cancel,
    ConfigError,
    Fatal,
    InvalidJob,
    JobInUse,
    JobNotFound,
    LossyValueWarning,
    Reschedule,
    ScheduleNotFound,
    SchemaError,
    StoreError,
    Throttled,
    TowlineError,
    TransactionError,
    WaitTimeout,
)
from towline._db.executor import AsyncExecutor, Executor
from towline._jobs.job_error import JobError
from towline._jobs.states import State
from towline._tasks.call import Call, JobRef, call
from towline._tasks.flow import Limit, Rate
from towline._tasks.middleware import Middleware
from towline._tasks.registry import Registry, Resource
from towline._tasks.retry import Retry
from towline._tasks.task import Task
from towline._tasks.topic import Topic

if TYPE_CHECKING:
    from towline._client.async_client import AsyncClient
    from towline._client.client import Client
    from towline._jobs.emitted import Chunk
    from towline._jobs.events import Event
    from towline._jobs.job import Job, JobFailed, JobFinished, Progress, Report, WrongStep
    from towline._jobs.stats import Counts, OverrideInfo, ScheduleInfo, Stats, WorkerInfo
    from towline._ops.job_logs import LogEntry
    from towline._worker.batches.context import AsyncBatchContext, BatchContext, BatchItem
    from towline._worker.context import AsyncContext, Context
    from towline._worker.worker import Worker
else:
    # Defining a task needs none of these, and they take as long to import as all the rest. Each loads on first use.
    _LAZY = {
        "_client.async_client": ["AsyncClient"],
        "_client.client": ["Client"],
        "_jobs.emitted": ["Chunk"],
        "_jobs.events": ["Event"],
        "_jobs.job": ["Job", "JobFailed", "JobFinished", "Progress", "Report", "WrongStep"],
        "_jobs.stats": ["Counts", "OverrideInfo", "ScheduleInfo", "Stats", "WorkerInfo"],
        "_ops.job_logs": ["LogEntry"],
        "_worker.batches.context": ["AsyncBatchContext", "BatchContext", "BatchItem"],
        "_worker.context": ["AsyncContext", "Context"],
        "_worker.worker": ["Worker"],
    }

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return globals().setdefault(name, getattr(_import_module(f"towline.{module}"), name))
        raise AttributeError(f"module 'towline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*globals(), *__all__})


__all__ = [
    "Aborted",
    "AsyncBatchContext",
    "AsyncClient",
    "AsyncContext",
    "AsyncExecutor",
    "BatchContext",
    "BatchItem",
    "Call",
    "Cancel",
    "Chunk",
    "Client",
    "ConfigError",
    "Context",
    "Counts",
    "Event",
    "Executor",
    "Fatal",
    "InvalidJob",
    "Job",
    "JobError",
    "JobFailed",
    "JobFinished",
    "JobInUse",
    "JobNotFound",
    "JobRef",
    "Limit",
    "LogEntry",
    "LossyValueWarning",
    "Middleware",
    "OverrideInfo",
    "Progress",
    "Rate",
    "Registry",
    "Report",
    "Reschedule",
    "Resource",
    "Retry",
    "ScheduleInfo",
    "ScheduleNotFound",
    "SchemaError",
    "State",
    "Stats",
    "StoreError",
    "Task",
    "Throttled",
    "Topic",
    "TowlineError",
    "TransactionError",
    "WaitTimeout",
    "Worker",
    "WorkerInfo",
    "WrongStep",
    "call",
]
