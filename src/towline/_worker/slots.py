"""The attempts that are running: starting each on its executor, timing it, aborting it, and collecting its result."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from towline._jobs.outcome import Reason
from towline._jobs.row import Claim
from towline._ops.reaping import runs_in_child
from towline._worker import failures, logs, stacks
from towline._worker.attempt import Attempt, Control, Result
from towline._worker.config import Config
from towline._worker.executors.contract import Finish, HandlerExecutor
from towline._worker.executors.coroutines import CoroutineExecutor
from towline._worker.executors.threads import ThreadExecutor
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.processes.executor import ProcessExecutor


class Slots:
    def __init__(
        self,
        config: Config,
        host: Host,
        handlers: Mapping[str, Handler],
        on_change: Callable[[], None],
        in_place: Callable[[Finish], HandlerExecutor] | None = None,
    ) -> None:
        """`on_change` is called on the loop when there are results to collect, or a slot has come free.

        With `in_place`, which makes the executor for `def` handlers, no job runs in a child process.
        """
        #: Each attempt that holds a slot, with its timer: for its timeout or, once it is aborted, for giving up on it.
        self.running: dict[Attempt, asyncio.TimerHandle | None] = {}
        #: Those of them that ignored an abort, and whose jobs have gone on without them.
        self.abandoned: set[Attempt] = set()
        self._config, self._host, self._handlers, self._on_change = config, host, handlers, on_change
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        #: From every executor. None stands for an attempt that has not ended, but has been given up on.
        self._results: deque[tuple[Attempt, Result | None]] = deque()
        self._collecting = self._abandoning = False
        self._aborted: set[Attempt] = set()
        self._resting = 0
        self._coroutines = CoroutineExecutor(self._finish)
        self._threads = (in_place or ThreadExecutor)(self._finish)
        self.processes = None
        if not in_place:
            self.processes = ProcessExecutor(
                self._finish,
                host,
                config,
                handlers,
                on_running=self._time,
                on_room=on_change,
                run_in_place=self._start_here,
            )

    @property
    def free(self) -> int:
        return 0 if self._host.draining else self._config.concurrency - len(self.running) - self._resting

    @property
    def busy(self) -> bool:
        """Whether there is an attempt to wait for."""
        return len(self.running) > (len(self.abandoned) if self._abandoning else 0)

    def start(self, claims: Sequence[Claim], on_start: Callable[[Attempt], None] | None) -> None:
        host, now = self._host, time.monotonic()
        for claim in claims:
            handler = self._handlers[claim.task]
            attempt = Attempt((claim,), handler, host, Control(), now, on_start)
            self.running[attempt] = None
            settings = handler.settings
            try:
                if (
                    (settings.process or claim.crashes)
                    and self.processes
                    and runs_in_child(handler.policy, claim.crashes)
                ):
                    self.processes.start(attempt)
                else:
                    self._start_here(attempt)
            except Exception as error:  # or it would hold its slot for ever, and the rest would never start
                self._finish(attempt, failures.failure(attempt, error))

    def abort(self, attempt: Attempt, reason: Reason) -> None:
        """It keeps its slot until it ends, but its job waits for it only so long."""
        if attempt in self._aborted or attempt not in self.running:
            return
        self._aborted.add(attempt)
        if reason == "timeout" and attempt.control.phase != "ended":  # before the abort, which may move it on
            attempt.control.stack = stacks.of_runner(attempt.control.runner)
        attempt.control.abort(reason)
        # The next attempt under a limit must not overlap this one, if that can be helped.
        settings = attempt.handler.settings
        grace = settings.lease if settings.limit and reason == "timeout" else self._config.timings.abort_grace
        self._set_timer(attempt, grace, self._finish, attempt, None)

    def abandon_all(self) -> None:
        """Stop waiting for the attempts that are still running, all of which have been aborted."""
        self._abandoning = True
        for attempt in self.running:
            self._finish(attempt, None)

    def collect(self) -> list[tuple[Attempt, Result]]:
        """The results that have come in. Each attempt has exactly one."""
        self._collecting, collected, running = False, [], self.running
        while self._results:
            attempt, result = self._results.popleft()
            if attempt not in running:
                continue
            if timer := running[attempt]:
                timer.cancel()
            if result is None or attempt.control.reason or result.aborted:
                if (result := self._collect_aborted(attempt, result)) is None:
                    continue
            elif self._config.next_job_delay:
                self._free_slot(attempt)
            else:
                del running[attempt]
            collected.append((attempt, result))
        return collected

    async def close(self) -> None:
        for executor in filter(None, [self._coroutines, self._threads, self.processes]):
            await executor.close()

    def _start_here(self, attempt: Attempt) -> None:
        if attempt.handler.settings.timeout:
            self._time(attempt)
        (self._coroutines if attempt.handler.task._is_async else self._threads).start(attempt)

    def _time(self, attempt: Attempt) -> None:
        """The timeout counts from here, so it leaves out the time that a child process takes to start."""
        if timeout := attempt.timeout:
            self._set_timer(attempt, timeout, self.abort, attempt, "timeout")

    def _set_timer(self, attempt: Attempt, seconds: float, action: Callable[..., None], *args: object) -> None:
        if timer := self.running[attempt]:
            timer.cancel()
        self.running[attempt] = self._loop.call_later(seconds, action, *args)

    def _finish(self, attempt: Attempt, result: Result | None) -> None:
        """From any thread. One call of `on_change` serves all the results that come before it runs."""
        self._results.append((attempt, result))
        if not self._collecting:
            self._collecting = True
            if threading.get_ident() == self._loop_thread:
                self._on_change()
            else:
                with suppress(RuntimeError):  # the worker has stopped without this attempt
                    self._loop.call_soon_threadsafe(self._on_change)

    def _collect_aborted(self, attempt: Attempt, result: Result | None) -> Result | None:
        reported = attempt in self.abandoned
        if result is None:
            self.abandoned.add(attempt)
            if not reported and attempt.control.reason == "timeout" and not attempt.control.interrupt:
                _log_stuck_thread(attempt.claims[0])  # only a thread has no way to be interrupted
        else:
            self.abandoned.discard(attempt)
            self._aborted.discard(attempt)
            self._free_slot(attempt)
            failures.clear_frames(result.exception)
        if reported or (result and result.commit):
            return None if reported else result
        return failures.aborted(attempt, attempt.control.reason or (result and result.aborted) or "shutdown", result)

    def _free_slot(self, attempt: Attempt) -> None:
        del self.running[attempt]
        if seconds := self._config.next_job_delay:
            self._resting += 1
            self._loop.call_later(seconds, self._end_rest)

    def _end_rest(self) -> None:
        self._resting -= 1
        self._on_change()


def _log_stuck_thread(claim: Claim) -> None:
    logs.logger.warning(
        "job %d (%s) is past its timeout, but a thread cannot be stopped: it runs on and keeps its slot. "
        "Have the handler check ctx.signal, or give the task process=True so that it can be killed",
        claim.id,
        claim.task,
        extra={"job_id": claim.id, "task": claim.task},
    )
