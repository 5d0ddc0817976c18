"""Finding an application's tasks from the names on a command line."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from towline._common.errors import ConfigError
from towline._common.imports import search_working_directory
from towline._tasks.registry import Application, Registry
from towline._worker.worker import Worker


def registries_in(module: ModuleType) -> list[Registry]:
    # Not isinstance, which would make Django's lazy objects load themselves.
    found = [value for value in vars(module).values() if issubclass(type(value), Registry | Application)]
    return [each.registry if isinstance(each, Application) else each for each in found]


def find(targets: Sequence[str]) -> list[Registry] | Worker:
    """For each `MODULE`, its registries; for `MODULE:NAME`, that registry or worker."""
    search_working_directory()
    found: list[object] = []
    for target in targets:
        path, _, name = target.partition(":")
        if not path or path.startswith("."):  # import_module would take it for a relative import
            raise ConfigError(f"{target} is not a module's name; name it as Python would import it, as in shop.jobs")
        try:
            module = import_module(path)
        except ModuleNotFoundError as error:
            if not f"{path}.".startswith(f"{error.name}."):
                raise
            dotted = path.removesuffix(".py").replace(os.sep, ".")
            hint = f", as in {dotted}" if dotted != path else ""
            raise ConfigError(f"there is no module {path}; name it as Python would import it from here{hint}") from None
        if name:
            named = getattr(module, name, None)
            found.append(named.registry if isinstance(named, Application) else named)
            if not isinstance(found[-1], Registry | Worker):
                raise ConfigError(f"{target} is not a Registry or a Worker{_celery_hint(named)}")
        elif registries := registries_in(module):
            found += registries
        else:
            raise ConfigError(f"the module {path} has no Registry; make one with tasks = towline.Registry()")
    if isinstance(found[0], Worker) and len(found) == 1:
        return found[0]
    if any(isinstance(each, Worker) for each in found):
        raise ConfigError("a Worker brings its own registries, so name it alone")
    return list(dict.fromkeys(each for each in found if isinstance(each, Registry)))


def _celery_hint(named: object) -> str:
    is_celerys = any(kind.__module__ == "celery.app.base" for kind in type(named).__mro__)
    return "; import its Celery class from towline.celery" if is_celerys else ""
