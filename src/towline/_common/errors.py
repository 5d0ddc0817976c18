"""Towline's exceptions and warnings. The three that carry a `Job` are beside it, in `_jobs/job.py`."""

from __future__ import annotations

import sys
import warnings
from datetime import datetime, timedelta


class TowlineError(Exception):
    """The base of every Towline error."""


class ConfigError(TowlineError, ValueError):
    """A URL, a setting or a task's definition cannot be used."""


class InvalidJob(TowlineError, ValueError):
    """A call, one of its options or a value cannot be stored. Nothing was written."""


class TransactionError(TowlineError):
    """A transaction cannot be atomic with the store, or was used out of order."""


class StoreError(TowlineError):
    """The store could not be reached, or refused an operation. A write may or may not have happened."""


class SchemaError(StoreError):
    """The store's schema is missing, or is not one that this version can use."""

    def __str__(self) -> str:
        return "; ".join(map(str, self.args))  # the problem, and then its fix


class Contended(StoreError):
    """Another transaction was in the way and ours was rolled back whole, so it is safe to repeat."""


class JobNotFound(TowlineError, LookupError):
    """No job has this id."""

    def __init__(self, job_id: int) -> None:
        super().__init__(job_id)
        self.job_id = job_id

    def __str__(self) -> str:
        return f"there is no job {self.job_id}: it was never committed, was deleted, or outlived its task's `keep`"


class ScheduleNotFound(TowlineError, LookupError):
    """No schedule has this name."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"there is no schedule {self.name!r}; `towline schedules` lists them, "
            "and one from code appears once a worker has started with it"
        )


class JobInUse(TowlineError):
    """A job cannot be deleted, because an unfinished job waits on it."""


class WaitTimeout(TowlineError, TimeoutError):
    """The job did not finish in time. It goes on regardless."""


class Aborted(TowlineError):
    """This attempt was told to stop, for `reason`. Nothing that it does from now on is committed."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"the attempt was aborted: {self.reason}"


class Fatal(TowlineError):
    """Raise it in a handler to make the job dead at once, whatever attempts are left."""


class Cancel(TowlineError):
    """Raise it in a handler to cancel the job."""


class Reschedule(TowlineError):
    """Raise it in a handler to run this step again later, without using an attempt."""

    def __init__(self, delay: float | timedelta | None = None, *, run_at: datetime | None = None) -> None:
        super().__init__(delay)
        self.delay = delay
        self.run_at = run_at


class Throttled(Reschedule):
    """Raise it in a handler when a vendor says "later". For `delay`, no worker starts a job under that `rate`.

    That is the task's first rate unless one is given, or the task itself if it has none. No attempt is used.
    """

    def __init__(self, delay: float | timedelta, *, rate: object = None) -> None:
        super().__init__(delay)
        self.rate = rate


class Parked(BaseException):
    """Unwinds a durable function that must wait. It is no `Exception`, so that `except Exception` lets it through."""


class LossyValueWarning(UserWarning):
    """An argument or an output would not arrive as it was sent."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the application that gave the setting or the value."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("towline.", "dataclasses")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
