"""What all the jobs in a process share, where that process is the worker's own: signals, stdout and the directory."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

from towline._worker import logs

#: SIGHUP, where there is one.
HANG_UP: Final = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []

#: The handlers that ours have replaced, by signal.
_replaced: dict[int, Any] = {}
_forking = threading.local()


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Handle these signals, in this process and in none that a job forks. Only for the main thread."""
    previous = {number: signal.signal(number, handler) or signal.SIG_DFL for number in numbers}
    outer = dict(_replaced)
    _replaced.update(previous | outer)
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
            if number not in outer:
                _replaced.pop(number, None)


def hang_up_if_fatal() -> list[signal.Signals]:
    """SIGHUP, if it would kill the process and this thread can prevent that. Under nohup, say, it is left alone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    return [number for number in HANG_UP if in_main_thread and signal.getsignal(number) == signal.SIG_DFL]


@contextmanager
def holding_back(numbers: Iterable[int]) -> Iterator[None]:
    """Block these signals in this thread. A process that it starts meanwhile begins with them blocked."""
    if sys.platform == "win32":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _before_fork() -> None:
    # Python drops a signal that reaches the child before it has put the handlers back, so hold those back until then.
    if sys.platform != "win32":
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _after_fork() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)


@contextmanager
def printing_at_once() -> Iterator[None]:
    """Into a pipe, as in a container, Python would hold back what jobs print until a buffer fills."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper) or stream.line_buffering:
        yield
        return
    stream.reconfigure(line_buffering=True)
    try:
        yield
    finally:
        with suppress(ValueError, OSError):  # a job has closed it, or its reader has gone
            stream.reconfigure(line_buffering=False)


class WorkingDirectory:
    """Puts the working directory back after a job has changed it."""

    def __init__(self) -> None:
        self.path = current_directory()
        #: Once it has been seen changed, the attempts that might have done so, and might still need it.
        self._suspects: set[object] | None = None
        self._warned = False

    def check(self, running: Iterable[object]) -> None:
        """Call it whenever attempts have ended, with those that are still running."""
        if not self.path or (changed_to := current_directory()) == self.path:
            self._suspects = None
            return
        self._suspects = set(running) if self._suspects is None else self._suspects.intersection(running)
        if not self._suspects:
            self._suspects = None
            with suppress(OSError):
                os.chdir(self.path)
            if not self._warned:
                self._warned = True
                logs.logger.warning(
                    "a job changed the working directory to %r, and it was put back. All the jobs in a process share "
                    "it: use absolute paths, or give that task process=True",
                    changed_to,
                )


def current_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return None
