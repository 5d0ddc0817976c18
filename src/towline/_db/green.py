"""Processes in which gevent or eventlet has turned threads into greenlets.

Greenlets share one real thread, and asyncio keeps one running loop for each real thread. So a loop that runs in a
greenlet seems to run in all the others: Django refuses their queries, and none can start a loop of its own.
"""

import sys
from importlib import import_module
from typing import Any

from towline._common.errors import ConfigError


def patched_by() -> str | None:
    """The library that has patched threads, if any has. Ask at each use, since a server may patch after the import."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return None


def original(module: str, name: str) -> Any:
    """An attribute of a standard module, as it was before any patching."""
    match patched_by():
        case "gevent":
            return sys.modules["gevent.monkey"].get_original(module, name)
        case "eventlet":
            return getattr(sys.modules["eventlet.patcher"].original(module), name)
    return getattr(import_module(module), name)


def refuse_if_patched() -> None:
    if library := patched_by():
        raise ConfigError(
            f"a worker needs real threads, and {library} has patched this process: run the worker in a process that "
            f"does not call {library}'s monkey-patching, for example by patching only in the web server's entry point"
        )
