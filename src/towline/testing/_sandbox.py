"""A private store, a fake clock, and a worker that runs only when told."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import Any, Final, Self, cast

from towline._client.arguments import JobLike, TaskLike, task_names
from towline._client.async_client import AsyncClient
from towline._client.backend import Backend, backend_for
from towline._client.client import Client
from towline._client.core import Run
from towline._common import clock
from towline._common.checks import check_flag
from towline._common.errors import Cancel, ConfigError
from towline._db.address import with_namespace
from towline._db.contract import Op, Work
from towline._db.runner import on_a_loop
from towline._jobs.events import Event
from towline._jobs.job import Job
from towline._ops import fleet
from towline._ops.schedules import from_code
from towline._tasks.registry import Registry
from towline._worker import handlers
from towline._worker.config import Timings
from towline._worker.engine import Engine
from towline._worker.executors.contract import Finish, HandlerExecutor
from towline._worker.executors.threads import ThreadExecutor
from towline._worker.worker import Worker

#: Nothing is put off and nothing overlaps, so the order of jobs does not depend on the machine's speed.
_TIMINGS: Final = Timings(one_at_a_time=True, promote_every=0, longest_throttle=0, longest_overlap_wait=0)


def performed(action: Callable[[], object]) -> Run:
    """The request that has a client call `action`, and await its result if the client is an async one."""
    return Run(lambda _: action(), cast(Work[None], None))


class Sandbox:
    """Runs the tasks of `registries` on a private SQLite store, or in a private namespace at `url`.

    The clients in `capture` point at it until the `with` block ends. The clock starts at `now` and moves only by
    `advance`. Jobs run one at a time and retries have no jitter, so a test goes the same way every time. With
    `eager`, each enqueue is followed by a drain. With `replay`, a function starts again after every checkpoint.
    """

    #: What `ctx.begin()` opens when it is given no source. By default, a connection of the worker's.
    _source: Callable[[], Any] | None = None
    _ticks_schedules = True

    def __init__(
        self,
        *registries: Registry,
        url: str | None = None,
        capture: Iterable[Client | AsyncClient] = (),
        now: datetime | None = None,
        eager: bool = False,
        replay: bool = False,
    ) -> None:
        # Outside the block they must not fall back on TOWLINE_URL, which may name a real store.
        self.client = Client("sqlite:///:memory:", notify=False)
        self.async_client = AsyncClient("sqlite:///:memory:", notify=False)
        captured = list(capture) if isinstance(capture, Iterable) else [capture]
        if not all(isinstance(each, Client | AsyncClient) for each in captured):
            raise ConfigError("capture takes a list of Client and AsyncClient objects")
        self._clients = [self.client, self.async_client, *captured]
        self._url = url
        self._eager = check_flag(eager, "eager")
        self._replay = check_flag(replay, "replay")
        self._crashes: set[int] = set()
        #: How many drains are in progress. An eager write meanwhile only tells them that there is more to do.
        self._drains, self._more_to_do = 0, False
        self._now = time.time_ns() // 1000 if now is None else clock.instant(now, "now")
        self._raised: list[BaseException] = []
        self._engine: Engine | None = None
        self._raise_errors = True
        # Like the application's own worker, ours takes its settings from the application's client.
        model = captured[0] if captured else self.client
        worker = Worker(model, *(registries or [Registry()]), concurrency=1, id="sandbox", listeners=[self._notice])
        self._config = replace(worker._config, timings=_TIMINGS, keep_frames=True)
        self._backend: Backend | None = None
        self._exits = ExitStack()

    @property
    def now(self) -> datetime:
        """The time on its clock."""
        return clock.to_datetime(self._now)

    def advance(self, seconds: clock.Duration) -> None:
        """Move the clock. Nothing runs until the next drain."""
        if (later := self._now + clock.micros(clock.seconds(seconds, "advance"))) >= clock.FOREVER:
            raise ConfigError("the clock can only be advanced by a finite time")
        self._now = later

    def drain(self, *, raise_errors: bool = True) -> None:
        """Run every job that can run now, and those that they lead to.

        The first exception from a handler is stored as usual, then ends the drain and is raised here.
        """
        if on_a_loop():
            raise ConfigError("drain() blocks, and this thread has an event loop; use `await box.adrain()`")
        asyncio.run(self.adrain(raise_errors=raise_errors))

    async def adrain(self, *, raise_errors: bool = True) -> None:
        """`drain` on the caller's loop."""
        self._raise_errors, self._more_to_do = raise_errors, True
        self._drains += 1
        try:
            while self._more_to_do:
                self._more_to_do = False
                await self._run_worker()
        finally:
            self._drains -= 1

    def crash(self, job: JobLike) -> None:
        """Make the job's next attempt end as if its worker were killed just after the handler returned."""
        self._check_open()
        self._crashes.add(self.client.get(job).id)

    def enqueued(self, task: TaskLike | None = None) -> list[Job]:
        """The jobs that were enqueued as `task`, or all jobs, in any state, oldest first."""
        self._check_open()
        names = task and task_names(task)
        return [job for job in self.client.jobs() if not names or job.origin in names][::-1]

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            backend = self._backend = self._open_backend(exits)
            exits.callback(setattr, self, "_backend", None)
            for core in (client._core for client in self._clients):
                exits.enter_context(core.redirected(backend))
            self._install(exits)
            # An override is checked against the rules that workers have published.
            definitions = {name: handler.definition for name, handler in self._handlers().items()}
            self.client._do(self.client._core.write(None, lambda jobs: fleet.define(jobs.db, definitions)))
            # Schedules count from now, as they would from a worker's start.
            timetable = handlers.schedules(self._config.registries)
            self.client._do(self.client._core.write(None, lambda jobs: from_code.publish(jobs.db, timetable)))
            self.client._do(self.client._core.write(None, from_code.tick, timetable, self._now))
            backend.eager = self._after_write
            exits.callback(setattr, backend, "eager", None)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    async def _run_worker(self) -> None:
        backend = self._check_open().twin()
        engine = self._engine = Engine(
            self._config, backend, self._handlers(), in_place=self._executor, source=self._source
        )
        engine.host.replay, engine.host.crashes = self._replay, self._crashes
        try:
            await engine.open()
            await engine.run_what_is_due(self._now, schedules=self._ticks_schedules)
        finally:
            self._engine = None
            await engine.close()
        if self._raised:
            raised, self._raised = self._raised, []
            raise raised[0]

    def _after_write(self, caller_tx: Any, is_async: bool) -> Op[None]:
        if not self._eager:
            return
        if caller_tx:  # no worker can see the job before that commits
            caller_tx.after_commit(self._drain_anywhere)
        elif self._drains:
            self._more_to_do = True
        else:
            yield performed(self.adrain if is_async else self._drain_anywhere)

    def _drain_anywhere(self) -> None:
        """For code that cannot await, which may yet have been called on an event loop."""
        if self._drains:
            self._more_to_do = True
        elif on_a_loop():
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self.drain).result()
        else:
            self.drain()

    def _open_backend(self, exits: ExitStack) -> Backend:
        url = with_namespace(self._url, f"sandbox_{secrets.token_hex(6)}") if self._url else "sqlite:///:memory:"
        backend = backend_for(url, False, lambda: self._now)
        exits.callback(backend.close)
        return backend

    def _install(self, exits: ExitStack) -> None:
        self.client.migrate()
        if self._url:
            exits.callback(lambda: self.client._do(self.client._core.read(None, lambda db: db.uninstall())))

    def _executor(self, finish: Finish) -> HandlerExecutor:
        """For `def` handlers. Those with process=True run on it too, since a child could not see the fake clock."""
        return ThreadExecutor(finish)

    def _handlers(self) -> dict[str, handlers.Handler]:
        found = handlers.handlers(self._config.registries, {}, ())
        for name, handler in found.items():
            settings = replace(handler.settings, retry=replace(handler.settings.retry, jitter=0))
            found[name] = replace(handler, settings=settings)
            if self._eager and (flow := handler.flow) and flow.batch:  # nobody is going to move the clock
                found[name] = replace(found[name], flow=replace(flow, batch=replace(flow.batch, wait=0)))
        return found

    def _check_open(self) -> Backend:
        if self._backend is None:
            raise ConfigError("a Sandbox works only inside its `with` block")
        return self._backend

    def _notice(self, event: Event) -> None:
        # A failure of the store is raised whatever the test asked for: a worker would wait it out.
        wanted = self._raise_errors or event.name == "worker.disconnected"
        if not (wanted and event.exception and self._engine):
            return
        handler = self._handlers().get(event.task or "")
        if not isinstance(event.exception, (Cancel, *(handler.task._expected_errors if handler else ()))):
            self._raised.append(event.exception)
            self._engine.stop()
