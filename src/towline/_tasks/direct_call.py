"""Calling a task that takes `ctx` without one. A stand-in for it may do, so only a failure is explained."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from types import CoroutineType
from typing import Any

from towline._tasks import hints


def without_context(task: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    advice = (
        f"the task {task} takes a context, which only a worker can make. In a test, run it in a sandbox: "
        "`with towline.testing.Sandbox(tasks, eager=True) as box: box.client.enqueue(task.bind(...))`"
    )
    try:
        with _explaining(advice, args):
            value = fn(*args, **kwargs)
    except TypeError as error:
        if _fits(fn, args, kwargs):
            raise
        raise TypeError(f"{error}; {advice}") from None
    return _awaited(value, advice, args) if type(value) is CoroutineType else value


@contextmanager
def _explaining(advice: str, args: tuple[Any, ...]) -> Iterator[None]:
    """For when something else, such as None or the task's first argument, was taken for the context."""
    try:
        yield
    except AttributeError as error:
        if args and error.name and error.obj is args[0]:
            error.add_note(advice)
        raise


async def _awaited(coroutine: Coroutine[Any, Any, Any], advice: str, args: tuple[Any, ...]) -> Any:
    with _explaining(advice, args):
        return await coroutine


def _fits(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        hints.signature(fn).bind(*args, **kwargs)
    except TypeError:
        return False
    return True
