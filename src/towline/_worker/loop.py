"""The worker's loop. Each turn stores the outcomes that are ready and claims a job for each free slot.

Everything that claims or judges claims starts here, one thing at a time. Only exchanges may still be on their way as
it goes on, and it waits for them before it judges.
"""

from __future__ import annotations

import asyncio
import enum
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Final

from towline._common import clock
from towline._common.errors import Contended, StoreError
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import Claim
from towline._notify.contract import Wake
from towline._ops import admission, blockers, settle
from towline._ops.transactions import LockedJobs
from towline._store.contract import ClaimRequest
from towline._tasks.retry import backoff
from towline._worker import logs
from towline._worker.announcer import Announcer, Exceptions
from towline._worker.attempt import Attempt
from towline._worker.budget import Budget
from towline._worker.connection import Connection
from towline._worker.exchanges import Exchanges
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.lines import Lines
from towline._worker.outbox import Outbox
from towline._worker.scope import Scope
from towline._worker.slots import Slots

_PROMOTE_BATCH: Final = 1000
#: While there are jobs to claim, due times and blockers are looked at no more often than this.
_TEND_EVERY: Final = 0.05
_BURST_POLL: Final = 0.1
_COMPLETED: Final = Ending.COMPLETED


class Until(enum.Enum):
    STOPPED = enum.auto()
    DRAINED = enum.auto()  # nothing that it can run is pending, or running anywhere
    IDLE = enum.auto()  # nothing can start now; for a clock that stands still


