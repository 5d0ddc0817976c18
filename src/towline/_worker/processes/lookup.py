"""How a child process finds the application's objects: by importing the module that holds them."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any, Final

import msgspec

from towline._client.async_client import AsyncClient
from towline._client.client import Client
from towline._jobs.policy import MAIN_IN_CHILD
from towline._tasks.registry import Application, Registry
from towline._tasks.task import Task
from towline._worker.processes import sources

MAIN: Final = "__main__"
#: Set in a child while it imports the application, so that a module which starts a worker is refused there.
importing_in_child = False

_GUARD: Final = re.compile(rb"""__name__\s*(==|in)\s*[({\[]?\s*["']__main__["']|["']__main__["']\s*==\s*__name__""")


class Place(msgspec.Struct, frozen=True):
    """A module's global, and the attributes and indexes that lead on from it."""

    module: str
    path: tuple[str | int, ...]

    def fetch(self) -> Any:
        found: Any = importlib.import_module(self.module)
        for step in self.path:
            found = found[step] if isinstance(step, int) else getattr(found, step)
        return found


class Script(msgspec.Struct):
    """The program's main module."""

    file: str
    package: str | None

    def run(self) -> None:
        kept = sources.served.get(MAIN)
        loader = sources.loader(kept, MAIN_IN_CHILD) if kept else SourceFileLoader(MAIN_IN_CHILD, self.file)
        spec = spec_from_loader(MAIN_IN_CHILD, loader)
        assert spec
        module = sys.modules[MAIN] = sys.modules[MAIN_IN_CHILD] = module_from_spec(spec)
        module.__spec__, module.__package__ = None, self.package
        loader.exec_module(module)


def main_script() -> Script | None:
    """None unless it can be imported without doing the program's work a second time."""
    main = sys.modules.get(MAIN)
    file = getattr(main, "__file__", None)
    try:
        return (
            Script(file, getattr(main, "__package__", None))
            if file and _GUARD.search(Path(file).read_bytes())
            else None
        )
    except OSError:
        return None


def locate(wanted: object, likely: Sequence[str]) -> Place | None:
    """Where a registry or a client's `meta` function can be imported from. It may be held by a task or a worker."""
    others = [name for name in list(sys.modules) if name.partition(".")[0] not in sys.stdlib_module_names]
    for name in sorted(dict.fromkeys([*likely, *others, MAIN]), key=lambda name: name == MAIN):
        module = sys.modules.get(name)
        # Not isinstance, since some entries, such as cffi's, only claim to be modules.
        if not issubclass(type(module), ModuleType) or name in (MAIN_IN_CHILD, "__mp_main__"):
            continue
        for key, value in list(object.__getattribute__(module, "__dict__").items()):  # leaves lazy modules asleep
            for path, held in _held_by(value):
                if held is wanted and importable(name):
                    return Place(name, (key, *path))
    return None


def importable(module: str) -> bool:
    return (
        main_script() is not None if module == MAIN else getattr(sys.modules.get(module), "__spec__", None) is not None
    )


def is_plain(task: Task[..., Any]) -> bool:
    """Whether importing its module is sure to define it. If not, only a child can tell."""
    module = None if task.__module__ == MAIN else sys.modules.get(task.__module__)
    return module is not None and any(value is task for value in list(vars(module).values()))


def _held_by(value: Any) -> Iterator[tuple[tuple[str | int, ...], object]]:
    yield (), value
    kind = type(value)  # not isinstance, which would wake lazy proxies
    if issubclass(kind, Task):
        yield ("_registry",), value._registry
    elif issubclass(kind, Application):
        yield ("registry",), vars(value).get("registry")
    elif kind is Client or kind is AsyncClient:
        yield ("_core", "meta"), value._core.meta
    elif kind.__module__ == "towline._worker.worker" and kind.__name__ == "Worker":
        yield ("_config", "client", "meta"), value._config.client.meta
        yield from ((("_config", "registries", index), each) for index, each in enumerate(value._config.registries))
    elif (kind is list or kind is tuple) and value and type(value[0]) is Registry:
        yield from (((index,), each) for index, each in enumerate(value))
