"""One run of a worker: its parts put together, started, drained and closed."""

from __future__ import annotations

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final

from towline._client.backend import Backend
from towline._common.errors import ConfigError, Contended, StoreError
from towline._common.text import plural
from towline._db.contract import Unavailable
from towline._jobs.job_error import JobError
from towline._ops import features, fleet
from towline._ops.schedules import from_code
from towline._tasks.retry import backoff
from towline._worker import ambient, logs
from towline._worker import handlers as tasks
from towline._worker.announcer import Announcer
from towline._worker.burst import Burst
from towline._worker.chores import Chores, repeat
from towline._worker.config import Config
from towline._worker.connection import Connection
from towline._worker.dispatcher import Dispatcher
from towline._worker.executors.contract import Finish, HandlerExecutor
from towline._worker.health import Health
from towline._worker.heartbeat import Heartbeat
from towline._worker.host import Host
from towline._worker.live_writer import LiveWriter
from towline._worker.progress import ProgressReports
from towline._worker.publisher import Publisher
from towline._worker.resources import Resources
from towline._worker.ticker import Ticker
from towline._worker.wakeups import Wakeups

#: How long each step of closing may take, once the drain is over.
_BRIEFLY: Final = 1.0
#: How often a burst looks again while it waits for throttled jobs, or for those that other workers are running.
_BURST_POLL: Final = 0.1