class Loop:
    def __init__(
        self,
        host: Host,
        handlers: Mapping[str, Handler],
        holder: int,
        connection: Connection,
        announcer: Announcer,
        rejoin: Callable[[], Awaitable[None]],
    ) -> None:
        self._host, self._config, self._handlers, self._holder = host, host.config, handlers, holder
        self._connection, self._announcer, self._rejoin = connection, announcer, rejoin
        self.slots = Slots(host, handlers, announcer, self._report, self.poke)
        self.outbox = Outbox(announcer, self.stored, keep_frames=host.store.clock is not None)
        self._scope = Scope([name for name, each in handlers.items() if not each.flow], self._config.queues)
        flows = {name: each.flow for name, each in handlers.items() if each.flow}
        self._lines = Lines(flows, thrifty=host.store.clock is None)
        self._exchanges = Exchanges(host, holder, connection, self._scope, self.slots, self.outbox, self._landed)
        #: Whether a job might have come due or been unblocked.
        self._unsure = True
        self._tend_at = self._tended = 0.0
        self._audit_at = math.inf
        self._audits = Budget()
        self._last_look = False
        self._burst_poll: asyncio.TimerHandle | None = None
        self._poked = False
        self._sleeper: asyncio.Future[None] | None = None
        self._failures = 0
        self._retry_now = asyncio.Event()
        #: When the turn in progress began.
        self.busy_since: float | None = None
        #: Called when a claim fills every slot, so that there may be work left for others.
        self.on_full: Callable[[], None] = lambda: None
        #: Called when jobs have come due, of which no wake-up tells anyone else.
        self.on_due: Callable[[], None] = lambda: None

    @property
    def connected(self) -> bool:
        return not self._failures

    @property
    def holding(self) -> bool:
        """Whether it has attempts running, or outcomes to store."""
        return bool(self.slots.running or self.outbox or self._exchanges.busy)

    def hasten(self) -> None:
        """Cut short a sleep or a backoff."""
        self._retry_now.set()
        self.poke()

    async def hand_back(self) -> None:
        """After `run` was cancelled: store what it held, and release any claim that was on its way."""
        self._audit_at = 0
        await self.run(Until.STOPPED)

    async def leaves_work(self, connection: Connection) -> bool:
        """Whether jobs that we could run may be waiting."""
        ordinary = [name for name, each in self._handlers.items() if not each.flow]
        if len(ordinary) < len(self._handlers) or self._scope.by_lane:  # there is no cheap way to tell
            return True
        return bool(await connection.read(lambda db: db.peek(ClaimRequest(1, ordinary, self._config.queues))))

    def poke(self) -> None:
        self._poked = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    def look(self) -> None:
        """There may be something new in the store."""
        self._exchanges.stir()
        self._lines.stir()
        self._doubt()

    def audit(self) -> None:
        """Our claims may not be what the store says they are."""
        self._audit_at = min(self._audit_at, self._audits.ready_at)
        self.poke()

    def store_is_back(self) -> None:
        self._retry_now.set()
        self.look()

    def stored(self, changes: LockedJobs, exceptions: Exceptions | None = None) -> None:
        self._announcer.changed(changes, exceptions or {})
        self._follow(changes.wake_up())

    async def run(self, until: Until) -> None:
        try:
            await self._run(until)
        finally:
            await self._exchanges.land(cancel=True)

    async def _run(self, until: Until) -> None:
        while True:
            self._poked, self.busy_since = False, time.monotonic()
            try:
                await self._turn(self.busy_since)
                if not self.holding and (self._host.draining or await self._is_over(until)):
                    return
            except Contended:
                await asyncio.sleep(random.uniform(0.001, 0.01))
            except Exception as error:
                await self._recover(error)
            else:
                self.busy_since = None
                await self._sleep()

    async def _turn(self, now: float) -> None:
        exchanges, outbox = self._exchanges, self.outbox
        exchanges.check()
        if now >= self._audit_at:
            await self._audit()
        if now >= outbox.due_at:
            await outbox.deliver(self._connection)
        if now >= self._tend_at or (self._unsure and not exchanges.hungry):
            await self._tend()
        if exchanges.hungry and exchanges.free and self._scope.needs_survey(now):
            await self._survey()
        if now >= self._lines.due_at and exchanges.free:
            # Completions may hold the very slots that the lines wait for, unless those had jobs to spare.
            if any(attempt.handler.flow for attempt in outbox.plain):
                await exchanges.store(wait=not self._lines.plentiful)
            if free := exchanges.free:
                self._start(await self._lines.admit(self._connection, self._scope.want(free), exchanges.claimant()))
        await exchanges.send()

    def _landed(self, attempts: list[Attempt], claims: list[Claim]) -> None:
        self._start(claims)
        if any(attempt.claim.watched for attempt in attempts):
            self._doubt()
        if self._lines.flows and any(attempt.handler.flow for attempt in attempts):
            self._lines.stir(at_once=True)
        self.poke()

    def _start(self, claims: list[Claim]) -> None:
        if self._host.draining:  # it began while they were on their way, and its deadline may have passed
            for claim in claims:
                self.outbox.post(Outcome(claim.id, claim.token, Ending.RELEASED), None)
        elif claims:
            self._last_look = False
            self.slots.start(claims)
            if not self.slots.free:
                self.on_full()

    def _report(self, attempt: Attempt) -> None:
        attempt.reported = True
        outcome, activity = attempt.outcome, self.slots.activity
        if attempt.receipt:
            activity.succeeded += 1
            events, wake = attempt.receipt
            for event in events or ():
                self._announcer.emit(event)
            if events is None and self._announcer.attentive:
                self._announcer.ended("job.completed", attempt)
            self._follow(wake)
        elif outcome and outcome.ending is _COMPLETED:
            activity.succeeded += 1
            self.outbox.plain.append(attempt)
        elif outcome:
            activity.succeeded += outcome.ending is Ending.CONTINUED
            activity.failed += outcome.ending in (Ending.FAILED, Ending.FATAL, Ending.CRASHED)
            self.outbox.post(outcome, attempt)
        if attempt.handler.flow:
            self._lines.stir(at_once=True)

    def _follow(self, wake: Wake) -> None:
        if wake:
            self._host.backend.notifier.send(wake)
            self.look()

    def _doubt(self) -> None:
        self._unsure = True
        self._tend_at = min(self._tend_at, max(self._tended, time.monotonic() - _TEND_EVERY / 2) + _TEND_EVERY)
        self.poke()

    async def _tend(self) -> None:
        """Make pending what has come due or been unblocked, and learn when to do so next."""
        self._unsure, self._tend_at = False, math.inf
        moved = stuck = False
        try:
            next_due = await self._connection.read(lambda db: db.next_due())
            wait = math.inf if next_due.due_at is None else (next_due.due_at - next_due.now) / clock.SECOND
            if wait <= 0:
                moved = await self._connection.read(lambda db: db.promote_due(_PROMOTE_BATCH)) > 0
                stuck = not moved
            if next_due.has_blocker_results:
                folded, changes = await self._connection.write(blockers.apply_results)
                self.stored(changes)
                moved, stuck = moved or folded, stuck or not folded
        except BaseException:
            self._doubt()
            raise
        self._tended = time.monotonic()
        if moved:
            self.look()
            if wait <= 0:
                self.on_due()
                self._tend_at = 0  # there may be more, and they may outrank what is pending
        else:  # rows that others have locked are come back to
            self._tend_at = min(
                self._tend_at, self._tended + min(wait if wait > 0 else math.inf, 0.1 if stuck else math.inf)
            )

    async def _survey(self) -> None:
        for lane in await self._connection.read(self._scope.survey):
            if (await self._connection.write(admission.unlabel, lane))[0]:
                self._scope.stir(thoroughly=True)

    async def _audit(self) -> None:
        await self._exchanges.land()
        began, self._audit_at = time.monotonic(), math.inf
        running = [attempt for attempt in self.slots.running if not attempt.reported]
        ours = self.outbox.holds() | {(attempt.claim.id, attempt.claim.token) for attempt in running}
        stored = {claim[:2] for claim in await self._connection.read(lambda db: db.claims(self._holder))}
        for job_id, token in stored - ours:  # the reply to its claim was lost
            self.outbox.post(Outcome(job_id, token, Ending.RELEASED), None)
        self._audits.spend(began)
        for attempt in running:
            if (attempt.claim.id, attempt.claim.token) not in stored and not (attempt.committing or attempt.reason):
                self.slots.abort(attempt, await self._connection.read(settle.why_lost, attempt.claim))  # type: ignore[arg-type]

    async def _is_over(self, until: Until) -> bool:
        """Only a fresh look at everything, with nothing found, ends a burst."""
        if until is Until.STOPPED or self._exchanges.hungry or self._unsure or not self._lines.settled:
            return False
        if until is Until.DRAINED and (self._lines.waiting or await self._others_are_running()):
            self._last_look = False
            if self._burst_poll:
                self._burst_poll.cancel()
            self._burst_poll = asyncio.get_running_loop().call_later(_BURST_POLL, self.look)
            return False
        if not self._last_look:
            self._last_look = True
            self._scope.stir(thoroughly=True)
            self._lines.stir(at_once=True)
            self.look()
            return False
        return True

    async def _others_are_running(self) -> bool:
        queues = self._config.queues
        return self._config.reap and any(
            each.task in self._handlers and (queues is None or each.queue in queues)
            for each in await self._connection.read(lambda db: db.running_groups())
        )

    async def _sleep(self) -> None:
        free = self._exchanges.free
        busy = self._poked or self._exchanges.ready or (self._unsure and not self._exchanges.hungry)
        due_at = min(self._tend_at, self._audit_at, self.outbox.due_at, self._lines.due_at if free else math.inf)
        if busy or due_at <= (now := time.monotonic()):
            return await asyncio.sleep(0)  # handlers that have just been started get their first turn
        loop = asyncio.get_running_loop()
        self._sleeper = loop.create_future()
        timer = loop.call_later(min(due_at - now, 3600) + 0.0005, self.poke) if due_at < math.inf else None
        try:
            await self._sleeper
        finally:
            self._sleeper = None
            if timer:
                timer.cancel()

    async def _recover(self, error: Exception) -> None:
        """Back off until the store takes a write again. What we hold stays held."""
        if self._host.store.clock:  # in a test, a failure should be seen and not outlived
            raise error
        await self._exchanges.land()
        with suppress(Exception):  # the other exchange met the same failure
            self._exchanges.check()
        if not isinstance(error, StoreError):
            logs.logger.error("the worker's loop failed; this is a fault in Towline", exc_info=error)
        self._announcer.of_worker("worker.disconnected", error=JobError(type(error).__name__, str(error)))
        while True:
            self._failures += 1
            self._retry_now.clear()
            try:
                async with asyncio.timeout(backoff(self._config.recovery, self._failures)):
                    await self._retry_now.wait()
            except TimeoutError:
                pass
            try:
                await self._rejoin()
                break
            except Exception as again:
                logs.logger.log(
                    logging.WARNING if self._failures % 10 == 0 else logging.DEBUG, "the store still fails: %s", again
                )
        self._failures = 0
        self._announcer.of_worker("worker.reconnected")
        self.look()
        self._audit_at = 0
