"""The manager: it keeps the right number of worker processes running, and runs no jobs itself.

It never imports the application. What it needs to know, each worker tells it as it starts.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
import signal
import time
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Final

from towline._common.errors import ConfigError, StoreError
from towline._jobs.job_error import JobError
from towline._manager import health, messages, metrics, reload, scaling
from towline._manager.plan import Plan
from towline._manager.store import StoreLink
from towline._tasks.retry import Retry, backoff
from towline._worker import logs
from towline._worker.processes.spawn import Child, describe_exit

logger = logging.getLogger("towline.manager")

_RESTART: Final = Retry(delay=0.1, max_delay=30)
#: A crash after this long a life starts the backoff afresh.
_STEADY: Final = 10.0
#: A worker that has not reported for this long is failing.
_SILENT: Final = 10.0
#: Past its own deadline, how long a worker has to close before it is killed.
_CLOSING: Final = 10.0
#: How long to go on trying to release a dead worker's jobs. After that their leases do it.
_RELEASING: Final = 30.0


@dataclass(frozen=True, kw_only=True)
class Policy:
    size: scaling.Range
    scale_interval: float = 1.0
    scale_down_after: float = scaling.QUIET
    reload: bool = False


class _Member:
    """One worker process, as its manager knows it."""

    def __init__(self, manager: Manager, number: int) -> None:
        self.number = number
        self.born = self.heard = time.monotonic()
        self.hello: messages.Hello | None = None
        self.status = messages.Status(False, 0, [])
        self.refusal: str | None = None
        self.draining = False
        #: Set while it runs old code: what it will be told once a worker on the new code has started.
        self.outdated: messages.Order | None = None
        self.process = Child(
            "towline._manager.child:main",
            messages.News,
            lambda news: manager._hear(self, news),
            lambda status: manager._exited(self, status),
        )
        self.process.send(messages.Boot(manager.plan, number))

    @property
    def healthy(self) -> bool:
        return self.status.healthy and time.monotonic() - self.heard < _SILENT

    def order(self, order: messages.Order) -> None:
        self.draining = True
        self.process.send(order)
        if order != "retire":
            jobs = self.hello.shutdown_timeout if self.hello and order == "stop" else 0
            if jobs < math.inf:
                asyncio.get_running_loop().call_later(jobs + _CLOSING, self.process.kill)


class Manager:
    def __init__(self, plan: Plan, policy: Policy) -> None:
        self.plan, self._policy = plan, policy
        self._target = policy.size.least
        #: The living, and what the dead had counted. Replaced whole, so that the health port sees the two agree.
        self._fleet: tuple[tuple[_Member, ...], metrics.Readings] = (), []
        self._hello: messages.Hello | None = None
        self._link: StoreLink | None = None
        self._crashes = 0
        self._start_at = 0.0
        self._stopping = self._burst_over = False
        self._error: str | None = None
        self._releases: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._meter = metrics.Meter(None) if plan.metrics else None

    def run(self) -> None:
        """Block until stopped. Raises if the first workers cannot start."""
        asyncio.run(self._serve())
        if self._error:
            raise ConfigError(self._error)

    def verdict(self) -> health.Verdict:
        """From any thread. A worker that is being replaced in good order is no failure."""
        members = self._members
        serving = [each for each in members if each.hello and not each.draining]
        ok = all(each.healthy for each in serving) if serving else bool(self._hello and not self._crashes)
        workers = [
            {
                "pid": each.process.pid,
                "state": "draining" if each.draining else "serving" if each.hello else "starting",
                "healthy": each.healthy,
                "running": each.status.running,
            }
            for each in members
        ]
        return ok, {"running": sum(each.status.running for each in members), "workers": workers}

    def readings(self) -> metrics.Readings:
        """From any thread."""
        members, past = self._fleet
        processes = metrics.Sample(
            "towline_worker_processes", "gauge", "Worker processes.", "towline_worker_processes", ()
        )
        own = [*(self._meter.read() if self._meter else ()), (processes, len(members))]
        return metrics.add_up([past, own, *(each.status.readings for each in members)])

    @property
    def _members(self) -> tuple[_Member, ...]:
        return self._fleet[0]

    async def _serve(self) -> None:
        loop, size = asyncio.get_running_loop(), self._policy.size
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._stop))
                stack.callback(signal.signal, number, previous)
            if hasattr(signal, "SIGHUP"):
                previous = signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(self._replace, "SIGHUP"))
                stack.callback(signal.signal, signal.SIGHUP, previous)
            if self._policy.reload:
                stack.enter_context(reload.watching(lambda path: loop.call_soon_threadsafe(self._reload, path)))
            logger.info("manager started: %s processes", size)
            scaler = loop.create_task(self._scale())
            try:
                while self._members or self._releases or not (self._stopping or self._burst_over):
                    self._changed.clear()
                    self._adjust()
                    backoff_left = self._start_at - time.monotonic()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(backoff_left if 0 < backoff_left < 1 else 1):
                            await self._changed.wait()
            finally:
                scaler.cancel()
                await asyncio.wait([scaler], timeout=1)
                await self._disconnect()
        logger.info("manager stopped")

    def _adjust(self) -> None:
        if self._stopping or self._burst_over:
            return
        serving = [each for each in self._members if not (each.draining or each.outdated)]
        # The idlest go first, and of those the youngest.
        for member in sorted(serving, key=lambda each: (-each.status.running, each.born))[self._target :]:
            member.order("retire")
        count = scaling.to_start(self._target, len(serving), len(self._members) - len(serving), self._policy.size)
        for _ in range(count if time.monotonic() >= self._start_at else 0):
            taken = {each.number for each in self._members}
            try:
                member = _Member(self, next(number for number in itertools.count(1) if number not in taken))
            except OSError as error:
                return self._failed(f"a worker process could not be started: {error}", 0)
            self._fleet = (*self._members, member), self._fleet[1]

    async def _scale(self) -> None:
        policy, size = self._policy, self._policy.size
        memory: scaling.Memory = ()
        while size.least < size.most:
            await asyncio.sleep(policy.scale_interval)
            if not (hello := self._hello) or self._stopping:
                continue
            holders = {each.hello.holder for each in self._members if each.hello and not each.draining}
            try:
                depth = await (await self._connect(hello)).depth(hello, holders, size.most * hello.concurrency)
            except Exception as error:  # the workers report an outage, and the size stays as it is
                level = logging.DEBUG if isinstance(error, StoreError) else logging.ERROR
                logger.log(level, "the queue's depth could not be read", exc_info=error)
                continue
            target, memory = scaling.scale(
                memory, time.monotonic(), depth, hello.concurrency, size, policy.scale_down_after
            )
            if target != self._target:
                logger.info("scaling from %d to %d processes", self._target, target)
                self._target = target
                self._changed.set()

    def _hear(self, member: _Member, news: messages.News) -> None:
        member.heard = time.monotonic()
        match news:
            case messages.Hello():
                member.hello = self._hello = news
                member.status = messages.Status(True, 0, [])
                if not member.draining:
                    self._dismiss_outdated()
            case messages.Status():
                member.status = news
            case messages.Refused():
                member.refusal = news.error.strip().rpartition("\n")[2] if news.unexpected else news.error
                if news.unexpected and not self._stopping:
                    logger.error("worker process %d could not start:\n%s", member.process.pid, news.error.rstrip())
            case messages.Leaving() if not member.draining:
                logger.info("worker process %d %s, and is draining", member.process.pid, news.why)
                member.draining = True
                self._changed.set()

    def _exited(self, member: _Member, status: int) -> None:
        rest = tuple(each for each in self._members if each is not member)
        self._fleet = rest, metrics.add_up([self._fleet[1], metrics.lasting(member.status.readings)])
        self._changed.set()
        death = f"worker process {member.process.pid} {describe_exit(status)}"
        # A handler can end the process with any status, so even a clean exit may have left claims behind.
        if member.hello:
            self._in_background(self._release(member.hello, JobError("WorkerLost", f"its {death}")))
        if status == 0 and (member.draining or (self.plan.burst and member.hello)):
            self._burst_over |= self.plan.burst and not member.draining
            self._crashes = 0
        elif member.hello or not member.draining:
            self._burst_over = False
            self._failed(member.refusal or death, time.monotonic() - member.born if member.hello else 0)

    def _failed(self, why: str, lived: float) -> None:
        if self._stopping:
            logger.log(logging.DEBUG if self._error else logging.ERROR, "%s", why)
        elif not self._hello and not self._policy.reload:  # it has never worked, so trying again would hide the cause
            self._error = why
            self._stop()
        else:
            self._crashes = 1 if lived > _STEADY else self._crashes + 1
            pause = backoff(_RESTART, self._crashes)
            self._start_at = time.monotonic() + pause
            logger.error("%s; starting another in %.1f s", why.rstrip(), pause)

    async def _release(self, hello: messages.Hello, error: JobError) -> None:
        deadline = time.monotonic() + _RELEASING
        while time.monotonic() < deadline:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(2):
                    done, events = await (await self._connect(hello)).release(hello, error)
                self._burst_over &= not events
                for event in events:
                    logs.log_event(event)
                    if self._meter:
                        self._meter.listener(event)
                if done:
                    return
            if self._stopping:
                return
            await asyncio.sleep(0.2)

    def _stop(self) -> None:
        order: messages.Order = "hurry" if self._stopping else "stop"
        self._stopping = True
        if not self._error:
            logger.info("manager stopping%s", " at once" if order == "hurry" else "")
        for member in self._members:
            member.order(order)
        self._changed.set()

    def _reload(self, path: str) -> None:
        self._replace(f"a change to {path}", "stop")

    def _replace(self, cause: str, order: messages.Order = "retire") -> None:
        """Those that serve go on until one of their successors has started, since the new code may be broken."""
        logger.info("replacing the workers, after %s", cause)
        for member in self._members:
            if member.hello and not member.draining:
                member.outdated = order
            else:
                member.order(order)
        self._crashes, self._start_at = 0, 0
        self._changed.set()

    def _dismiss_outdated(self) -> None:
        for member in self._members:
            if member.outdated and not member.draining:
                member.order(member.outdated)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._releases.add(task := asyncio.get_running_loop().create_task(work))
        task.add_done_callback(self._releases.discard)
        task.add_done_callback(lambda _: self._changed.set())

    async def _connect(self, hello: messages.Hello) -> StoreLink:
        if self._link and self._link.address != hello.address:  # new code has named another store
            await self._disconnect()
        self._link = self._link or StoreLink(hello)
        return self._link

    async def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(1):
                    await link.close()
