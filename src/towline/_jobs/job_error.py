"""An exception as a job remembers it."""

from __future__ import annotations

import re
import traceback
from dataclasses import dataclass, field
from types import TracebackType

import msgspec

from towline._common import text

#: Frames from these modules, which only lead up to the handler, are left out of its traceback.
_CALLERS = ("towline._worker.", "towline._db.runner", "towline._tasks.task")
#: So are these, wherever they only pass an exception on, as between a handler and the function that it gave to `once`.
_RELAYS = ("towline._db.runner", "towline._worker.durable.once")

#: What `cause_of` keeps of a message, though it has digits or quotes, and what it masks.
_PARTICULARS = r"""(?x)
    (?P<code>
        \b(?i:https?(?:/[\d.]+)?|status|(?:[a-z]+_?)?code|errno|(?:win)?error|response|returned|signal|sqlstate)
            [\W_]{0,3} (?: \d{1,3} | \d{2}[0-9A-Z]{3}(?=\]) ) \b (?![.-]\w)
      | (?<![\w.-]) [45]\d\d (?=:?\ [A-Z]) | \b(?:with|got|gave|received|answered|failed:?)\ [45]\d\d\b (?![.,]\d)
      | ^\(\d{3,5},
      | ^'[^'\d@]+' | \b(?:attribute|argument:?|named?|column|relation|table|constraint)\ (?:'[\w.]+'|"[\w.]+")
      | \b[a-z]{1,10}://[A-Za-z][\w.-]* )
    | (?<=\w)/\S* (?<![.,;'")])
    | (?<![\w.+-]) [\w.+-]++ @ [\w.-]*\w
    | (?<!\w) (?: '[^'\ ]{1,100}' | "[^"\ ]{1,100}" )
    | (?<![\w-]) (?=[\w-]*\d) [\w-]++ (?:[.,:]\d[\w-]*+)*
"""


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
        lines = "".join(traceback.format_exception(type(exception), exception, _trimmed(exception.__traceback__)))
    except BaseException:
        lines = "(its traceback cannot be printed)"
    return JobError(text.scrub(type(exception).__name__, 128), text.scrub(message, 2_000), text.scrub(lines, 16_000))


def _trimmed(frames: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while frames:
        module = frames.tb_frame.f_globals.get("__name__", "")
        if not (frames.tb_next and module.startswith(_RELAYS if kept else _CALLERS)):
            kept.append(frames)
        frames = frames.tb_next
    for each in reversed(kept):
        frames = TracebackType(frames, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return frames


def cause_of(error: JobError | None) -> str:
    """The first line of its message, with `*` for what differs from job to job: ids, amounts, addresses and paths.

    Codes stay, so "HTTP 503" and "HTTP 410" are two causes, but "order 17 not found" and "order 18 not found" are one.
    """
    line = error.message.strip().partition("\n")[0][:500] if error else ""
    return text.printable(re.sub(_PARTICULARS, _mask, line))[:200].strip() or "(no message)"


def _mask(found: re.Match[str]) -> str:
    return found["code"] or ("/*" if found[0].startswith("/") else "*")


def read_error(stored: str | None) -> JobError | None:
    return None if stored is None else msgspec.json.decode(stored, type=JobError)
