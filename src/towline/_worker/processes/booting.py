"""What a new child process is told: where to import the worker's tasks from, and the worker's settings."""

from __future__ import annotations

import logging
from collections.abc import Collection
from functools import cached_property
from typing import Any

from towline._tasks.task import Task
from towline._worker import logs
from towline._worker.config import Config
from towline._worker.host import Host
from towline._worker.processes import lookup, messages


class Booting:
    """It searches the application's modules only when first asked, since most workers never start a child."""

    def __init__(self, host: Host, config: Config, tasks: Collection[Task[..., Any]]) -> None:
        self._host, self._config, self._tasks = host, config, tasks

    def message(self, dumps: int | None) -> messages.Boot:
        host, (script, modules) = self._host, self._imports
        loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
        return messages.Boot(
            address=host.backend.address,
            notify=host.backend.notify,
            schema=host.backend.schema,
            worker=host.worker,
            max_payload=host.max_payload,
            meta=self._meta,
            script=script,
            modules=modules,
            registries=list(self.places.values()),
            log_levels={each.name: each.level for each in loggers if isinstance(each, logging.Logger) and each.level},
            listening=bool(host.listeners),
            dumps=dumps,
            limits=self._config.task_defaults.get("limit", ()),
            rates=self._config.task_defaults.get("rate", ()),
            fair_by=self._config.task_defaults.get("fair_by"),
            logs=self._config.task_defaults.get("logs"),
        )

    @cached_property
    def _imports(self) -> tuple[lookup.Script | None, list[str]]:
        places = [*self.places.values(), *filter(None, [self._meta])]
        homes = {task.__module__ for task in self._tasks if task._registry in self.places}
        if password := self._host.backend.address.password_function:
            homes.add(password.partition(":")[0])
        modules = sorted(filter(lookup.importable, homes | {place.module for place in places}))
        return lookup.main_script() if lookup.MAIN in modules else None, modules

    @cached_property
    def places(self) -> dict[object, lookup.Place]:
        """Where a child can import each registry from, if it can."""
        return {
            registry: place
            for registry in self._config.registries
            if (place := lookup.locate(registry, [task.__module__ for task in registry._tasks]))
        }

    @cached_property
    def _meta(self) -> lookup.Place | None:
        meta = self._host.meta
        place = meta and lookup.locate(meta, [getattr(meta, "__module__", None) or lookup.MAIN])
        if meta and not place:
            logs.logger.warning("child processes cannot import the client's meta function; make it a module's global")
        return place or None
