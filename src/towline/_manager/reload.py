"""Noticing that source files have changed, for `--reload`."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from towline._db.extras import require


@contextmanager
def watching(changed: Callable[[str], object]) -> Iterator[None]:
    """Watch the Python files under the working directory. `changed` is called in another thread, with one's name."""
    watchfiles = require("watchfiles", "reload")
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    stop, armed = threading.Event(), threading.Event()

    def watch() -> None:
        try:
            for changes in watchfiles.watch(
                os.getcwd(),
                watch_filter=watchfiles.PythonFilter(),
                stop_event=stop,
                rust_timeout=200,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                armed.set()
                if changes:
                    changed(os.path.relpath(min(path for _, path in changes)))
        finally:
            armed.set()

    thread = threading.Thread(target=watch, name="towline-reload", daemon=True)
    thread.start()
    armed.wait()  # or an edit just after the first import could be missed
    try:
        yield
    finally:
        stop.set()
        thread.join(2)
