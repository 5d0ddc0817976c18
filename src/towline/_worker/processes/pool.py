"""Child processes for attempts that must not share the worker's: each is supervised by itself, and reused."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Final

import msgspec

from towline._common.errors import Aborted, ConfigError
from towline._jobs.events import deliver
from towline._jobs.job import Progress
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome
from towline._notify.contract import Wake
from towline._worker import logs
from towline._worker.attempt import Attempt, Receipt
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.processes import lookup, messages
from towline._worker.processes.spawn import Child, describe_exit

#: A job that has been lost with its process this often runs in a child, where it can hurt no neighbour.
SUSPECT: Final = 2
#: The most children that one worker has, whatever its concurrency.
MOST: Final = max(16, 2 * (os.cpu_count() or 1))
#: How long an aborted child has to roll back and tidy up before it is killed.
_LAST_WORDS: Final = 0.25
_START_WITHIN: Final = 120.0
_QUIT_WITHIN: Final = 3.0
_IDLE_FOR: Final = 300.0

#: Set in a child while it imports the application.
importing = False


class Processes:
    def __init__(
        self,
        host: Host,
        handlers: Mapping[str, Handler],
        began: Callable[[Attempt], None],
        ended: Callable[[Attempt], None],
        in_place: Callable[[Attempt], None],
    ) -> None:
        if importing:
            raise ConfigError('importing this module starts a worker; do that under `if __name__ == "__main__":`')
        self.host, self.began, self.ended, self.in_place = host, began, ended, in_place
        self.children: set[_Supervisor] = set()
        self.idle: list[_Supervisor] = []
        #: Set from when every child is busy until half of them are free.
        self.crowded = False
        self._tasks = {handler.task: handler.settings.process for handler in handlers.values()}
        self._unproven = [task for task, process in self._tasks.items() if process and not lookup.is_plain(task)]
        for task, process in self._tasks.items():
            if process and task._registry not in self._places:
                raise ConfigError(unreachable(task.name))

    @property
    def room(self) -> int:
        return MOST - sum(child.attempt is not None for child in self.children)

    async def open(self) -> None:
        """Where only a child can tell whether it will find a task, ask one now."""
        if self._unproven:
            child = _Supervisor(self)
            await child.settled.wait()
            if child.failure:
                trace = child.failure.traceback or ""
                raise ConfigError(f"a child process for process=True tasks cannot start: {child.failure}\n{trace}")
            for task in self._unproven:
                if task.name not in child.tasks:
                    raise ConfigError(unreachable(task.name))
            self._unproven = []

    def start(self, attempt: Attempt) -> None:
        if attempt.handler.task._registry not in self._places:
            return self.in_place(attempt)
        if not self.room:  # another worker may have room, and we claim no more than ours from here on
            attempt.outcome = Outcome(attempt.claim.id, attempt.claim.token, Ending.RELEASED)
            return self.ended(attempt)
        try:
            child = self.idle.pop() if self.idle else _Supervisor(self)
        except OSError as error:
            return self.not_started(attempt, JobError("ProcessError", f"a child process could not start: {error}"))
        child.take(attempt)
        self.crowded |= not self.room

    def not_started(self, attempt: Attempt, error: JobError) -> None:
        claim, settings = attempt.claim, attempt.handler.settings
        if not (settings.process or attempt.reason):
            return self.in_place(attempt)
        ending = Ending.RELEASED if self.host.draining else Ending.FAILED
        attempt.outcome = Outcome(claim.id, claim.token, ending, error=error, retry=settings.retry)
        self.ended(attempt)

    def drain(self) -> None:
        for child in self.children:
            child.process.send(messages.Drain())

    async def close(self) -> None:
        """Idle children close their resources; the rest are killed."""
        children = list(self.children)
        try:
            for child in children:
                child.quit()
            if children:
                await asyncio.wait([child.process.gone for child in children], timeout=_QUIT_WITHIN + 1)
        finally:
            for child in children:
                child.process.kill()

    def boot(self) -> messages.Boot:
        host = self.host
        places = [*self._places.values(), *filter(None, [self._meta])]
        homes = {task.__module__ for task in self._tasks if task._registry in self._places}
        modules = sorted(filter(lookup.importable, homes | {place.module for place in places}))
        loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
        return messages.Boot(
            address=host.backend.address,
            notify=host.backend.notify,
            schema=host.backend.schema,
            worker=host.worker,
            max_payload=host.max_payload,
            meta=self._meta,
            script=lookup.main_script() if lookup.MAIN in modules else None,
            modules=modules,
            registries=list(self._places.values()),
            log_levels={each.name: each.level for each in loggers if isinstance(each, logging.Logger) and each.level},
            listening=bool(host.listeners),
        )

    @cached_property
    def _places(self) -> dict[object, lookup.Place]:
        return {
            registry: place
            for registry in self.host.config.registries
            if (place := lookup.locate(registry, [task.__module__ for task in registry._tasks]))
        }

    @cached_property
    def _meta(self) -> lookup.Place | None:
        meta = self.host.config.client.meta
        place = meta and lookup.locate(meta, [getattr(meta, "__module__", None) or lookup.MAIN])
        if meta and not place:
            logs.logger.warning("child processes cannot import the client's meta function; make it a module's global")
        return place or None


def unreachable(task: str) -> str:
    return (
        f"the task {task} has process=True, but a child process cannot find it by importing a module. Define it, or "
        "call the function that does, at the top level of a module, and keep its registry in a global there. A main "
        'script will do if it starts its work under `if __name__ == "__main__":`'
    )


class _Supervisor:
    """One child, and the attempt that it has."""

    def __init__(self, pool: Processes) -> None:
        self.attempt: Attempt | None = None
        self.tasks: set[str] = set()
        self.failure: JobError | None = None
        #: Set once it is ready, or has failed to become so.
        self.settled = asyncio.Event()
        self._pool, self._ready, self._doomed = pool, False, False
        self._timer: asyncio.TimerHandle | None = None
        boot = pool.boot()
        self.process = Child("towline._worker.processes.child:main", messages.News, self._hear, self._exited)
        self.process.send(boot)
        if pool.host.draining:
            self.process.send(messages.Drain())
        self._after(_START_WITHIN, self.process.kill)
        pool.children.add(self)

    def take(self, attempt: Attempt) -> None:
        self.attempt, attempt.interrupt = attempt, self._abort
        if not self._ready:
            return
        if attempt.claim.task in self.tasks:
            self._after(None)
            self.process.send(messages.Run(attempt.claim))
            self._pool.began(attempt)
        else:
            self._pool.not_started(self._let_go(), JobError("ConfigError", unreachable(attempt.claim.task)))

    def quit(self) -> None:
        if self in self._pool.idle:
            self._doom(_QUIT_WITHIN)
            self.process.send(messages.Quit())
        elif self.attempt or not self._doomed:
            self._doom(0)

    def _abort(self) -> None:
        assert self.attempt and self.attempt.reason
        self.process.send(messages.Abort(self.attempt.reason))
        self._doom(_LAST_WORDS if self._ready else 0)

    def _doom(self, seconds: float) -> None:
        self._doomed = True
        if self in self._pool.idle:
            self._pool.idle.remove(self)
        self._after(seconds, self.process.kill)

    def _after(self, seconds: float | None, action: Callable[[], None] = lambda: None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, action)

    def _rest(self) -> None:
        if not self._doomed:
            self._pool.idle.append(self)
            self._after(_IDLE_FOR, self.quit)

    def _let_go(self) -> Attempt:
        attempt, self.attempt = self.attempt, None
        assert attempt
        attempt.interrupt = None
        self._rest()
        if self._pool.crowded and self._pool.room >= MOST // 2:
            self._pool.crowded = False
        return attempt

    def _hear(self, news: messages.News) -> None:
        attempt, host = self.attempt, self._pool.host
        match news:
            case messages.Ready() if not self._doomed:
                self._ready, self.tasks = True, news.tasks
                self.settled.set()
                self.take(attempt) if attempt else self._rest()
            case messages.Broken() if self._ready:
                logs.logger.error("a child process failed as it stopped: %s", news.error)
            case messages.Broken():
                self.failure = news.error
            case messages.Logged():
                logging.getLogger(news.record["name"]).handle(logging.makeLogRecord(news.record))
            case messages.Happened():
                deliver(host.listeners, news.event)
            case messages.Progressed() if attempt and not attempt.reason:
                host.report(attempt.claim, msgspec.json.decode(news.report, type=Progress))
            case messages.Committing() if attempt:
                attempt.committing = True
            case messages.Committed() if attempt:
                attempt.receipt = Receipt(news.events, Wake(news.wake))
                self._finish()
            case messages.Ended() if attempt:
                _conclude(attempt, news)
                self._finish()

    def _finish(self) -> None:
        if self._doomed:
            self.process.kill()  # its slot is free once it is gone
        else:
            self._pool.ended(self._let_go())

    def _exited(self, status: int) -> None:
        self._doom(0)
        self._after(None)
        self._pool.children.discard(self)
        death = JobError("ProcessDied", f"its process {describe_exit(status)}")
        if not self._ready:
            self.failure = self.failure or death
            self.settled.set()
        if not self.attempt:
            return
        attempt = self._let_go()
        if self.failure:
            return self._pool.not_started(attempt, self.failure)
        if not attempt.reason:
            claim, retry = attempt.claim, attempt.handler.settings.retry
            attempt.outcome = Outcome(claim.id, claim.token, Ending.CRASHED, error=death, retry=retry)
        self._pool.ended(attempt)


def _conclude(attempt: Attempt, end: messages.Ended) -> None:
    claim, retry, ending = attempt.claim, attempt.handler.settings.retry, end.ending
    # The child does not know the worker's own defaults.
    if ending is Ending.FAILED and any(messages.class_name(kind) in end.raised for kind in retry.give_up_on):
        ending = Ending.FATAL
    attempt.reason = attempt.reason or end.reason
    if attempt.reason and messages.class_name(Aborted) in end.raised:
        attempt.exception = Aborted(attempt.reason)
    attempt.outcome = Outcome(
        claim.id, claim.token, ending, end.output, end.step, end.error, retry, end.delay, end.run_at
    )
