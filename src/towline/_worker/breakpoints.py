"""`breakpoint()` in a job. A worker has no terminal to give it, so it would hang or quit without saying why."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final, cast

from towline._common.errors import ConfigError
from towline._worker import logs

_in_worker: Final = ContextVar("towline_in_worker", default=False)


class _Hook:
    # A property, so that it has returned before the debugger starts. That stops in whichever frame called it.
    @property
    def __call__(self) -> Callable[..., Any]:
        if _in_worker.get() and (claim := logs.current.get()) and not os.environ.get("PYTHONBREAKPOINT"):
            raise ConfigError(
                f"breakpoint() cannot stop a job in a worker; to debug this one, use `towline run MODULE {claim.id}`"
            )
        return sys.__breakpointhook__


@contextmanager
def refused() -> Iterator[None]:
    """In the jobs that start from this context. A debugger that someone has chosen, as an IDE does, is left alone."""
    if sys.breakpointhook is sys.__breakpointhook__:
        sys.breakpointhook = cast("Callable[..., Any]", _Hook())
    token = _in_worker.set(True)
    try:
        yield
    finally:
        _in_worker.reset(token)
