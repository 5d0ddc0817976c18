"""Building the `Worker` that a command line asks for. Under a manager, each worker process builds its own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from towline._client.client import Client
from towline._client.core import Core
from towline._jobs.events import Event, Listener
from towline._manager import logformat, modules
from towline._worker import ambient
from towline._worker.processes import sources
from towline._worker.worker import Worker

if TYPE_CHECKING:
    from towline._manager.metrics import Meter


class Plan(msgspec.Struct, kw_only=True):
    targets: list[str]
    #: Only the settings that were given: keywords of `Client`, and of `Worker`.
    client: dict[str, Any]
    worker: dict[str, Any]
    #: Which settings came from flags. Only those outrank a client that the application made.
    flagged: list[str]
    burst: bool = False
    fail_on_dead: bool = False
    log_format: str | None = None
    log_level: str | None = None
    metrics: bool = False
    max_jobs: int | None = None
    max_memory: int | None = None


def assemble(plan: Plan, client: Client | None = None) -> Worker:
    """Import the application, and settle which tasks, queues and store its worker has. `towline check` asks too."""
    found = modules.find(plan.targets)
    app = None if isinstance(found, Worker) else next((it._application for it in found if it._application), None)
    client = client or (app._store_client() if app and "url" not in plan.flagged else None)
    client = client or (ambient.client() if ambient.client and "url" not in plan.flagged else None)
    if isinstance(found, Worker):  # it is changed in place, since the application may hold it in order to stop it
        worker, given = found, Worker(Client(), *found._config.registries, **plan.worker)._config
        changes = {name: getattr(given, name) for name in plan.worker.keys() - given.task_defaults.keys()}
        changes["task_defaults"] = {**worker._config.task_defaults, **given.task_defaults}
    else:
        options = app._worker_defaults() | plan.worker if app else plan.worker
        worker = Worker(client or Client(), *found, listeners=client._core.listeners if client else (), **options)
        # Its concurrency is a number of child processes.
        changes = {"max_children": max(worker._config.max_children, worker._config.concurrency)} if app else {}
    worker._config = replace(worker._config, client=_with_settings(worker._config.client, plan), **changes)
    return worker


def _with_settings(core: Core, plan: Plan) -> Core:
    """A client that names its own store yields only to flags."""
    given = {key: value for key, value in plan.client.items() if key in plan.flagged or not core.names_a_store}
    notify, max_payload = given.get("notify", core.notify), given.get("max_payload", core.max_payload)
    if "url" in given:
        return Core(
            given["url"], notify, core.listeners, core.meta, max_payload, is_async=core.is_async, password=core.password
        )
    return core.with_settings(notify, max_payload) if given else core


def build(plan: Plan) -> tuple[Worker, Meter | None]:
    """From then on this process imports the application as it is now, until `sources.serve` says otherwise."""
    worker = assemble(plan)
    if not sources.served:
        sources.serve(sources.read(worker._config.registries))
    logformat.configure(plan.log_format, plan.log_level)  # after the import, which may have set up its own
    with suppress(ImportError):
        import uvloop

        worker._new_loop = uvloop.new_event_loop
    if meter := new_meter(plan):
        meter.gauge("towline_worker_slots", "Jobs that can run at once.", lambda: worker._config.concurrency)
        meter.gauge("towline_worker_busy_slots", "Jobs that are running.", lambda: running(worker))
        listen(worker, meter.listener)
    return worker, meter


def new_meter(plan: Plan) -> Meter | None:
    return import_module("towline._manager.metrics").Meter() if plan.metrics else None  # it needs an extra


def running(worker: Worker) -> int:
    """How many of its slots are busy."""
    engine = worker._engine
    return len(engine.slots.running) if engine else 0


def on_death(tell: Callable[[int], object]) -> Listener:
    """A listener that tells the id of each job that dies."""

    def listener(event: Event) -> None:
        if event.name == "job.dead" and event.job_id:
            tell(event.job_id)

    return listener


def listen(worker: Worker, listener: Listener) -> None:
    worker._config = replace(worker._config, listeners=(*worker._config.listeners, listener))
