"""Polling, for the cases where there is no signal to wait on."""

import asyncio
import inspect
import time


def until(predicate, timeout=30, *, what=None):
    """Call `predicate` until it returns something true, and return that."""
    __tracebackhide__ = True
    for pause in _pauses(timeout):
        time.sleep(pause)
        value = predicate()
        if inspect.isawaitable(value):  # It would count as true, and the wait would prove nothing.
            raise TypeError("the predicate is asynchronous: use `await async_until(...)`")
        if value:
            return value
    raise _timed_out(predicate, timeout, what, value)


async def async_until(predicate, timeout=30, *, what=None):
    """`until` for a running event loop. The predicate may be plain or asynchronous."""
    __tracebackhide__ = True
    for pause in _pauses(timeout):
        await asyncio.sleep(pause)
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
    raise _timed_out(predicate, timeout, what, value)


def _pauses(timeout):
    deadline = time.monotonic() + timeout
    pause = 0.002
    yield 0
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 1.5, 0.05)


def _timed_out(predicate, timeout, what, value):
    if what is None:
        try:
            what = inspect.getsource(predicate).strip()
        except (OSError, TypeError):
            what = repr(predicate)
    return AssertionError(f"waited {timeout} s for: {what}\nthe last value was {value!r}")
