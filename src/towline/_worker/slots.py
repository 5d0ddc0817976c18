"""The attempts that are running: starting them, timing them and aborting them."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from towline._common.errors import Aborted
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import Claim
from towline._ops.activity import Activity
from towline._ops.reaping import timed_out
from towline._worker.announcer import Announcer
from towline._worker.attempt import GRACE, Attempt, Reason
from towline._worker.execution import disown, execute
from towline._worker.flavour import arun
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.processes.pool import SUSPECT, Processes
from towline._worker.threads import Threads


class Slots:
    def __init__(
        self,
        host: Host,
        handlers: Mapping[str, Handler],
        announcer: Announcer,
        report: Callable[[Attempt], None],
        freed: Callable[[], None],
    ) -> None:
        #: Also keeps each async attempt's task alive.
        self.running: dict[Attempt, asyncio.Task[None] | None] = {}
        self.activity = Activity()
        self._host, self._handlers, self._announcer, self._report, self._freed = (
            host,
            handlers,
            announcer,
            report,
            freed,
        )
        self._concurrency, self._rest = host.config.concurrency, host.config.next_job_delay
        self._resting = 0
        self._loop = asyncio.get_running_loop()
        self._threads = Threads(self._ended)
        if not host.store.clock:  # a child could not see a fake clock, so under one everything runs in place
            host.processes = Processes(host, handlers, self._began_in_child, self._ended, self._start_here)
        self._processes = host.processes

    @property
    def free(self) -> int:
        free = 0 if self._host.draining else self._concurrency - len(self.running) - self._resting
        return min(free, self._processes.room) if self._processes and self._processes.crowded else free

    def start(self, claims: Sequence[Claim]) -> None:
        host, now, waited = self._host, time.monotonic(), 0
        host.on_start = self._announcer.started if self._announcer.attentive else None
        for claim in claims:
            handler = self._handlers[claim.task]
            attempt = Attempt(claim, handler, host, now)
            waited += claim.started_at - (claim.run_at if claim.run_at > claim.created_at else claim.created_at)
            if (handler.settings.process or claim.crashes >= SUSPECT) and self._processes:
                self.running[attempt] = None
                self._processes.start(attempt)
            else:
                self._start_here(attempt)
        self.activity.started += len(claims)
        self.activity.waited += max(waited, 0)

    def abort(self, attempt: Attempt, reason: Reason) -> None:
        """It keeps its slot until it ends, but its job waits for it only so long."""
        if attempt.reason or attempt not in self.running:
            return
        attempt.abort(reason)
        if attempt.timer:
            attempt.timer.cancel()
        # The next attempt under a limit must not overlap this one, if that can be helped.
        patient = attempt.handler.settings.limit and reason == "timeout"
        attempt.timer = self._loop.call_later(
            attempt.handler.settings.lease if patient else GRACE, self._give_up, attempt
        )

    def abandon(self) -> None:
        """Stop waiting for the attempts that are still running, all of which have been aborted."""
        stuck, self.running = self.running, {}
        for attempt in stuck:
            if attempt.timer:
                attempt.timer.cancel()
            self._give_up(attempt)
        self._freed()

    def close(self) -> None:
        self._threads.close()

    def _start_here(self, attempt: Attempt) -> None:
        handler = attempt.handler
        if handler.settings.timeout:
            attempt.timer = self._loop.call_later(handler.settings.timeout, self.abort, attempt, "timeout")
        if handler.task._is_async:
            self.running[attempt] = self._loop.create_task(self._run(attempt))
        else:
            self.running[attempt] = None
            self._threads.start(attempt)

    def _began_in_child(self, attempt: Attempt) -> None:
        """The time that a child takes to start does not count against the timeout."""
        if timeout := attempt.handler.settings.timeout:
            attempt.timer = self._loop.call_later(timeout, self.abort, attempt, "timeout")
        if self._host.on_start:
            contextvars.copy_context().run(self._host.on_start, attempt)

    async def _run(self, attempt: Attempt) -> None:
        if not attempt.reason:
            attempt.interrupt = self.running[attempt].cancel  # type: ignore[union-attr]
            await arun(execute(attempt))
            attempt.interrupt = None
        self._ended(attempt)

    def _ended(self, attempt: Attempt) -> None:
        self.running.pop(attempt, None)
        if attempt.timer:
            attempt.timer.cancel()
        if self._rest:
            self._resting += 1
            self._loop.call_later(self._rest, self._rested)
        if attempt.reason and not attempt.receipt:
            self._give_up(attempt)
            attempt.let_go()
        elif not attempt.reported:
            self._report(attempt)
        self._freed()

    def _rested(self) -> None:
        self._resting -= 1
        self._freed()

    def _give_up(self, attempt: Attempt) -> None:
        """Report an aborted attempt by its reason, whatever its handler returned or raised."""
        if attempt.reported:
            return
        claim, settings = attempt.claim, attempt.handler.settings
        # A copy, since a thread that is still running may yet write to the original.
        ended = Attempt(claim, attempt.handler, attempt.host, attempt.began)
        attempt.reported = True
        if attempt.reason == "timeout":
            error = timed_out(settings.timeout or 0)
            if attempt.outcome and attempt.outcome.error and not isinstance(attempt.exception, Aborted):
                error = replace(error, traceback=attempt.outcome.error.traceback)  # where it was stuck
            ending = Ending.FATAL if issubclass(TimeoutError, settings.retry.give_up_on) else Ending.FAILED
            ended.outcome = Outcome(claim.id, claim.token, ending, error=error, retry=settings.retry)
            ended.exception = TimeoutError(error.message)
        else:
            self._announcer.ended("job.aborted", attempt, reason=attempt.reason)
            ended.reason = attempt.reason
            if not disown(ended, attempt.reason or ""):
                ended.outcome = Outcome(claim.id, claim.token, Ending.RELEASED)
        self._report(ended)
        self._freed()
