"""Runs handlers in child processes. Each child runs one attempt at a time, is supervised by itself, and is reused."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final

import msgspec
from msgspec.structs import replace

from towline._common.errors import ConfigError
from towline._jobs.events import deliver
from towline._jobs.job import Progress
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending
from towline._ops.reaping import CHILD_STARTS_WITHIN
from towline._tasks.fingerprint import difference, fingerprint
from towline._tasks.retry import Retry, backoff
from towline._worker import logs
from towline._worker.attempt import Attempt, Result
from towline._worker.config import Config
from towline._worker.executors.contract import Finish
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.processes import lookup, messages, sources
from towline._worker.processes.booting import Booting
from towline._worker.processes.dumps import Dumps
from towline._worker.processes.location import Location
from towline._worker.processes.spawn import Child, describe_exit

_QUIT_WITHIN: Final = 3.0
_IDLE_FOR: Final = 300.0
#: A child that has not sent its stack this long after a timeout cannot run Python, and is made to dump it.
_STACK_WITHIN: Final = 0.1
#: How soon to try another child, after one that did not have the worker's code.
_TRY_AGAIN: Final = Retry(delay=1, max_delay=60)


class ProcessExecutor:
    def __init__(
        self,
        finish: Finish,
        host: Host,
        config: Config,
        handlers: Mapping[str, Handler],
        *,
        on_running: Callable[[Attempt], None],
        on_room: Callable[[], None],
        run_in_place: Callable[[Attempt], None],
    ) -> None:
        """`run_in_place` takes a job that is here only because it has crashed, if no child can run it."""
        if lookup.importing_in_child:
            raise ConfigError('importing this module starts a worker; do that under `if __name__ == "__main__":`')
        self.finish, self.host, self.on_running, self._run_in_place = finish, host, on_running, run_in_place
        self.children: set[_Supervisor] = set()
        self.idle: list[_Supervisor] = []
        #: Whether every child has lately been busy. It clears once half of them are free.
        self.crowded = False
        #: Attempts that are here because their jobs have crashed, and that found every child busy.
        self._waiting: deque[Attempt] = deque()
        #: Children start here, wherever a job has since moved the worker, or a deploy a symlink.
        self.location = Location.here()
        self.sources = dict(sources.served)
        #: Why new children cannot run this worker's tasks, while that is so. Only those that it has are then used.
        self.mismatch: str | None = None
        self._on_room, self._is_open, self._tries = on_room, False, 0
        self._next_try: asyncio.TimerHandle | None = None
        self.config = config
        #: Another framework's application expects its whole pool to start with the worker, and to stay.
        self.is_fixed = any(registry._application for registry in config.registries)
        self._tasks = {handler.task: handler.settings.process for handler in handlers.values()}
        self.booting = Booting(host, config, self._tasks)
        for task, process in self._tasks.items():
            if process and task._registry not in self.booting.places:
                raise ConfigError(_not_found(task.name))
        #: What each child must find.
        self.fingerprints = {task.name: fingerprint(task) for task, process in self._tasks.items() if process}

    @property
    def room(self) -> int:
        """How many more attempts it can take."""
        if self.mismatch:
            return len(self.idle)
        return self.config.max_children - sum(child.attempt is not None for child in self.children)

    @property
    def problem(self) -> str | None:
        """Why it can run nothing at all, if that is so. From any thread."""
        stopped = (why := self.mismatch) and not any(child.ready for child in list(self.children))
        return f"no child process can run its process=True tasks: {why}" if stopped else None

    async def open(self) -> None:
        """Where only a child can tell whether it will find a task, ask one now."""
        if self.fingerprints:  # now, before a deploy can change the files
            self.sources = self.sources or sources.read(self.config.registries)
            self.booting.message(None)
        if doubtful := [task.name for task, process in self._tasks.items() if process and not lookup.is_plain(task)]:
            children = [
                _Supervisor(self) for _ in range(min(self.config.concurrency, self.room) if self.is_fixed else 1)
            ]
            for child in children:
                await child.started.wait()
            if child.failure:
                trace = child.failure.traceback or ""
                raise ConfigError(f"a child process for process=True tasks cannot start: {child.failure}\n{trace}")
            for name in doubtful:
                if name not in child.tasks:
                    raise ConfigError(_not_found(name))
        self._is_open = True

    def start(self, attempt: Attempt) -> None:
        if attempt.handler.task._registry not in self.booting.places:
            return self._run_in_place(attempt)
        if not self.room:
            if attempt.handler.settings.process:  # another worker may have room, and we claim no more until we do
                return self.finish(attempt, Result(attempt.outcomes(Ending.RELEASED)))
            if self.problem:
                return self._run_in_place(attempt)
            # A claim cannot tell this job from the others of its task, and would take it straight back.
            attempt.control.interrupt = partial(self._stop_waiting, attempt)
            return self._waiting.append(attempt)
        try:
            child = self.idle.pop() if self.idle else _Supervisor(self)
        except OSError as error:
            self.mismatched(JobError("ProcessError", f"it could not start: {error}"))
            return self.could_not_start(attempt, None)
        child.take(attempt)
        self.crowded |= not self.room

    def could_not_start(self, attempt: Attempt, error: JobError | None) -> None:
        """Without an `error` the child did not have this worker's code, which is no fault of the job's."""
        if not (attempt.handler.settings.process or attempt.control.reason):
            return self._run_in_place(attempt)
        ending = Ending.FAILED if error and not self.host.draining else Ending.RELEASED
        self.finish(attempt, Result(attempt.outcomes(ending, error=error)))

    def mismatched(self, why: JobError) -> None:
        """A new child could not import this worker's tasks, or found others. Start no more for a while."""
        if self.host.draining or not (self._is_open and self.fingerprints):
            return
        if self.mismatch != str(why):
            logs.logger.error(
                "a new child process cannot run this worker's tasks (%s). Jobs with process=True wait, unless an "
                "earlier child can take them. If a deploy is the cause, restart the worker or send SIGHUP to its "
                "manager%s",
                why,
                f"\n{why.traceback.rstrip()}" if why.traceback else "",
            )
        self.mismatch, self.crowded = str(why), True
        if not self._next_try:
            self._tries += 1
            self._next_try = asyncio.get_running_loop().call_later(backoff(_TRY_AGAIN, self._tries), self._try_child)

    def matched(self) -> None:
        if self.mismatch:
            logs.logger.info("child processes can run this worker's tasks again")
            self.mismatch, self._tries = None, 0
            self.child_freed()
            self._on_room()

    def child_freed(self) -> None:
        self.crowded &= bool(self.mismatch) or self.room < max(self.config.max_children // 2, 1)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._start_waiting)

    def drain(self) -> None:
        for child in self.children:
            child.process.send(messages.Drain())

    async def close(self) -> None:
        """Idle children close their resources; the rest are killed."""
        children, self._is_open = list(self.children), False
        if self._next_try:
            self._next_try.cancel()
        try:
            for child in children:
                child.quit()
            if children:
                await asyncio.wait([child.process.gone for child in children], timeout=_QUIT_WITHIN + 1)
        finally:
            for child in children:
                child.process.kill()
                child.dumps.close()

    def _try_child(self) -> None:
        self._next_try = None
        if self.mismatch and not self.host.draining:
            try:
                _Supervisor(self)
            except OSError as error:
                self.mismatched(JobError("ProcessError", f"it could not start: {error}"))

    def _start_waiting(self) -> None:
        while self._waiting and (self.room or self.problem):
            attempt = self._waiting.popleft()
            attempt.control.interrupt = None
            self.start(attempt)

    def _stop_waiting(self, attempt: Attempt) -> None:
        self._waiting.remove(attempt)
        self.finish(attempt, Result())


def _not_found(task: str) -> str:
    return (
        f"the task {task} has process=True, but a child process cannot find it by importing a module. Define it, or "
        "call the function that does, at the top level of a module, and keep its registry in a global there. A main "
        'script will do if it starts its work under `if __name__ == "__main__":`'
    )


class _Supervisor:
    """One child, and the attempt that it has."""

    def __init__(self, executor: ProcessExecutor) -> None:
        self.attempt: Attempt | None = None
        #: The fingerprint of each task that it has, once it has imported them.
        self.tasks: dict[str, str] = {}
        self.failure: JobError | None = None
        #: Set once it is ready, or has failed to become so.
        self.started = asyncio.Event()
        self._executor, self.ready, self._stopping = executor, False, False
        #: Whether it has shown that it has the worker's code.
        self._matches = False
        #: The result of an aborted attempt, whose slot stays taken until the child has gone.
        self._result: Result | None = None
        self._timer: asyncio.TimerHandle | None = None
        #: By its claim's id and token, the context that gathers the attempt's log, if that is kept.
        self._log_contexts: dict[tuple[int, int] | None, contextvars.Context] = {}
        self.dumps = dumps = Dumps()
        try:
            boot = executor.booting.message(dumps.theirs)
            self.process = Child(
                "towline._worker.processes.child:main",
                messages.FromChild,
                self._receive,
                self._exited,
                executor.location,
                executor.sources,
                [] if dumps.theirs is None else [dumps.theirs],
            )
        except BaseException:
            dumps.close()
            raise
        self.process.send(boot)
        if executor.host.draining:
            self.process.send(messages.Drain())
        self._set_timer(CHILD_STARTS_WITHIN, self.process.kill)
        executor.children.add(self)

    def take(self, attempt: Attempt) -> None:
        self.attempt, attempt.control.interrupt = attempt, self._abort
        if not self.ready:
            return
        task = attempt.handler.task  # one with process=True was checked as the child started
        if not attempt.handler.settings.process and self.tasks.get(task.name) != fingerprint(task):
            return self._executor.could_not_start(self._release(), None)
        self._set_timer(None)
        attempt.control.called = True  # unless the child reports otherwise
        if on_handover := attempt.handler.task._on_handover:
            on_handover(attempt.claims[0].queue, attempt.claims[0].args)
        since_claim = time.monotonic() - attempt.began + attempt.waited
        self.process.send(messages.Execute(attempt.claims, since_claim, attempt.is_repeat))
        if attempt.handler.settings.logs:  # here too, so that the log survives a child that dies or is killed
            context = self._log_contexts[attempt.claims[0].id, attempt.claims[0].token] = contextvars.copy_context()
            context.run(attempt.keep_log)
        self._executor.on_running(attempt)
        if attempt.on_start:
            contextvars.copy_context().run(attempt.on_start, attempt)

    def quit(self) -> None:
        if self in self._executor.idle:
            self._kill_after(_QUIT_WITHIN)
            self.process.send(messages.Quit())
        elif self.attempt or not self._stopping:
            self._kill_after(0)

    def _abort(self) -> None:
        assert self.attempt and self.attempt.control.reason
        self.process.send(messages.Abort(self.attempt.control.reason))
        grace = self._executor.config.timings.child_abort_grace if self.ready else 0
        self._kill_after(grace)
        if self.attempt.control.reason == "timeout":
            asyncio.get_running_loop().call_later(min(grace / 2, _STACK_WITHIN), self._ask_for_dump)

    def _ask_for_dump(self) -> None:
        if self.attempt and not self.attempt.control.stack and self.process.running:
            self.dumps.ask(self.process.pid)

    def _kill_after(self, seconds: float) -> None:
        self._stopping = True
        if self in self._executor.idle:
            self._executor.idle.remove(self)
        self._set_timer(seconds, self.process.kill)

    def _set_timer(self, seconds: float | None, action: Callable[[], None] = lambda: None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, action)

    def _become_idle(self) -> None:
        if not self._stopping:
            self._executor.idle.append(self)
            self._set_timer(None if self._executor.is_fixed else _IDLE_FOR, self._quit_unless_needed)

    def _quit_unless_needed(self) -> None:
        if self._executor.mismatch:  # it could not be replaced
            return self._set_timer(_IDLE_FOR, self._quit_unless_needed)
        self.quit()

    def _release(self) -> Attempt:
        attempt, self.attempt = self.attempt, None
        assert attempt
        attempt.control.interrupt = None
        self._log_contexts.clear()
        self._become_idle()
        self._executor.child_freed()
        return attempt

    def _receive(self, message: messages.FromChild) -> None:
        attempt, host = self.attempt, self._executor.host
        match message:
            case messages.Imported() if not self._stopping:
                self.tasks = message.tasks
                if differs := difference(self._executor.fingerprints, self.tasks):
                    self._executor.mismatched(JobError("ConfigError", differs))
                    self._kill_after(0)
                else:
                    self._matches = True
                    self._executor.matched()
            case messages.Ready() if not self._stopping:
                self.ready = True
                self.started.set()
                self.take(attempt) if attempt else self._become_idle()
            case messages.Broken() if self.ready:
                logs.logger.error("a child process failed as it stopped: %s", message.error)
            case messages.Broken():
                self.failure = message.error
            case messages.Logged():
                record = logging.makeLogRecord(message.record)
                context = self._log_contexts.get(message.claim) or contextvars.copy_context()
                context.run(logging.getLogger(record.name).handle, record)
            case messages.Happened():
                deliver(host.listeners, message.event)
            case messages.Progressed() if attempt and not attempt.control.reason:
                host.report_progress(attempt.claims[0], msgspec.json.decode(message.report, type=Progress))
            case messages.Spent() if attempt:
                host.report_spent(attempt.claims[0], message.rule, message.amount)
            case messages.TimedOut() if attempt:
                attempt.control.stack = message.stack
            case messages.Committing() if attempt:
                attempt.control.start_commit()
            case messages.Ended() if attempt:
                policy = attempt.handler.policy  # the child does not know the worker's own defaults
                outcomes = tuple(replace(outcome, policy=policy) for outcome in message.result.outcomes)
                attempt.control.called = all(outcome.called for outcome in outcomes)
                result = replace(message.result, outcomes=outcomes)
                if self._stopping:
                    self._result = result
                    self.process.kill()
                else:
                    self._executor.finish(self._release(), result)
                    if message.last:
                        self.quit()

    def _exited(self, status: int) -> None:
        executor, was_stopped = self._executor, self._stopping
        self._kill_after(0)
        self._set_timer(None)
        executor.children.discard(self)
        stack = self.dumps.stack(crashed=not was_stopped)
        self.dumps.close()
        death = JobError("ProcessDied", f"its process {describe_exit(status)}", stack)
        if not self.ready:
            if not was_stopped:
                self.failure = self.failure or death
                if not self._matches:
                    executor.mismatched(self.failure)
            self.started.set()
        if not self.attempt:
            return executor.child_freed()
        attempt = self._release()
        if not self.ready:
            return executor.could_not_start(attempt, self.failure if self._matches else None)
        attempt.control.stack = attempt.control.stack or stack
        self._executor.finish(attempt, self._result or Result(attempt.outcomes(Ending.CRASHED, error=death)))
