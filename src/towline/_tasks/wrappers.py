"""Whether a decorated function is async. What is really called decides, and not the function that it wraps."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from towline._common.errors import ConfigError

#: The packages that raise RuntimeError when asked to start an event loop in a thread that is running one.
_LOOP_RUNNERS = ("asyncio", "anyio", "asgiref", "trio", "uvloop")


def described_by(fn: Any) -> Any:
    """What has the name and signature of `fn`: itself, unless it is from `async_to_sync`, which copies neither."""
    return fn.awaitable if type(fn).__name__ == "AsyncToSync" else fn


def is_async(fn: Any) -> bool | None:
    """None for a plain wrapper around an async function, which may pass the coroutine on or run it."""
    if isinstance(fn, partial):
        return is_async(fn.func)
    called = type(fn).__call__
    if inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(called):
        return True
    inner = getattr(fn, "__wrapped__", None) or getattr(called, "__wrapped__", None)
    return False if inner is None or is_async(inner) is False else None


class PlainWrapper:
    """Makes a coroutine function of a plain wrapper around an async function.

    It is called on the worker's loop, since one that passes the coroutine on may need that loop. One that starts a loop
    of its own is refused by asyncio before the function begins, and is called in a thread from then on.
    """

    def __init__(self, fn: Callable[..., Any], task: str, takes_context: bool) -> None:
        self._fn, self._task, self._takes_context = fn, task, takes_context
        self._starts_loop = False

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._starts_loop:
            try:
                result = self._fn(*args, **kwargs)
            except RuntimeError as error:
                *_, (frame, _) = traceback.walk_tb(error.__traceback__)
                if frame.f_globals.get("__name__", "").partition(".")[0] not in _LOOP_RUNNERS:
                    raise
                for refused in filter(inspect.iscoroutine, frame.f_locals.values()):
                    refused.close()  # or it would warn that it was never awaited
                self._starts_loop = True
            else:
                return await result if inspect.isawaitable(result) else result
        if self._takes_context:  # an AsyncContext works only on the worker's loop
            raise ConfigError(f"a decorator makes {self._task} a plain function, so annotate its context as Context")
        return await _in_thread(partial(self._fn, *args, **kwargs))


async def _in_thread(call: Callable[[], Any]) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1, "towline-handler")  # the loop's own has few threads, and resolves host names
    running = asyncio.get_running_loop().run_in_executor(pool, copy_context().run, call)
    pool.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(Exception):
            await running  # a thread cannot be cancelled, so its job keeps the slot until it ends
        raise
