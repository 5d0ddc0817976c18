"""An exception as a job remembers it."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field

import msgspec

from towline._common import text

#: Frames from these modules, which only lead up to the handler, are left out of its traceback.
_CALLERS = ("towline._worker.", "towline._db.runner", "towline._tasks.task")


@dataclass(frozen=True, slots=True)
class JobError:
    """Why an attempt failed. `type` is the name of the exception's class. Long texts are cut in the middle."""

    type: str
    message: str
    traceback: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def describe(exception: BaseException) -> JobError:
    """This cannot fail, however odd the exception, and its result is small enough to store."""
    try:
        message = str(exception)
    except BaseException:
        message = "(its message cannot be printed)"
    try:
        frames = exception.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
            frames = frames.tb_next
        lines = "".join(traceback.format_exception(type(exception), exception, frames))
    except BaseException:
        lines = "(its traceback cannot be printed)"
    return JobError(text.scrub(type(exception).__name__, 128), text.scrub(message, 2_000), text.scrub(lines, 16_000))


def read_error(stored: str | None) -> JobError | None:
    return None if stored is None else msgspec.json.decode(stored, type=JobError)
