"""Running one piece of logic in a thread or on a loop.

The logic is a generator that yields the result of each call that might block. For a `def` handler that result is
already a value and is sent straight back; for an `async def` one it is awaited first.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

Steps: TypeAlias = Generator[Any, Any, T]


def run(steps: Steps[T]) -> T:
    value = None
    try:
        while True:
            value = steps.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def arun(steps: Steps[T]) -> T:
    try:
        waiting = next(steps)
        while True:
            try:
                value = await waiting
            except BaseException as error:
                waiting = steps.throw(error)
            else:
                waiting = steps.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


class Entered(NamedTuple):
    manager: Any
    is_async: bool


def enter(stack: list[Entered], manager: Any, is_async: bool) -> Steps[Any]:
    value = (yield manager.__aenter__()) if is_async else manager.__enter__()
    stack.append(Entered(manager, is_async))
    return value


def unwind(stack: list[Entered], error: BaseException | None) -> Steps[BaseException | None]:
    """Leave each context manager, innermost first. One may replace the error, but none can suppress it."""
    while stack:
        manager, is_async = stack.pop()
        details = (type(error), error, error.__traceback__) if error is not None else (None, None, None)
        try:
            (yield manager.__aexit__(*details)) if is_async else manager.__exit__(*details)
        except BaseException as raised:
            error = raised
    return error
