"""The manager: it keeps the right number of worker processes running, and runs no jobs itself.

It never imports the application. What it needs to know, each worker tells it as it starts.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Final

from towline._client.async_client import AsyncClient
from towline._client.backend import Backend
from towline._client.core import Core
from towline._common.defaults import MAX_PAYLOAD
from towline._common.errors import ConfigError, StoreError
from towline._common.imports import search_working_directory
from towline._db.address import Address
from towline._db.extras import require
from towline._jobs.events import Listener
from towline._jobs.job_error import JobError
from towline._manager import health, messages, scaling
from towline._manager.plan import Plan, on_death
from towline._ops import reaping
from towline._ops.backlog import backlog
from towline._tasks.retry import Retry, backoff
from towline._worker import logs
from towline._worker.processes.location import Location
from towline._worker.processes.spawn import Child, describe_exit

if TYPE_CHECKING:
    from towline._manager.metrics import Meter

logger = logging.getLogger("towline.manager")

_RESTART: Final = Retry(delay=0.1, max_delay=30)
#: A crash after this long a life starts the backoff afresh.
_STABLE_AFTER: Final = 10.0
#: A worker that has not reported for this long is failing.
_REPORT_TIMEOUT: Final = 10.0
#: Past its own deadline, how long a worker has to close before it is killed.
_EXIT_TIMEOUT: Final = 10.0
#: How long to go on trying to release a dead worker's jobs. After that their leases do it.
_RELEASE_TIMEOUT: Final = 30.0


@dataclass(frozen=True)
class Policy:
    size: scaling.Range
    scale_interval: float
    scale_down_after: float
    reload: bool


class _Process:
    """One worker process, as its manager knows it."""

    def __init__(self, manager: Manager, number: int) -> None:
        self.number = number
        self.started_at = self.reported_at = time.monotonic()
        self.code: messages.Code | None = None
        self.hello: messages.Hello | None = None
        self.status = messages.Status("it is starting")
        self.start_error: str | None = None
        self.draining = False
        #: Set while it runs old code: what it will be told once a worker on the new code has started.
        self.outdated: messages.Order | None = None
        self.location, code = manager._deployed or (manager._location.resolved(), None)
        self.given_code = code is not None
        self.child = Child(
            "towline._manager.child:main",
            messages.Report,
            lambda report: manager._on_report(self, report),
            lambda status: manager._on_exit(self, status),
            self.location,
            code.sources if code else {},
        )
        self.child.send(messages.Boot(manager.plan, number, code.tasks if code else None))

    @property
    def why_unhealthy(self) -> str | None:
        silent = self.hello and time.monotonic() - self.reported_at > _REPORT_TIMEOUT
        return f"it has not reported for {_REPORT_TIMEOUT:g} s" if silent else self.status.why_unhealthy

    def order(self, order: messages.Order) -> None:
        self.draining = True
        self.child.send(order)
        if order != "retire":
            grace = self.hello.shutdown_timeout if self.hello and order == "stop" else 0
            if grace < math.inf:
                asyncio.get_running_loop().call_later(grace + _EXIT_TIMEOUT, self.child.kill)


class Manager:
    def __init__(self, plan: Plan, policy: Policy, meter: Meter | None) -> None:
        self.plan, self._policy = plan, policy
        self._target = policy.size.least
        #: The processes, and the metrics of those that have ended: one value, since the health port's thread reads it.
        self._fleet: tuple[tuple[_Process, ...], str] = (), ""
        self._hello: messages.Hello | None = None
        self._location = Location.as_named()
        #: Where the first worker since the last reload started, and what it imported.
        self._deployed: tuple[Location, messages.Code] | None = None
        self._started_since_reload = self._warned_behind = False
        #: Under --fail-on-dead, the ids of the jobs that have died.
        self.died: list[int] = []
        self._backends: dict[Address, Backend] = {}  # more than one only if new code has named another store
        self._crashes = 0
        self._start_at = 0.0
        self._stopping = self._burst_over = False
        self._error: str | None = None
        self._releases: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._listeners: list[Listener] = [logs.log_event]
        if plan.fail_on_dead:
            self._listeners.append(on_death(self.died.append))
        self._meter = meter
        if meter:
            meter.gauge("towline_worker_processes", "Worker processes.", lambda: len(self._processes))
            self._listeners.append(meter.listener)

    def run(self) -> None:
        """Block until stopped. Raises if the first workers cannot start, or a burst cannot run its jobs."""
        asyncio.run(self._serve())
        if self._error:
            raise ConfigError(self._error)

    def status(self) -> health.Status:
        """From any thread. A short gap while workers are replaced is no failure."""
        processes = self._processes
        serving = [each for each in processes if each.hello and not each.draining]
        failing = [each for each in serving or processes if each.why_unhealthy]
        why = f"worker process {failing[0].child.pid}: {failing[0].why_unhealthy}" if failing else None
        if not serving:
            prompt = all(each.draining or time.monotonic() - each.started_at < _REPORT_TIMEOUT for each in processes)
            why = None if self._hello and not self._crashes and prompt else why or "no worker process has started"
        workers = [
            {
                "pid": each.child.pid,
                "state": "draining" if each.draining else "serving" if each.hello else "starting",
                "healthy": not each.why_unhealthy,
                "running": each.status.running,
            }
            for each in processes
        ]
        return why, {"running": sum(each.status.running for each in processes), "workers": workers}

    def metrics(self) -> str:
        """From any thread."""
        assert self._meter
        processes, past = self._fleet
        return self._meter.add_up([past, self._meter.read(), *(each.status.metrics for each in processes)])

    @property
    def _processes(self) -> tuple[_Process, ...]:
        return self._fleet[0]

    async def _serve(self) -> None:
        loop, size = asyncio.get_running_loop(), self._policy.size
        actions: dict[int, Callable[[], None]] = {signal.SIGINT: self._stop, signal.SIGTERM: self._stop}
        if hasattr(signal, "SIGHUP"):
            actions[signal.SIGHUP] = lambda: self._replace("SIGHUP", "retire")
        async with AsyncExitStack() as stack:
            for number in actions:
                previous = signal.signal(number, lambda number, _: loop.call_soon_threadsafe(actions[number]))
                stack.callback(signal.signal, number, previous)
            stack.push_async_callback(self._disconnect)
            stack.callback(loop.create_task(self._scale()).cancel)
            if self._policy.reload:
                watcher = loop.create_task(self._reload(require("watchfiles", "reload"), unwatch := asyncio.Event()))
                stack.push_async_callback(asyncio.wait, [watcher], timeout=2)
                stack.callback(unwatch.set)
                await asyncio.sleep(0)  # it must be watching before the first import, or an edit could be missed
            logger.info("manager started: %s processes", size)
            while self._processes or self._releases or not (self._stopping or self._burst_over):
                self._changed.clear()
                self._adjust()
                backoff_left = self._start_at - time.monotonic()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), backoff_left if 0 < backoff_left < 1 else 1)
        logger.info("manager stopped")

    def _adjust(self) -> None:
        if self._stopping or self._burst_over:
            return
        serving = [each for each in self._processes if not (each.draining or each.outdated)]
        # The idlest go first, and of those the youngest.
        for process in sorted(serving, key=lambda each: (-each.status.running, each.started_at))[self._target :]:
            process.order("retire")
        count = scaling.to_start(self._target, len(serving), len(self._processes) - len(serving), self._policy.size)
        for _ in range(count if time.monotonic() >= self._start_at else 0):
            taken = {each.number for each in self._processes}
            try:
                process = _Process(self, next(number for number in itertools.count(1) if number not in taken))
            except OSError as error:
                return self._failed(f"a worker process could not be started: {error}", 0)
            self._fleet = (*self._processes, process), self._fleet[1]

    async def _scale(self) -> None:
        policy, size = self._policy, self._policy.size
        demand: scaling.Demand = ()
        while size.least < size.most:
            await asyncio.sleep(policy.scale_interval)
            if not (hello := self._hello) or self._stopping:
                continue
            holders = {each.hello.holder for each in self._processes if each.hello and not each.draining}
            try:
                enough = size.most * hello.concurrency
                jobs = await self._client(hello)._read(backlog, hello.tasks, hello.queues, holders, enough)
            except Exception as error:  # the workers report an outage, and the size stays as it is
                level = logging.DEBUG if isinstance(error, StoreError) else logging.ERROR
                logger.log(level, "the backlog could not be read", exc_info=error)
                continue
            target, demand = scaling.scale(
                demand, time.monotonic(), jobs, hello.concurrency, size, policy.scale_down_after
            )
            if target != self._target:
                logger.info("scaling from %d to %d processes", self._target, target)
                self._target = target
                self._changed.set()

    def _on_report(self, process: _Process, report: messages.Report) -> None:
        process.reported_at = time.monotonic()
        match report:
            case messages.Code():
                process.code = report
            case messages.Hello():
                self._keep_code(process)
                process.hello = self._hello = report
                self._started_since_reload = True
                process.status = messages.Status()
                if not process.draining:
                    self._warn_if_behind(process, report)
                    for old in self._processes:
                        if old.outdated and not old.draining:
                            old.order(old.outdated)
            case messages.Status():
                process.status = report
            case messages.Died():
                self.died.append(report.job_id)
            case messages.BurstFailed():
                self._error = report.error
            case messages.StartFailed():
                process.start_error = report.error
                if report.traceback and not self._stopping:
                    logger.error("worker process %d could not start:\n%s", process.child.pid, report.traceback.rstrip())
            case messages.Leaving() if not process.draining:
                logger.info("worker process %d %s, and is draining", process.child.pid, report.why)
                self._keep_code(process)  # it may still be starting, and its replacement starts at once
                process.draining = True
                self._changed.set()

    def _keep_code(self, process: _Process) -> None:
        """Not as soon as it is reported: if that worker then fails to start, the next must see a mended deploy."""
        code, process.code = process.code, None  # only one copy is worth keeping
        if code and not (self._deployed or process.draining):
            self._deployed = process.location, code

    def _warn_if_behind(self, process: _Process, hello: messages.Hello) -> None:
        """Someone may expect a replacement to pick up a deploy."""
        if not self._warned_behind and (hello.files_changed or process.location != self._location.resolved()):
            self._warned_behind = True
            logger.warning("the code on disk has changed; workers keep the old code until the manager gets SIGHUP")

    def _on_exit(self, process: _Process, status: int) -> None:
        rest = tuple(each for each in self._processes if each is not process)
        past = self._meter.add_up([self._fleet[1], process.status.metrics], gauges=False) if self._meter else ""
        self._fleet = rest, past
        self._changed.set()
        death = f"worker process {process.child.pid} {describe_exit(status)}"
        # A handler can end the process with any status, so even a clean exit may have left claims behind.
        if process.hello:
            self._releases.add(task := asyncio.create_task(self._release(process.hello, death)))
            task.add_done_callback(self._releases.discard)
            task.add_done_callback(lambda _: self._changed.set())
        if status == 0 and (process.draining or (self.plan.burst and process.hello)):
            self._burst_over |= self.plan.burst and not process.draining
            self._crashes = 0
        elif process.given_code and not (self._started_since_reload or process.draining):
            logger.warning("%s; no worker has started on the code that it was given, so the next reads the disk", death)
            self._deployed = None
        elif process.hello or not process.draining:
            self._burst_over = False
            self._failed(process.start_error or death, time.monotonic() - process.started_at if process.hello else 0)

    def _failed(self, why: str, lived: float) -> None:
        if self._stopping:
            logger.log(logging.DEBUG if self._error else logging.ERROR, "%s", why)
        elif not self._hello and not self._policy.reload:  # it has never worked, so trying again would hide the cause
            self._error = why
            self._stop()
        else:
            self._crashes = 1 if lived > _STABLE_AFTER else self._crashes + 1
            pause = backoff(_RESTART, self._crashes)
            self._start_at = time.monotonic() + pause
            logger.error("%s; starting another in %.1f s", why.rstrip(), pause)

    async def _release(self, hello: messages.Hello, death: str) -> None:
        """Take back a dead worker's jobs now, so that they need not wait for their leases to end."""
        client, deadline = self._client(hello), time.monotonic() + _RELEASE_TIMEOUT
        error = JobError("WorkerLost", f"its {death}")
        while time.monotonic() < deadline:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(2):
                    write = client._core.write(None, reaping.release_worker, hello.holder, error, hello.policies)
                    released, locked = await client._do(write)
                self._burst_over &= not released
                if not locked:
                    return
            if self._stopping:
                return
            await asyncio.sleep(0.2)

    def _stop(self) -> None:
        order: messages.Order = "hurry" if self._stopping else "stop"
        self._stopping = True
        if not self._error:
            logger.info("manager stopping%s", " at once" if order == "hurry" else "")
        for process in self._processes:
            process.order(order)
        self._changed.set()

    async def _reload(self, watchfiles: ModuleType, stop: asyncio.Event) -> None:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        python = watchfiles.PythonFilter()
        edits = watchfiles.awatch(".", watch_filter=python, stop_event=stop, ignore_permission_denied=True)
        try:
            async for edited in edits:
                self._replace(f"a change to {os.path.relpath(min(path for _, path in edited))}", "stop")
        except OSError as error:
            logger.error("--reload cannot watch for changes: %s", error)

    def _replace(self, cause: str, order: messages.Order) -> None:
        """The old workers go on until a new one has started, since the new code may be broken."""
        logger.info("replacing the workers, after %s", cause)
        for process in self._processes:
            if process.hello and not process.draining:
                process.outdated = order
            else:
                process.order(order)
        self._crashes, self._start_at, self._deployed = 0, 0, None
        self._started_since_reload = self._warned_behind = False
        self._changed.set()

    def _client(self, hello: messages.Hello) -> AsyncClient:
        if hello.address.password_function:
            search_working_directory()
        backend = self._backends.get(hello.address) or Backend(hello.address, hello.notify)
        self._backends[hello.address], client = backend, AsyncClient()
        client._core = Core(None, None, self._listeners, None, MAX_PAYLOAD, is_async=True, backend=backend)
        return client

    async def _disconnect(self) -> None:
        for backend in self._backends.values():
            with suppress(StoreError, TimeoutError):
                await asyncio.wait_for(backend.aclose(), 1)
