"""One run of a step: what goes in (`Attempt`), how it is steered meanwhile (`Control`), what comes out (`Result`)."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from towline._common import clock
from towline._common.stored import digest
from towline._jobs import extra
from towline._jobs.events import Event
from towline._jobs.outcome import Ending, Outcome, Reason
from towline._jobs.row import Claim
from towline._store.contract import Clock
from towline._tasks.step import Step
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.kept_log import KeptLog

if TYPE_CHECKING:  # `import towline` does not load it
    import asyncio

_LOCK = threading.Lock()


class Control:
    """All that the worker's loop and a running handler share."""

    # Most attempts change only the phase, so the class holds the defaults.
    #: Why it was told to stop, if it was.
    reason: Reason | None = None
    #: "committing" is from when the handler's own transaction starts to store the outcome.
    phase: Literal["running", "committing", "ended"] = "running"
    #: Whether the handler may have been called.
    called = False
    #: The executor's way of stopping it by force, if it has one.
    interrupt: Callable[[], object] | None = None
    #: The id of the thread, or the asyncio task, that runs the handler, if that is in this process.
    runner: int | asyncio.Task[None] | None = None
    #: Where the handler was when it timed out.
    stack: str | None = None
    #: What the handler has logged, if its task keeps that.
    log: KeptLog | None = None
    _watchers: tuple[Callable[[], object], ...] = ()

    def start_commit(self) -> None:
        self.phase = "committing"

    def abort(self, reason: Reason, *, interrupt: bool = True) -> None:
        """From any thread. The first reason stands."""
        with _LOCK:
            if self.reason:
                return
            self.reason = reason
        for watcher in self._watchers:
            with suppress(RuntimeError):  # its loop has closed
                watcher()
        if interrupt and self.interrupt:
            self.interrupt()

    def watch(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Call back on an abort, at once if there has been one. Returns how to stop watching."""
        with _LOCK:
            self._watchers += (callback,)
            aborted = self.reason
        if aborted:
            callback()

        def unwatch() -> None:
            with _LOCK:
                self._watchers = tuple(each for each in self._watchers if each is not callback)

        return unwatch


class Attempt(msgspec.Struct, frozen=True, eq=False):
    #: The jobs that this call of the handler is for. Only a batch has more than one.
    claims: tuple[Claim, ...]
    handler: Handler
    host: Host
    control: Control
    #: When it was given its slot, on the monotonic clock.
    began: float
    #: Called as the handler is about to start, in its thread and context.
    on_start: Callable[[Attempt], None] | None = None
    #: Whether it is a batch's second call or a later one.
    is_repeat: bool = False
    #: The seconds from its claim until then, if it was claimed ahead.
    waited: float = 0.0

    @property
    def now(self) -> Clock:
        """The store's clock without a request: its time at the claim, plus what has passed here since."""
        started_at, began = self.claims[0].started_at, self.began - self.waited
        return self.host.store.clock or (lambda: started_at + clock.micros(time.monotonic() - began))

    @property
    def timeout(self) -> float | None:
        of_job = self.handler.task._timeout_for
        return (of_job and of_job(self.claims[0].args)) or self.handler.settings.timeout

    def only(self, *claims: Claim) -> Attempt:
        """The same call, as it concerns some of a batch's members."""
        return Attempt(claims, self.handler, self.host, self.control, self.began, None, self.is_repeat)

    def idempotency_key(self, claim: Claim) -> str:
        # The creation time tells apart two jobs that got one id, as can happen after a failover.
        return digest(f"{self.host.installation} {claim.id} {claim.created_at} {claim.step}".encode(), 16)

    def keep_log(self) -> None:
        """From now on, keep what is logged in the current context."""
        self.control.log = KeptLog(self.claims[0], self.now, only_failures=self.handler.settings.logs == "failed")

    def outcomes(self, ending: Ending, **details: Any) -> tuple[Outcome, ...]:
        """The outcome for each of `claims`, with what all outcomes carry: the log and the task's policy."""
        if self.control.log:
            details["log"] = self.control.log.text(ending)
        details |= {"policy": self.handler.policy, "called": self.control.called}
        return tuple(Outcome(claim.id, claim.token, ending, **details) for claim in self.claims)

    def continued(self, step: Step) -> Outcome:
        """The outcome of its one claim, whose handler has returned this next step."""
        [claim] = self.claims
        first_args = (extra.first_args(claim.args) or "{}") if claim.step == 1 else None
        [outcome] = self.outcomes(Ending.CONTINUED, step=step, first_args=first_args)
        return outcome


class Commit(msgspec.Struct):
    """What a handler's own transaction stored."""

    #: None for a plain completion, whose event is made only if someone wants it.
    events: list[Event] | None
    #: The `Wake` flags to send.
    wake: int
    failed: bool = False


class Result(msgspec.Struct):
    """How an attempt ended. It has either `outcomes`, which are still to be stored, or a `commit`."""

    outcomes: tuple[Outcome, ...] = ()
    commit: Commit | None = None
    exception: BaseException | None = None
    aborted: Reason | None = None
    #: In a batch, the exceptions behind its members' own outcomes, by job id.
    exceptions: dict[int, BaseException] | None = None