class Engine:
    """Made on the loop that it runs on. `close` is due whatever happens after that."""

    def __init__(
        self,
        config: Config,
        backend: Backend,
        handlers: Mapping[str, tasks.Handler],
        *,
        in_place: Callable[[Finish], HandlerExecutor] | None = None,
        source: Callable[[], Any] | None = None,
    ) -> None:
        """A sandbox gives its own executor for `def` handlers as `in_place`, and may give `ctx.begin` its `source`."""
        self.config, self.backend, self.handlers = config, backend, handlers
        timetable = tasks.schedules(config.registries)
        #: This start of this worker. Its `id` may be reused, or shared by mistake.
        self.holder = secrets.randbits(62)
        self.profile = fleet.Profile(
            id=config.id or f"{socket.gethostname()[:100]}-{os.getpid()}-{self.holder % 0x10000:04x}",
            host=socket.gethostname(),
            pid=os.getpid(),
            concurrency=config.concurrency,
            tasks={name: fleet.Terms.of(handler.settings) for name, handler in handlers.items()},
            queues=None if config.queues is None else sorted(config.queues),
            schedules=from_code.versions(timetable),
            policies={name: handler.policy for name, handler in handlers.items()},
            signatures={name: handler.flow.signature for name, handler in handlers.items() if handler.flow},
            features=features.SUPPORTED,
            uses=features.used_by([handler.settings for handler in handlers.values()]),
        )
        of_frameworks = dict.fromkeys(listener for name, listener in ambient.task_listeners.items() if name in handlers)
        announcer = self.announcer = Announcer(
            self.profile.id, [*config.listeners, *of_frameworks, *ambient.listeners], config.client.listeners
        )
        progress = ProgressReports()
        self._live_writer = LiveWriter(backend, asyncio.get_running_loop())
        self.host = Host(
            backend=backend,
            worker=self.profile.id,
            concurrency=config.concurrency,
            resources=Resources(),
            report_emitted=self._live_writer.add,
            report_progress=progress.add,
            report_spent=lambda *report: self.dispatcher.report_spent(*report),
            max_payload=config.client.max_payload,
            meta=config.client.meta,
            listeners=announcer.for_handlers,
            source=source,
        )
        self.dispatcher = Dispatcher(config, self.host, handlers, announcer, self.holder, self._beat, in_place)
        self.slots = self.dispatcher.slots
        # Chores take turns, so that they never hold more than one of the connections that they share with others.
        shared = self.dispatcher.background.one_at_a_time()
        self.ticker = Ticker(self.dispatcher, shared, timetable, config.timings, lambda: self.host.draining)
        self.chores = Chores(self.dispatcher, shared, handlers, progress)
        self.heartbeat = Heartbeat(
            config, backend, self.holder, self.profile, self.dispatcher, lambda: self.host.draining
        )
        self.publisher = Publisher(self.holder, self.profile, handlers, timetable, self.heartbeat, shared)
        self.health = Health(config, self.dispatcher, self.heartbeat)
        self.wakeups = Wakeups(config, self.dispatcher, backend.notifier, self.heartbeat, self.ticker)
        self._burst = Burst(config, self.dispatcher, handlers)
        self._services: list[asyncio.Task[None]] = []
        self._joined = self.waited_for_store = False
        self._opening: asyncio.Timeout | None = None
        self._stop_asked = asyncio.Event()
        #: When the drain ends, on the monotonic clock.
        self._deadline = math.inf
        for registry in config.registries:
            registry._workers.add(self.holder)

    async def open(self, on_outage: Callable[[], None] | None = None) -> bool:
        """Reach the store and open the resources. False if it was stopped first.

        With `on_outage` it waits for a store that is down, and says so by calling that. Any other failure is raised.
        """
        logs.stamp_records()
        connection = self.dispatcher.claims
        join = partial(connection.transact, self.publisher.join)
        try:
            async with asyncio.timeout(0 if self.host.draining else None) as opening:
                self._opening = opening
                await asyncio.sleep(0)
                await self._until_it_works(connection.check_schema, on_outage)
                if self.slots.processes:
                    await self.slots.processes.open()
                await self.host.resources.open(self.config.registries)
                await self._until_it_works(join, on_outage)
                self._joined = True
        except TimeoutError:
            if not opening.expired():
                raise
        finally:
            self._opening = None
        return self._joined

    async def serve(self, *, burst: bool, on_started: Callable[[], None]) -> None:
        """Work until stopped or, in a burst, until there is nothing to do. Then drain."""
        connection, config = self.dispatcher.claims, self.config
        for warning in await _briefly(connection.transact(connection.store.warnings)) or ():
            logs.logger.warning("%s", warning)
        count = len({id(handler) for handler in self.handlers.values()})
        queues = ", ".join(config.queues or ["all queues"])
        summary = f"{plural(count, 'task')}, {config.concurrency} at a time, from {queues}"
        self.announcer.of_worker("worker.started", reason=f"{summary} of {self.backend.address}")
        if burst:  # or a short one could end before its schedules had a turn
            await _briefly(self.ticker.tick(self.profile.started_at), config.timings.request_timeout)
        self.health.starting, self.waited_for_store = None, False
        on_started()
        self._start_services()
        self.dispatcher.start()
        try:
            await (self._run_burst() if burst else self._stop_asked.wait())
            stuck = burst and not self.host.draining and await self._burst.why_children_left_jobs()
            await self._drain()
        except asyncio.CancelledError:  # whoever embeds us is in a hurry
            self.stop(hurry=True)
            await self._drain()
            raise
        if stuck:
            raise ConfigError(f"the burst left jobs pending, because {stuck}")

    async def run_what_is_due(self, now: int, *, schedules: bool = True) -> None:
        """For a clock that stands still at `now`: do each thing once, in order, in place of `serve`."""
        await self.chores.cancel_expired()
        if schedules:
            await self.ticker.tick(now)
        self.dispatcher.start()
        while await self._run_until_idle() and schedules and await self.ticker.tick(now):  # a tick may wait for a job
            pass
        await self._until(lambda: not (self.dispatcher.holding and self.dispatcher.pacing.connected))
        await self.chores.remove_old()

    def stop(self, *, hurry: bool = False) -> None:
        if not self.host.draining:
            self.host.draining = True
            self._stop_asked.set()
            if self.slots.processes:
                self.slots.processes.drain()
            if self._opening:  # nothing runs yet, so there is nothing to wait for
                self._opening.reschedule(0)
            elif self._joined:
                running = plural(len(self.slots.running), "running job")
                self.announcer.of_worker("worker.stopping", reason=f"waiting for {running}")
        self._deadline = min(self._deadline, time.monotonic() + (0 if hurry else self.config.shutdown_timeout))
        self.dispatcher.retry_now()

    async def close(self) -> None:
        self.host.draining, self.health.starting, dispatcher = True, "it has stopped", self.dispatcher
        for registry in self.config.registries:
            registry._workers.discard(self.holder)
        self._abort_all()
        self.slots.abandon_all()
        for service in self._services:
            service.cancel()
        await self._live_writer.close()
        await dispatcher.stop()
        await _briefly(asyncio.gather(*self._services, self.heartbeat.stop(), return_exceptions=True))
        if self._joined and dispatcher.pacing.connected:
            await _briefly(self._last_writes())
            await dispatcher.stop()
        left = min(self._deadline - time.monotonic(), self.config.shutdown_timeout, 60)
        try:
            await asyncio.gather(self.slots.close(), _briefly(self.announcer.flush(), max(left, _BRIEFLY)))
            await self.host.close(max(left, self.config.timings.close_resources))
        finally:
            await _briefly(asyncio.gather(dispatcher.close(), self.backend.aclose()))
            if self._joined:
                self._joined = False
                self.announcer.of_worker("worker.stopped")
                await _briefly(self.announcer.flush())

    async def _until_it_works(self, act: Callable[[], Awaitable[object]], on_outage: Callable[[], None] | None) -> None:
        failures = 0
        while True:
            try:
                await act()
                break
            except Contended:
                await asyncio.sleep(0.05)
            except Unavailable as error:
                if not on_outage:
                    raise
                failures, self.health.starting = failures + 1, f"it is waiting for the store: {error}"
                if failures == 1:
                    self.announcer.of_worker("worker.disconnected", error=JobError("StoreError", str(error)))
                    self.waited_for_store = True
                    on_outage()
                await asyncio.sleep(backoff(self.config.recovery, failures))
        if failures:
            self.health.starting = "it is starting"
            self.announcer.of_worker("worker.reconnected")

    async def _until(self, condition: Callable[[], object], deadline: Callable[[], float] = lambda: math.inf) -> None:
        changed = self.dispatcher.changed
        while not condition() and (left := deadline() - time.monotonic()) > 0:
            changed.clear()
            await (changed.wait() if left == math.inf else _briefly(changed.wait(), min(left, 0.1)))

    async def _run_until_idle(self) -> bool:
        """Until a thorough look at the store finds no job that can start now. False if it was stopped first."""
        dispatcher, started = self.dispatcher, -1
        while True:
            await self._until(lambda: self.host.draining or (dispatcher.pacing.idle and not dispatcher.holding))
            if self.host.draining or started == dispatcher.jobs_started:
                return not self.host.draining
            started = dispatcher.jobs_started
            dispatcher.wake(thoroughly=True)

    async def _run_burst(self) -> None:
        """It ends when, twice in a row, nothing that it can run is pending, or running on any worker."""
        quiet_at = None
        while await self._run_until_idle():
            if await self._burst.must_wait():
                quiet_at = None
                await asyncio.sleep(_BURST_POLL)
            elif quiet_at == self.dispatcher.jobs_started:
                await _briefly(self._burst.log_unknown_tasks())
                return
            else:
                quiet_at = self.dispatcher.jobs_started

    async def _drain(self) -> None:
        """Wait for the running jobs until the deadline; then abort them, and hand their jobs back."""
        self.host.draining, dispatcher = True, self.dispatcher

        def done() -> bool:
            # Whatever a failed claim may have taken is worth a look, but not a wait for a store that is down.
            return not dispatcher.holding and (not dispatcher.pacing.unsure_of_claims or self.health.cut_off)

        await self._until(done, lambda: self._deadline)
        for last_resort, seconds in (self._abort_all, self.config.timings.abort_grace), (self._abandon, _BRIEFLY):
            if not done():
                last_resort()
                await _briefly(self._until(done), seconds)

    def _abort_all(self) -> None:
        for attempt in list(self.slots.running):
            self.slots.abort(attempt, "shutdown")

    def _abandon(self) -> None:
        self.slots.abandon_all()
        self.dispatcher.retry_now()

    async def _last_writes(self) -> None:
        dispatcher = self.dispatcher
        dispatcher.start()  # for the requests that `stop` cut short
        await self._until(lambda: not (dispatcher.holding or dispatcher.pacing.unsure_of_claims))
        await self.chores.leave(self.holder)

    def _start_services(self) -> None:
        chores, heartbeat, wakeups = self.chores, self.heartbeat, self.wakeups
        heartbeat.start()
        services = [
            wakeups.listen(),
            wakeups.poll(),
            repeat("waking other workers", wakeups.wake_others),
            repeat("watching its attempts", self.health.watch),
            repeat("ticking schedules", lambda: self.ticker.tick_from_code(self.profile.started_at)),
            repeat("ticking schedules made at run time", self.ticker.tick_run_time),
            repeat("watching schedules", self.ticker.watch.look, 1),
            repeat("storing progress", chores.store_progress),
            repeat("storing its activity", chores.store_activity),
            repeat("removing old jobs", chores.remove_old, 0.5),
            repeat("cancelling expired jobs", chores.cancel_expired, 1),
            repeat("publishing its code", self.publisher.after_departures, heartbeat.interval),
            repeat("checking its claims", self._reconcile, heartbeat.interval),
            *([repeat("recovering lost jobs", self._reap)] if self.config.reap else []),
        ]
        self._services = [asyncio.create_task(service) for service in services]

    async def _beat(self, connection: Connection) -> None:
        await connection.check_schema()
        await connection.transact(fleet.beat, self.holder, self.profile, self.heartbeat.beat)

    async def _reconcile(self) -> float:
        self.dispatcher.reconcile()
        self.dispatcher.labeller.peers = self.heartbeat.peers
        return self.heartbeat.interval

    async def _reap(self) -> float:
        heartbeat = self.heartbeat
        if (steady := heartbeat.steady) < heartbeat.interval:
            return min(heartbeat.interval, self.config.reap_interval)
        return 0 if await self.chores.reap(self.holder, steady) else self.config.reap_interval


async def _briefly(action: Awaitable[Any], seconds: float = _BRIEFLY) -> Any:
    """Try something that must not hold the worker up. None if it fails or takes too long."""
    try:
        async with asyncio.timeout(seconds):
            return await action
    except (TimeoutError, StoreError):
        return None
