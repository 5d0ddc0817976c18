"""From what a command line asked for to a `Worker`. A manager's children each do this for themselves."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import msgspec

from towline._client.client import Client
from towline._client.core import Core
from towline._jobs.events import Listener
from towline._manager import logformat
from towline._manager.metrics import Meter
from towline._tasks.registry import Registry
from towline._worker import ambient
from towline._worker.worker import Worker


class Plan(msgspec.Struct, kw_only=True):
    #: The function, as "module:name", that turns `targets` into registries or a worker.
    finder: str
    targets: list[str]
    #: Only the settings that were given: keywords of `Client`, and of `Worker`.
    client: dict[str, Any]
    worker: dict[str, Any]
    #: Which of the client's came from flags. Only those outrank a client that the application made.
    flagged: list[str]
    burst: bool = False
    log_format: str | None = None
    log_level: str | None = None
    metrics: bool = False
    max_jobs: int | None = None
    max_memory: int | None = None


def build(plan: Plan) -> tuple[Worker, Meter | None]:
    find: Callable[[list[str]], list[Registry] | Worker] = resolve_name(plan.finder)
    found = find(plan.targets)
    logformat.configure(plan.log_format, plan.log_level)  # after the import, which may have set up its own
    if isinstance(found, Worker):
        worker = _override(found, plan)
    elif ambient.client and "url" not in plan.flagged:
        client = ambient.client()
        worker = Worker(client, *found, listeners=client._core.listeners, **plan.worker)
    else:
        worker = Worker(Client(**plan.client), *found, **plan.worker)
    with suppress(ImportError):
        import uvloop

        worker._new_loop = uvloop.new_event_loop
    if meter := Meter(worker) if plan.metrics else None:
        listen(worker, meter.listener)
    return worker, meter


def listen(worker: Worker, listener: Listener) -> None:
    worker._config = replace(worker._config, listeners=(*worker._config.listeners, listener))


def _override(worker: Worker, plan: Plan) -> Worker:
    """Change the application's own worker in place, since its code may hold it in order to stop it."""
    config = worker._config
    checked = Worker(Client(), *config.registries, **plan.worker)._config
    own = plan.worker.keys() - checked.task_defaults.keys()
    config = replace(
        config,
        **{name: getattr(checked, name) for name in own},
        task_defaults={**config.task_defaults, **checked.task_defaults},
    )
    core = config.client
    has_store = core.names_a_store
    if store := {name: value for name, value in plan.client.items() if name in plan.flagged or not has_store}:
        given: dict[str, Any] = {"url": core.url, "notify": core.notify, "max_payload": core.max_payload} | store
        client = Core(**given, listeners=core.listeners, meta=core.meta, is_async=core.is_async)
        config = replace(config, client=client)
    worker._config = config
    return worker
