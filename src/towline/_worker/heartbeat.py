"""The thread that renews a worker's leases. It has its own connection, so no handler can hold it up."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Final

from towline._client.backend import Backend
from towline._common import clock
from towline._common.errors import Contended, StoreError
from towline._common.stored import digest, write
from towline._jobs.job_error import JobError
from towline._ops import fleet
from towline._worker import logs
from towline._worker.config import Config
from towline._worker.connection import Connection
from towline._worker.dispatcher import Dispatcher

#: An event loop that has been blocked this many seconds is logged, and after this many its worker's leases run out.
_LOG_BLOCKED_AFTER: Final = 2.0
_GIVE_UP_AFTER: Final = 600.0
#: After this many, the worker is listed as stalled.
_STALLED_AFTER: Final = 10.0


class Heartbeat:
    def __init__(
        self,
        config: Config,
        backend: Backend,
        holder: int,
        profile: fleet.Profile,
        dispatcher: Dispatcher,
        draining: Callable[[], bool],
    ) -> None:
        shortest = min((terms.lease for terms in profile.tasks.values()), default=clock.FOREVER) / clock.SECOND
        self.interval = min(config.heartbeat_interval, shortest / 3)
        self._timeout = max(self.interval, 2.0)
        kind = digest(write([sorted(profile.tasks), profile.queues]).encode(), 8)
        self.beat = fleet.Beat(clock.micros(2 * self.interval + self._timeout), kind, at=0)
        #: Our place among the live workers that can run the same jobs, and their number.
        self.rank, self.peers = 0, 1
        #: How many workers its beats have seen go.
        self.departures = 0
        self._live: set[int] = set()
        #: The worker's loop sets this whenever it gets a turn.
        self.loop_seen = time.monotonic()
        self._backend, self._holder, self._profile, self._dispatcher = backend, holder, profile, dispatcher
        self._draining = draining
        #: Why the last beat failed, if it did.
        self.error: Exception | None = None
        self._renewed = self._answered = self._steady_since = time.monotonic()
        self._trying_since: float | None = None
        self._stalled = False
        self._watched = threading.get_ident()
        self._task: asyncio.Task[None] | None = None
        self._ended: Future[None] = Future()

    @property
    def steady(self) -> float:
        """For how many seconds our beats have been getting through on time."""
        now = time.monotonic()
        return now - self._steady_since if now - self._renewed < 1.5 * self.interval else 0

    @property
    def cut_off(self) -> float:
        """For how many seconds the store has not answered. Being frozen ourselves is no sign of that."""
        now, trying_since = time.monotonic(), self._trying_since
        return now - self._answered if trying_since and now - trying_since > min(self.interval, 1) else 0

    @property
    def loop_blocked(self) -> float:
        return max(time.monotonic() - self.loop_seen - self.tick, 0)

    @property
    def tick(self) -> float:
        """How often the worker's loop should set `loop_seen`."""
        return min(self.interval / 2, 1.0)

    def start(self) -> None:
        self.loop_seen = self._renewed = self._answered = self._steady_since = time.monotonic()
        self._task = asyncio.new_event_loop().create_task(self._keep_beating())
        self._ended.set_running_or_notify_cancel()
        threading.Thread(target=self._run, args=[self._task], name="towline-heartbeat", daemon=True).start()

    async def stop(self) -> None:
        """Once this returns, no beat is on its way."""
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
            await asyncio.wrap_future(self._ended)

    def _run(self, task: asyncio.Task[None]) -> None:
        with closing(task.get_loop()) as loop, suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
        self._ended.set_result(None)

    async def _keep_beating(self) -> None:
        connection = Connection(self._backend, self._timeout, self._timeout * 0.9, fallback=self._dispatcher.background)
        try:
            due = self._renewed + self.interval
            while True:
                await asyncio.sleep(min(max(due - time.monotonic(), 0), 1))
                self._watch_loop()
                changed = self._condition() != (self.beat.abandoned, self.beat.draining, self.beat.stalled)
                if (began := time.monotonic()) >= due or changed:
                    renewed = self.loop_blocked > _GIVE_UP_AFTER or await self._renew(connection, began)
                    due = began + (self.interval if renewed else min(self.interval / 2, 0.5))
        finally:
            await connection.close()

    async def _renew(self, connection: Connection, began: float) -> bool:
        self._trying_since = self._trying_since or began
        self.beat.abandoned, self.beat.draining, self.beat.stalled = self._condition()
        try:
            if not self.steady:  # the store may have been swapped or upgraded while we could not see it
                await connection.check_schema()
            live = await connection.transact(fleet.beat, self._holder, self._profile, self.beat)
        except Contended:  # the store is there, and its lock keeps reapers out as it does us
            self._answered, self._trying_since = time.monotonic(), None
            return False
        except Exception as error:  # whatever it is, a worker whose beats end loses every job
            self.error = error
            if not isinstance(error, StoreError):
                logs.logger.error("a heartbeat failed", exc_info=error)
            return False
        if not self.steady:
            self._steady_since = time.monotonic()
        self._renewed = self._answered = began
        self._trying_since = self.error = None
        peers = sorted(holder for holder, beat in live.items() if beat.kind == self.beat.kind)
        self.rank, self.peers = peers.index(self._holder), len(peers)
        self.departures += len(self._live - live.keys())
        self._live = set(live)
        return True

    def _condition(self) -> tuple[int, bool, bool]:
        """What may keep the worker from taking jobs. A change in it is published without waiting for the next beat."""
        return len(self._dispatcher.slots.abandoned), self._draining(), self.loop_blocked > _STALLED_AFTER

    def _watch_loop(self) -> None:
        was, self._stalled = self._stalled, self.loop_blocked > min(_LOG_BLOCKED_AFTER, 3 * self.interval)
        if self._stalled and not was and (frame := sys._current_frames().get(self._watched)):
            why = f"its event loop has been blocked for {self.loop_blocked:.1f} s; move blocking work to a `def` task"
            error = JobError("Stalled", why, "".join(traceback.format_stack(frame, 12)))
            # Not from this thread: a listener or a log handler may be just what the loop is stuck in.
            tell = partial(self._dispatcher.announcer.of_worker, "worker.stalled", error=error)
            threading.Thread(target=tell, name="towline-stalled", daemon=True).start()
