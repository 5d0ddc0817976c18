"""Logic that is written once, as a generator, and run either blocking (`drive`) or awaiting (`adrive`).

The generator yields a request whenever it needs I/O. The runner passes the request to `perform`, and sends the reply
back in, or throws the error in. The generator's yield type says which requests it makes, and `perform` must take them.

With no `perform`, the generator makes its own calls and yields what they return (`Steps`): a finished value for `drive`
to send straight back, or an awaitable for `adrive` to await.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeAlias, TypeVar

R = TypeVar("R")
T = TypeVar("T")

Steps: TypeAlias = Generator[Any, Any, T]


def drive(logic: Generator[R, Any, T], perform: Callable[[R], Any] | None = None) -> T:
    """An interruption of `perform`, such as `KeyboardInterrupt`, is not thrown in: it leaves `logic` suspended."""
    resume: Callable[[Any], R] = logic.send
    reply: Any = None
    while True:
        try:
            request = resume(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, reply = logic.send, perform(request) if perform else request
        except Exception as error:
            resume, reply = logic.throw, error


async def adrive(logic: Generator[R, Any, T], perform: Callable[[R], Awaitable[Any]] | None = None) -> T:
    """Cancellation is thrown in like any error, so `logic` may await its own clean-up."""
    resume: Callable[[Any], Any] = logic.send
    reply: Any = None
    while True:
        try:
            request = resume(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, reply = logic.send, await (perform(request) if perform else request)
        except BaseException as error:
            resume, reply = logic.throw, error


def on_a_loop() -> bool:
    import asyncio  # here, to keep `import towline` fast

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
