"""The worker as users hold it, and the ways of running it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import inspect
import itertools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final, Self, Unpack

from towline._client.async_client import AsyncClient
from towline._client.client import Client
from towline._common.clock import Duration, seconds
from towline._common.errors import ConfigError
from towline._common.text import brief, check_name
from towline._jobs.events import Listener, check_listeners
from towline._tasks.middleware import Middleware, check_middleware
from towline._tasks.registry import Registry
from towline._tasks.retry import Retry
from towline._tasks.settings import RunOptions, check_options
from towline._worker.config import Config
from towline._worker.engine import Engine
from towline._worker.loop import Until

_RECOVERY: Final = Retry(max_attempts=None, delay=0.1, max_delay=5, jitter=0.3)


class Worker:
    """Runs the tasks of `registries`, on the store that `client` names, over connections of its own.

    `concurrency` jobs run at once, from `queues` or from all. On `stop` it waits `shutdown_timeout` for them.
    `poll_interval` is how often it looks for jobs that no wake-up announced, and `next_job_delay` rests a slot
    between jobs. It renews its leases every `heartbeat_interval`, or sooner if a lease is short, and with `reap`
    recovers lost workers' jobs every `reap_interval`. `recovery` gives its delays while the store fails.
    Other keywords are defaults for its tasks.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        *registries: Registry,
        concurrency: int = 10,
        queues: Iterable[str] | None = None,
        id: str | None = None,
        shutdown_timeout: Duration = 25,
        poll_interval: Duration | None = None,
        next_job_delay: Duration = 0,
        heartbeat_interval: Duration = 5,
        reap: bool = True,
        reap_interval: Duration = 5,
        recovery: Retry = _RECOVERY,
        require_middleware: Iterable[Middleware[Any]] = (),
        listeners: Iterable[Listener] = (),
        **task_defaults: Unpack[RunOptions],
    ) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise ConfigError(f"a Worker takes a Client or an AsyncClient first, not a {type(client).__name__}")
        if not registries or not all(isinstance(each, Registry) for each in registries):
            raise ConfigError("a Worker takes one or more registries after its client: Worker(client, tasks)")
        if isinstance(concurrency, bool) or not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigError(f"concurrency must be a whole number from 1 up, not {brief(concurrency)}")
        if not isinstance(reap, bool):
            raise ConfigError(f"reap must be True or False, not {brief(reap)}")
        if not isinstance(recovery, Retry):
            raise ConfigError(f"recovery must be a Retry, not {brief(recovery)}")
        if queues is not None:
            queues = [
                check_name(name, "a queue", ConfigError) for name in ([queues] if isinstance(queues, str) else queues)
            ]
            if not queues:
                raise ConfigError("queues is empty, so the worker could run nothing; leave it out to serve all queues")
        if misplaced := task_defaults.keys() & {"queue", "priority"}:
            raise ConfigError(
                f"a job's {misplaced.pop()} is fixed as it is enqueued; set it on the task or the registry"
            )
        self._config = Config(
            client=client._core,
            registries=list(dict.fromkeys(registries)),
            concurrency=concurrency,
            queues=queues,
            id=None if id is None else check_name(id, "a worker's id", ConfigError),
            shutdown_timeout=seconds(shutdown_timeout, "shutdown_timeout"),
            poll_interval=None if poll_interval is None else seconds(poll_interval, "poll_interval", zero=False),
            next_job_delay=seconds(next_job_delay, "next_job_delay"),
            heartbeat_interval=seconds(heartbeat_interval, "heartbeat_interval", zero=False),
            reap=reap,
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
        """Whether it is running, its loop is turning and the store answers."""
        engine = self._engine
        return engine is not None and engine.healthy

    def run(self, *, burst: bool = False) -> None:
        """Block until stopped or, with `burst`, until nothing that it can run is pending or running.

        In the main thread, SIGINT and SIGTERM start the drain, and a second signal ends it at once.
        """
        with self._signals():
            self._run_on_new_loop(Until.DRAINED if burst else Until.STOPPED)

    async def serve(self, *, burst: bool = False) -> None:
        """`run` on the caller's loop, without signal handlers. Cancelling it hands its jobs back at once."""
        await self._serve(Until.DRAINED if burst else Until.STOPPED)

    def stop(self) -> None:
        """Start the drain. Safe from any thread.

        Before the first run it makes that run return at once. After a run has ended it does nothing.
        """
        if self._engine or not self._has_run:
            self._stop(hurry=False)

    async def __aenter__(self) -> Self:
        started = asyncio.get_running_loop().create_future()
        self._stop_asked = False
        serving = asyncio.create_task(self._serve(Until.STOPPED, lambda: started.set_result(None)))
        try:
            await asyncio.wait([started, serving], return_when=asyncio.FIRST_COMPLETED)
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
        started: concurrent.futures.Future[None] = concurrent.futures.Future()
        ended: concurrent.futures.Future[None] = concurrent.futures.Future()

        def work() -> None:
            try:
                self._run_on_new_loop(Until.STOPPED, lambda: started.set_result(None))
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        self._stop_asked = False
        threading.Thread(target=work, name="towline-worker", daemon=True).start()
        try:
            concurrent.futures.wait([started, ended], return_when=concurrent.futures.FIRST_COMPLETED)
        except BaseException:  # interrupted, so nobody would ever stop it
            self._stop(hurry=True)
            raise
        if ended.done():
            ended.result()
        self._embedded = ended
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._embedded.done():
            self.stop()
        self._embedded.result()

    async def _serve(self, until: Until, started: Callable[[], None] = lambda: None) -> None:
        if self._engine:
            raise ConfigError("this worker is already running; make another Worker to run two")
        backend = self._config.client.backend  # held, since a store in ":memory:" lasts only as long as it does
        engine = Engine(self._config, backend.twin())
        self._loop, self._engine = asyncio.get_running_loop(), engine
        try:
            if self._stop_asked:
                engine.stop()
            await engine.open()
            started()
            await engine.serve(until)
        finally:
            try:
                await engine.close()
            finally:
                self._has_run, self._engine, self._loop, self._stop_asked = True, None, None, False

    def _run_on_new_loop(self, until: Until, started: Callable[[], None] = lambda: None) -> None:
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigError("run() blocks, and this thread has an event loop; use `await worker.serve()`")
        # Not asyncio.run, which would wait for ever on a handler that ignores its cancellation.
        loop = self._new_loop()
        serving = loop.create_task(self._serve(until, started))
        serving.add_done_callback(lambda _: loop.stop())
        try:
            while not serving.done():
                # asyncio throws these out of the loop when any task raises one, also a task that a handler started.
                with suppress(SystemExit, KeyboardInterrupt):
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

    @contextmanager
    def _signals(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = itertools.count()
        previous = {number: signal.signal(number, lambda *_: self._stop(hurry=next(earlier) > 0)) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
