"""The worker as users hold it, and the ways of running it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import inspect
import itertools
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Final, Self, Unpack

from towline._client.async_client import AsyncClient
from towline._client.client import Client
from towline._common import defaults
from towline._common.checks import check_count, check_flag, check_name, check_queue
from towline._common.clock import Duration, seconds
from towline._common.errors import ConfigError, warn
from towline._common.text import brief
from towline._db import green
from towline._jobs.events import Listener, check_listeners
from towline._tasks.middleware import Middleware, check_middleware
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._tasks.settings import RunOptions, check_options
from towline._worker import breakpoints, logs, process_state
from towline._worker.config import Config
from towline._worker.engine import Engine
from towline._worker.handlers import handlers as resolve_handlers

_RECOVERY: Final = Retry(max_attempts=None, delay=0.1, max_delay=5, jitter=0.3)


class Worker:
    """Runs the tasks of `registries`, on the store that `client` names, over connections of its own.

    `concurrency` jobs run at once, from `queues` or from all. On `stop` it waits `shutdown_timeout` for them.
    `poll_interval` is how often it looks for jobs that no wake-up announced, and `next_job_delay` rests a slot
    between jobs. It renews its leases every `heartbeat_interval`, or sooner if a lease is short, and with `reap`
    recovers lost workers' jobs every `reap_interval`. `recovery` gives its delays while the store fails.
    With `prefetch` it claims short jobs ahead of its free slots. Other keywords are defaults for its tasks.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        *registries: Registry,
        concurrency: int = defaults.CONCURRENCY,
        queues: Iterable[str] | None = None,
        id: str | None = None,
        shutdown_timeout: Duration = defaults.SHUTDOWN_TIMEOUT,
        poll_interval: Duration | None = None,
        next_job_delay: Duration = 0,
        heartbeat_interval: Duration = defaults.HEARTBEAT_INTERVAL,
        reap: bool = True,
        reap_interval: Duration = defaults.REAP_INTERVAL,
        recovery: Retry = _RECOVERY,
        require_middleware: Iterable[Middleware[Any]] = (),
        listeners: Iterable[Listener] = (),
        prefetch: bool = False,
        **task_defaults: Unpack[RunOptions],
    ) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise ConfigError(f"a Worker takes a Client or an AsyncClient first, not a {type(client).__name__}")
        if not registries or not all(isinstance(each, Registry) for each in registries):
            raise ConfigError("a Worker takes one or more registries after its client: Worker(client, tasks)")
        if not isinstance(recovery, Retry):
            raise ConfigError(f"recovery must be a Retry, not {brief(recovery)}")
        if recovery.give_up_on or recovery.only_on or recovery.max_attempts not in (None, Retry().max_attempts):
            warn("a worker never gives up on its store, so recovery ignores max_attempts, give_up_on and only_on")
        if queues is not None:
            queues = [
                check_queue(name, "a queue", ConfigError) for name in ([queues] if isinstance(queues, str) else queues)
            ]
            if not queues:
                raise ConfigError("queues is empty, so the worker could run nothing; leave it out to serve all queues")
        if misplaced := task_defaults.keys() & {"queue", "priority", "expires"}:
            raise ConfigError(
                f"a job's {misplaced.pop()} is fixed as it is enqueued; set it on the task or the registry"
            )
        self._config = Config(
            client=client._core,
            registries=list(dict.fromkeys(registries)),
            concurrency=check_count(concurrency, "concurrency"),
            queues=queues,
            id=None if id is None else check_name(id, "a worker's id", ConfigError),
            shutdown_timeout=seconds(shutdown_timeout, "shutdown_timeout"),
            poll_interval=None if poll_interval is None else seconds(poll_interval, "poll_interval", zero=False),
            next_job_delay=seconds(next_job_delay, "next_job_delay"),
            prefetch=check_flag(prefetch, "prefetch"),
            heartbeat_interval=seconds(heartbeat_interval, "heartbeat_interval", zero=False),
            reap=check_flag(reap, "reap"),
            reap_interval=seconds(reap_interval, "reap_interval", zero=False),
            recovery=recovery,
            require_middleware=check_middleware(require_middleware, "require_middleware"),
            listeners=check_listeners(listeners),
            task_defaults=check_options(task_defaults, "a Worker", also=inspect.signature(Worker).parameters),
        )
        self._engine: Engine | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop_asked = self._has_run = False
        self._embedded: Any = None
        self._new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop

    @property
    def healthy(self) -> bool:
        """Whether it is running and can do work: its loop turns, the store answers, and not every slot is stuck."""
        return self._why_unhealthy() is None

    def run(self, *, burst: bool = False) -> None:
        """Block until stopped or, with `burst`, until nothing that it can run is pending or running.

        In the main thread, SIGINT and SIGTERM start the drain, and a second signal ends it at once.
        """
        with self._signals():
            self._run_on_new_loop(burst=burst)

    async def serve(self, *, burst: bool = False) -> None:
        """`run` on the caller's loop, without signal handlers. Cancelling it hands its jobs back at once."""
        await self._serve(burst=burst)

    def stop(self) -> None:
        """Start the drain. Safe from any thread.

        Before the first run it makes that run return at once. After a run has ended it does nothing.
        """
        if self._engine or not self._has_run:
            self._stop(hurry=False)

    async def __aenter__(self) -> Self:
        entered = asyncio.get_running_loop().create_future()

        def enter() -> None:
            if not entered.done():
                entered.set_result(None)

        self._stop_asked = False
        serving = asyncio.create_task(self._serve(on_started=enter, on_outage=enter))
        try:
            await asyncio.wait([entered, serving], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            serving.cancel()
            raise
        if serving.done():
            serving.result()
        self._embedded = serving
        return self

    async def __aexit__(self, *exception: object) -> None:
        if not self._embedded.done():
            self.stop()
        await self._embedded

    def __enter__(self) -> Self:
        entered, ended = threading.Event(), concurrent.futures.Future[None]()
        ended.add_done_callback(lambda _: entered.set())

        def work() -> None:
            try:
                self._run_on_new_loop(on_started=entered.set, on_outage=entered.set)
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        self._stop_asked = False
        threading.Thread(target=work, name="towline-worker", daemon=True).start()
        try:
            entered.wait()
        except BaseException:  # interrupted, so nobody would ever stop it
            self._stop(hurry=True)
            raise
        if ended.done():
            ended.result()
        self._embedded = ended
        return self

    def __exit__(self, *exception: object) -> None:
        if engine := self._engine:
            self.stop()
            # A resource that hangs as it closes holds the worker's thread, but must not hold this one.
            overdue = engine.host.resources.overdue
            concurrent.futures.wait([self._embedded, overdue], return_when=concurrent.futures.FIRST_COMPLETED)
            if overdue.done() and not concurrent.futures.wait([self._embedded], timeout=1).done:
                return
        self._embedded.result()

    def _why_unhealthy(self) -> str | None:
        engine = self._engine
        return engine.health.problem() if engine else "it is not running"

    async def _serve(
        self,
        *,
        burst: bool = False,
        on_started: Callable[[], None] = lambda: None,
        on_outage: Callable[[], None] = lambda: None,
        owns_process: bool = False,
    ) -> None:
        """`on_started` is called before the first claim, and `on_outage` if it must first wait for the store."""
        if self._engine:
            raise ConfigError("this worker is already running; make another Worker to run two")
        green.refuse_if_patched()
        config = self._config
        backend = config.client.backend  # held, since a store in ":memory:" lasts only as long as it does
        handlers = resolve_handlers(config.registries, config.task_defaults, config.require_middleware)
        with breakpoints.refused():  # threads take their context from here, and coroutines from `serve`
            engine = Engine(config, backend.twin(), handlers)
        self._loop, self._engine = asyncio.get_running_loop(), engine
        try:
            if self._stop_asked:
                engine.stop()
            if await engine.open(None if burst else on_outage):
                engine.dispatcher.directory = process_state.WorkingDirectory() if owns_process else None
                with breakpoints.refused():
                    await engine.serve(burst=burst, on_started=on_started)
        except Exception as error:
            if engine.waited_for_store:  # whoever embeds it has gone on, and sees the error only as it leaves the block
                logs.logger.error("the worker cannot start: %s", error)
            raise
        finally:
            try:
                await engine.close()
            finally:
                self._has_run, self._engine, self._loop, self._stop_asked = True, None, None, False

    def _run_on_new_loop(self, **options: Any) -> None:
        """The options are those of `_serve`."""
        green.refuse_if_patched()
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigError("run() blocks, and this thread has an event loop; use `await worker.serve()`")
        # Not asyncio.run, which would wait for ever on a handler that ignores its cancellation.
        loop = self._new_loop()
        owns_process = threading.current_thread() is threading.main_thread()
        printing = process_state.printing_at_once if owns_process else nullcontext
        serving = loop.create_task(self._serve(owns_process=owns_process, **options))
        serving.add_done_callback(lambda _: loop.stop())
        try:
            while not serving.done():
                # asyncio throws these out of the loop when any task raises one, also a task that a handler started.
                with suppress(SystemExit, KeyboardInterrupt), printing():
                    loop.run_forever()
            serving.result()
        finally:
            for task in (left := asyncio.all_tasks(loop)):
                task.cancel()
            with suppress(RuntimeError):  # a stop was still on its way
                loop.run_until_complete(asyncio.wait([*left, loop.create_task(loop.shutdown_asyncgens())], timeout=0.2))
            loop.close()

    def _stop(self, *, hurry: bool) -> None:
        self._stop_asked = True
        if (loop := self._loop) and (engine := self._engine):
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(lambda: engine.stop(hurry=hurry))

    def _signals(self) -> AbstractContextManager[None]:
        if threading.current_thread() is not threading.main_thread():
            return nullcontext()
        stops, earlier = [signal.SIGINT, signal.SIGTERM], itertools.count()
        # Left to its default, a hang-up would kill the process and strand its jobs for a lease. It asks for new code,
        # so however often it comes it cuts no job short.
        return process_state.handling(
            [*stops, *process_state.hang_up_if_fatal()],
            lambda number, _: self._stop(hurry=number in stops and next(earlier) > 0),
        )
