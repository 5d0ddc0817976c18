"""Where a handler was when it timed out or crashed, since neither leaves an exception to tell."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from types import FrameType
from typing import Any, Final

from towline._common import text

_HEADING: Final = "Stack (most recent call last):\n"
_LONGEST: Final = 16_000
#: Frames from here only lead up to the handler.
_CALLERS: Final = (
    *(os.path.join(os.path.dirname(os.path.dirname(__file__)), each) for each in ("_worker", "_db", "_tasks")),
    os.path.join(os.path.dirname(asyncio.__file__), ""),
    os.path.join(os.path.dirname(os.__file__), "threading.py"),
    "<string>",
)
_EXECUTORS: Final = tuple(os.path.join("_worker", each) for each in ("execute.py", os.path.join("executors", "")))
_DUMPED_THREAD: Final = re.compile(r"^(Current thread|Thread) 0x.*\n((?:  .*\n)*)", re.MULTILINE)
_DUMPED_FRAME: Final = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def of_runner(runner: int | asyncio.Task[Any] | None) -> str | None:
    """The stack of a thread, by its id, or of an asyncio task. None for a task that is not waiting."""
    if isinstance(runner, int):
        innermost = sys._current_frames().get(runner)
        frames = [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []
    else:
        coroutine = runner and runner.get_coro()
        frames = [] if getattr(coroutine, "cr_running", False) else list(_awaiting(coroutine))
    return _format((each.f_code.co_filename, each.f_lineno, each.f_code.co_name) for each in frames)


def from_dump(dump: str, *, crashed: bool) -> str | None:
    """From what `faulthandler` wrote of all the threads: the one that `crashed`, or else the one with the handler."""
    threads = [(kind, frames) for kind, frames in _DUMPED_THREAD.findall(dump) if _DUMPED_FRAME.search(frames)]
    current = [frames for kind, frames in threads if kind == "Current thread"]
    handling = [frames for _, frames in threads if any(each in frames for each in _EXECUTORS)]
    # An idle thread of the executor is among those too, but has fewer frames.
    best = (current if crashed else []) + sorted(handling, key=lambda frames: -frames.count("\n")) + current
    found = _DUMPED_FRAME.findall(best[0]) if best else []
    return _format((file, int(line), name) for file, line, name in reversed(found))


def _awaiting(awaitable: Any) -> Iterator[FrameType]:
    while frame := getattr(awaitable, "cr_frame", None) or getattr(awaitable, "gi_frame", None):
        yield frame
        awaitable = getattr(awaitable, "cr_await", None) or getattr(awaitable, "gi_yieldfrom", None)


def _format(frames: Iterable[tuple[str, int | None, str]]) -> str | None:
    whole = [traceback.FrameSummary(*each) for each in frames]
    shown = list(dropwhile(lambda each: each.filename.startswith(_CALLERS), whole)) or whole
    return text.scrub(_HEADING + "".join(traceback.format_list(shown)), _LONGEST) if shown else None
