"""The attempts that are running: starting each on its executor, timing it, aborting it, and collecting its result."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from towline._jobs.outcome import Ending, Reason
from towline._jobs.row import Claim
from towline._ops.reaping import runs_in_child
from towline._worker import failures, logs, stacks
from towline._worker.attempt import Attempt, Control, Result
from towline._worker.batches.run import BatchRun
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
        #: By its call in progress.
        self._batches: dict[Attempt, BatchRun] = {}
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

    def start(
        self,
        claims: Sequence[Claim],
        on_start: Callable[[Attempt], None] | None,
        batches: Sequence[Sequence[int]] = (),
        waited: float = 0.0,
    ) -> None:
        """Each claim takes a slot, except that those whose ids are in one of `batches` share theirs."""
        host, now = self._host, time.monotonic()
        if batches:
            claims = self._start_batches(claims, on_start, batches)
        for claim in claims:
            self._start(Attempt((claim,), self._handlers[claim.task], host, Control(), now, on_start, waited=waited))

    def claims(self, attempt: Attempt) -> Iterable[Claim]:
        """Those that a running attempt answers for."""
        return batch.claims() if (batch := self._batches.get(attempt)) else attempt.claims

    def lost_claim(self, attempt: Attempt, stored: Collection[tuple[int, int]]) -> Claim | None:
        """Given the id and token of each claim that the store honours: the one whose loss must stop this attempt."""
        if attempt.handler.settings.batch:
            return batch.reconcile(stored) if (batch := self._batches.get(attempt)) else None
        [claim] = attempt.claims
        return None if (claim.id, claim.token) in stored else claim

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
        self._collecting, collected, running = False, list[tuple[Attempt, Result]](), self.running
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
            if attempt in self._batches:
                collected += self._continue_batch(attempt, result)
            else:
                collected.append((attempt, result))
        return collected

    async def close(self) -> None:
        for executor in filter(None, [self._coroutines, self._threads, self.processes]):
            await executor.close()

    def _start(self, attempt: Attempt) -> None:
        self.running[attempt], handler, crashes = None, attempt.handler, attempt.claims[0].crashes
        try:
            if (handler.settings.process or crashes) and self.processes and runs_in_child(handler.policy, crashes):
                self.processes.start(attempt)
            else:
                self._start_here(attempt)
        except Exception as error:  # or it would hold its slot for ever, and the rest would never start
            self._finish(attempt, failures.failure(attempt, error))

    def _start_batches(
        self, claims: Sequence[Claim], on_start: Callable[[Attempt], None] | None, batches: Sequence[Sequence[int]]
    ) -> list[Claim]:
        """Returns the claims that are in none of them."""
        by_id, now = {claim.id: claim for claim in claims}, time.monotonic()
        for ids in batches:
            if members := tuple([by_id.pop(job_id) for job_id in ids if job_id in by_id]):  # the others have expired
                attempt = Attempt(members, self._handlers[members[0].task], self._host, Control(), now, on_start)
                self._batches[attempt] = BatchRun(attempt)
                if attempt.handler.settings.limit and members[-1].id != ids[-1]:  # its slot went with its last member
                    self.running[attempt] = None
                    self._finish(attempt, Result(attempt.outcomes(Ending.RELEASED)))
                else:
                    self._start(attempt)
        return list(by_id.values())

    def _continue_batch(self, call: Attempt, result: Result) -> list[tuple[Attempt, Result]]:
        """Start its next call, if it needs one. Returns the results of the members that have ended."""
        batch = self._batches.pop(call)
        has_slot = call not in self.abandoned or len(self.running) < self._config.concurrency
        results, next_call = batch.ended(result, has_slot=has_slot)
        if next_call:
            self._batches[next_call] = batch
            self._start(next_call)
        return results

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
