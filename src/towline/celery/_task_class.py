"""What is wrapped around a task's own methods, so that the attempt knows when its function starts and ends."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Final

from celery.app import trace
from celery.exceptions import Ignore, SoftTimeLimitExceeded

from towline._worker import process_state
from towline.celery._run import current

_watching: Final = threading.Lock()


def watch(task: Any) -> None:
    """Have a task's class tell the running attempt when the task's function ends, which no signal does soon enough."""
    kind = type(task)
    with _watching:
        if "_towline_watched" not in vars(kind):
            kind.__call__ = _calling(kind.__call__, bool(trace.task_has_custom(task, "__call__")))
            kind.replace, kind._towline_watched = _replacing(kind.replace), True


def _calling(original: Callable[..., Any], is_custom: bool) -> Callable[..., Any]:
    def __call__(task: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = current.get()
        if run is None or run.entered or task.request.id != run.task_id or not run.task_id:
            return original(task, *args, **kwargs)
        run.entered = True
        seconds = (task.request.timelimit or (None, None))[1] or task.soft_time_limit
        try:
            with _soft_limit(seconds) if seconds and run.ctx._attempt.host.in_child else nullcontext():
                return original(task, *args, **kwargs) if is_custom else task.run(*args, **kwargs)
        finally:
            run.holding = True

    return __call__


def _replacing(original: Callable[..., Any]) -> Callable[..., Any]:
    def replace(task: Any, sig: Any) -> Any:
        if (run := current.get()) is None or task.request.id != run.task_id:
            return original(task, sig)
        before, run.holding = run.holding, True  # the replacement takes this task's id, so they must not overlap
        try:
            return original(task, sig)
        except Ignore:
            before = True
            raise
        finally:
            run.holding = before

    return replace


@contextmanager
def _soft_limit(seconds: float) -> Iterator[None]:
    """A signal interrupts even a blocked call. It is the one that Celery uses, which leaves SIGALRM to the task."""
    if sys.platform == "win32":
        yield
        return
    running = True

    def interrupt(*_: object) -> None:
        if running:
            raise SoftTimeLimitExceeded

    timer = threading.Timer(seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    with process_state.handling([signal.SIGUSR1], interrupt):
        try:
            timer.start()
            yield
        finally:
            running = False
            timer.cancel()
            timer.join()
