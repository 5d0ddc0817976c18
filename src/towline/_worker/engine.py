"""One run of a worker: its parts put together, started, drained and closed."""

from __future__ import annotations

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, Final

from towline._client.backend import Backend
from towline._common.errors import Contended, StoreError
from towline._common.text import plural, suggest
from towline._ops import fleet, schedules, schema
from towline._worker import handlers, logs
from towline._worker.announcer import Announcer
from towline._worker.attempt import GRACE, Attempt
from towline._worker.chores import Chores, ProgressReports, repeat
from towline._worker.config import Config
from towline._worker.connection import TIMEOUT, Connection
from towline._worker.heartbeat import Heartbeat
from towline._worker.host import Host
from towline._worker.loop import Loop, Until
from towline._worker.wakeups import Wakeups

#: How long each of the last acts may take, once the drain's deadline has passed.
_LAST_WORDS: Final = 1.0
#: Without the store, a task under a limit is aborted after one lease and any other after this many.
_LEASES_CUT_OFF: Final = 10


class Engine:
    """Made on the loop that it runs on."""

    def __init__(self, config: Config, backend: Backend) -> None:
        self.config, self.backend = config, backend
        self.handlers = handlers.handlers(config.registries, config.task_defaults, config.require_middleware)
        timetable = handlers.schedules(config.registries)
        #: This start of this worker. Its `id` may be reused, or shared by mistake.
        self.holder = secrets.randbits(62)
        self.profile = fleet.Profile(
            id=config.id or f"{socket.gethostname()[:100]}-{os.getpid()}-{self.holder % 0x10000:04x}",
            host=socket.gethostname(),
            pid=os.getpid(),
            concurrency=config.concurrency,
            tasks={name: handler.terms for name, handler in self.handlers.items()},
            queues=None if config.queues is None else sorted(config.queues),
            schedules=schedules.versions(timetable),
        )
        self.announcer = Announcer(self.profile.id, config.listeners)
        self._main, self._side = Connection(backend, size=2), Connection(backend)
        self._reports = ProgressReports(self._side)
        self.host = Host(config, backend, self.profile.id, self._reports.add)
        self.loop = Loop(self.host, self.handlers, self.holder, self._main, self.announcer, self._rejoin)
        self.chores = Chores(self._side, self.loop, self.handlers, timetable)
        self._heartbeat = Heartbeat(backend, self.holder, self.profile, config.heartbeat_interval, self.announcer)
        self._services: list[asyncio.Task[None]] = []
        self._joined = False
        self._opening: asyncio.Timeout | None = None
        #: Whether the loop was cancelled, perhaps with a claim on its way.
        self._cut_short = False
        #: Since when each attempt has been seen committing.
        self._commits: dict[Attempt, float] = {}
        self._deadline = math.inf
        self._deadline_moved = asyncio.Event()

    @property
    def healthy(self) -> bool:
        """From any thread."""
        busy_since, heartbeat = self.loop.busy_since, self._heartbeat
        stuck = busy_since is not None and time.monotonic() - busy_since > 3 * TIMEOUT
        patience = max(heartbeat.interval, 1)
        return self._joined and self._in_touch and not (stuck or heartbeat.loop_stalled > patience)

    @property
    def _in_touch(self) -> bool:
        return self.loop.connected and not self._heartbeat.cut_off

    async def open(self) -> None:
        """Raises if the store or a resource cannot be opened. `close` is due either way."""
        logs.stamp_records()
        try:
            async with asyncio.timeout(None) as opening:
                self._opening = opening
                await self._join()
        except TimeoutError:
            if not opening.expired():
                raise
        finally:
            self._opening = None

    async def _join(self) -> None:
        tasks = {name: handler.definition for name, handler in self.handlers.items()}
        while not (self._joined or self.host.draining):
            try:
                for connection in (self._main, self._side):
                    self.backend.schema = await connection.check_schema()
                if not self.host.resources:
                    await self.host.open(self.config.registries)
                if not self.backend.store.clock:
                    for warning in await self._main.read(self._main.store.warnings):  # a sandbox has nothing to lose
                        logs.logger.warning("%s", warning)
                await self._main.read(fleet.join, self.holder, self.profile, self._heartbeat.pulse, tasks)
                self._joined = True
            except Contended:
                await asyncio.sleep(0.05)

    async def serve(self, until: Until) -> None:
        """Work until stopped, or until the burst is over, and then drain."""
        if not self._joined:
            return
        queues = ", ".join(self.config.queues or ["all queues"])
        tasks = len({id(handler) for handler in self.handlers.values()})
        summary = f"{plural(tasks, 'task')}, {self.config.concurrency} at a time, from {queues}"
        self.announcer.of_worker("worker.started", reason=f"{summary} of {self.backend.address}")
        if until is not Until.STOPPED:  # or a short burst could end before its schedules had a turn
            await _briefly(self.chores.tick(self.profile.started_at), TIMEOUT)
        self._start_services()
        turning = asyncio.ensure_future(self.loop.run(until))
        turning.add_done_callback(lambda _: self._deadline_moved.set())
        try:
            await self._drain(turning)
            if until is Until.DRAINED and not self.host.draining:
                await _briefly(self._name_strangers())
        except asyncio.CancelledError:  # whoever embeds us is in a hurry
            self.stop(hurry=True)
            await self._drain(turning)
            raise
        finally:
            self._cut_short = not turning.done()
            await _cancel([turning])

    async def _name_strangers(self) -> None:
        """A burst that ends with nothing done is most often a misspelt task."""
        queues = self.config.queues
        lanes = await self._side.read(lambda db: db.lane_heads(None))
        unknown = {lane.task for lane in lanes if queues is None or lane.queue in queues} - self.handlers.keys()
        for task in sorted(unknown)[:5]:
            hint = suggest(task, self.handlers)
            logs.logger.info("jobs of the task %r are pending, but this worker does not know it.%s", task, hint)

    def stop(self, *, hurry: bool = False) -> None:
        if not self.host.draining:
            self.host.draining = True
            if self._opening:  # nothing runs yet, so there is nothing to wait for
                self._opening.reschedule(0)
            elif self._joined:
                running = plural(len(self.loop.slots.running), "running job")
                self.announcer.of_worker("worker.stopping", reason=f"waiting for {running}")
        self._deadline = min(self._deadline, time.monotonic() + (0 if hurry else self.config.shutdown_timeout))
        self._deadline_moved.set()
        self.loop.hasten()

    async def close(self) -> None:
        self.host.draining = True
        self._abort_all()
        self.loop.slots.abandon()
        await _cancel(self._services)
        self.loop.slots.close()
        await _briefly(self._heartbeat.stop())
        if self._joined and self.loop.connected:
            await _briefly(self._last_writes())
        try:
            await self.host.close()
        finally:
            await _briefly(asyncio.gather(self._main.close(), self._side.close(), self.backend.aclose()))
            if self._joined:
                self._joined = False
                self.announcer.of_worker("worker.stopped")

    async def _last_writes(self) -> None:
        if self._cut_short:
            await self.loop.hand_back()
        while True:
            with suppress(Contended):
                await self._side.read(fleet.leave, self.holder)
                await self._reports.flush()
                await self.chores.record_activity()
                return
            await asyncio.sleep(0.01)

    def _abort_all(self) -> None:
        for attempt in list(self.loop.slots.running):
            self.loop.slots.abort(attempt, "shutdown")

    async def _drain(self, turning: asyncio.Future[None]) -> None:
        while not turning.done() and (left := self._deadline - time.monotonic()) > 0:
            if self.host.draining and not (self.loop.holding or self._in_touch):
                return  # there is nothing to tell the store, so it is not waited for
            self._deadline_moved.clear()
            await _briefly(self._deadline_moved.wait(), min(left, 0.1 if self.host.draining else 3600))
        if not turning.done():
            self._abort_all()
            await asyncio.wait([turning], timeout=GRACE)
            self.loop.slots.abandon()
            self.loop.hasten()
            await asyncio.wait([turning], timeout=_LAST_WORDS)
        if turning.done():
            turning.result()

    def _start_services(self) -> None:
        config, chores = self.config, self.chores
        self._heartbeat.start()
        wakeups = Wakeups(self.loop, self.backend.notifier, self._heartbeat, config.poll_interval)
        services: list[Coroutine[Any, Any, None]] = [
            wakeups.listen(),
            wakeups.poll(),
            repeat(lambda: wakeups.relay(self._side)),
            repeat(self._watch),
            repeat(self._tick),
            repeat(self._reports.chore),
            repeat(chores.record_activity),
            repeat(chores.tidy, 0.5),
            repeat(self._audit, self._heartbeat.interval),
        ]
        if config.reap:
            services.append(repeat(self._reap))
        self._services = [asyncio.create_task(service) for service in services]

    async def _audit(self) -> float:
        self.loop.audit()
        return self._heartbeat.interval

    async def _rejoin(self) -> None:
        await self._main.read(schema.check, self._main.store)
        await self._main.read(fleet.beat, self.holder, self.profile, self._heartbeat.pulse)

    async def _tick(self) -> float:
        return 3600 if self.host.draining else (await self.chores.tick(self.profile.started_at))[1]

    async def _reap(self) -> float:
        heartbeat = self._heartbeat
        if (steady := heartbeat.steady) < heartbeat.interval:
            return min(heartbeat.interval, self.config.reap_interval)
        return 0 if await self.chores.reap(self.holder, steady) else self.config.reap_interval

    async def _watch(self) -> float:
        heartbeat, slots = self._heartbeat, self.loop.slots
        now = heartbeat.loop_seen = time.monotonic()
        # A handler's own connection may go silent while ours are fine.
        self._commits = {each: self._commits.get(each, now) for each in slots.running if each.committing}
        for attempt, since in self._commits.items():
            if not attempt.receipt and now - since > attempt.handler.settings.lease * _LEASES_CUT_OFF:
                slots.abort(attempt, "error")
        if cut_off := heartbeat.cut_off:
            for attempt in list(slots.running):
                settings = attempt.handler.settings
                patience = settings.lease * (1 if settings.limit else _LEASES_CUT_OFF)
                # One tick early, so that it has been told by the time that another worker could take its place.
                if min(cut_off, now - attempt.began) + heartbeat.tick > patience:
                    slots.abort(attempt, "error")
        return heartbeat.tick


async def _briefly(action: Awaitable[object], seconds: float = _LAST_WORDS) -> None:
    """Try something that must not hold up a shutdown."""
    try:
        async with asyncio.timeout(seconds):
            await action
    except (TimeoutError, StoreError):
        pass


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=_LAST_WORDS)
