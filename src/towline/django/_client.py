"""The project's client, which works on Django's connection and opens none of its own to the store."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Final, TypeVar

from asgiref.sync import AsyncToSync, sync_to_async
from django.apps import apps
from django.db import connections
from django.utils.module_loading import import_string

from towline._client.async_client import AsyncClient
from towline._client.backend import Backend
from towline._client.client import Client
from towline._client.core import Core, Run
from towline._common.defaults import MAX_PAYLOAD
from towline._common.errors import ConfigError
from towline._db.address import MEMORY
from towline._db.contract import Op, Pool
from towline._db.runner import drive, on_a_loop
from towline._ops import schema
from towline._ops.transactions import transact
from towline.django import _settings
from towline.django._connections import DjangoPool, open_transaction

T = TypeVar("T")


class _ProjectBackend(Backend):
    migrate_command = "manage.py migrate"


class DjangoBackend(_ProjectBackend):
    def twin(self) -> Backend:
        """The backend for a worker, which opens connections of its own."""
        if self.address.database == MEMORY:
            raise ConfigError(
                "a worker cannot reach a SQLite database that is in memory: use towline.django.TestCase, "
                "or give the database a file (for tests, in its TEST['NAME'])"
            )
        return _ProjectBackend(_settings.address(find_socket=True), self.notify, self.store.clock)


class _Core(Core):
    _database: object = None
    #: Each new backend's `eager`.
    eager: Callable[[Any, bool], Op[None]] | None = None

    def configure(self) -> None:
        given = _settings.read()
        listeners = [imported(each) for each in given["LISTENERS"]]
        self.disconnect()
        checked = Core(None, given["NOTIFY"], listeners, imported(given["META"]), given["MAX_PAYLOAD"], is_async=False)
        self.notify, self.listeners = checked.notify, checked.listeners
        self.meta, self.max_payload = checked.meta, checked.max_payload

    def disconnect(self) -> None:
        if backend := self.detach():
            backend.close()

    @property
    def names_a_store(self) -> bool:
        return True

    def own_backend(self) -> Backend:
        backend = self._own
        database = connections[_settings.alias()].settings_dict["NAME"]
        if backend is None or database != self._database:  # the test runner changes it
            if not apps.is_installed("towline.django"):
                raise ConfigError('add "towline.django" to INSTALLED_APPS')
            self.disconnect()
            # A connection for wake-ups would keep the test database from being dropped.
            notify = False if _settings.under_test() and self.notify is None else self.notify
            backend = self._own = DjangoBackend(_settings.address(), notify)
            self._database, backend.eager = database, self.eager
        return backend

    def pool(self, backend: Backend, *, writes: bool) -> Pool:
        return DjangoPool(backend.store, atomic=writes) if self._is_djangos(backend) else backend.pool

    def open_transaction(self) -> object:
        return open_transaction() if self._is_djangos(self.backend) else None

    def _is_djangos(self, backend: Backend) -> bool:
        """False while a `Sandbox` has pointed this client at another database."""
        return isinstance(backend, DjangoBackend) or backend.address.database == self.own_backend().address.database

    def _check_schema(self, backend: Backend, caller_tx: Any) -> Op[None]:
        store = replace(backend.store, self_migrating=False)  # not even on SQLite: that is the migration's job
        work = transact(store, schema.check, store, command=_ProjectBackend.migrate_command)
        backend.schema = yield Run(self.pool(backend, writes=False).run, work)


def imported(value: Any) -> Any:
    return import_string(value) if isinstance(value, str) else value


class _Pause(BaseException):
    """Suspends an operation that wants to sleep, so that it sleeps on the event loop and not in Django's thread."""


def _perform(request: Any) -> Any:
    if isinstance(request, Run):
        return request.run(request.work)
    raise _Pause(request.seconds)


def _advance(op: Op[T]) -> T | _Pause:
    try:
        return drive(op, _perform)
    except _Pause as pause:
        return pause


class _AsyncClient(AsyncClient):
    """Async code reaches the ORM through Django's thread, so its operations run there, on that thread's connection."""

    async def _do(self, op: Op[T]) -> T:
        while isinstance(result := await sync_to_async(_advance)(op), _Pause):
            await asyncio.sleep(result.args[0])
        return result  # type: ignore[return-value, unused-ignore]


class _ClientForAnyThread(Client):
    """Django refuses to query on an event loop's thread, where Celery's `delay` has always been allowed to block."""

    def _do(self, op: Op[T]) -> T:
        if not on_a_loop() or os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
            return super()._do(op)
        work = partial(super()._do, op)
        if _settings.under_test():
            work = partial(_on_the_tests_thread, work, getattr(AsyncToSync.executors, "current", None))
        # Not on Django's own thread, which may be waiting for the loop that this blocks.
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(contextvars.copy_context().run, work).result()
            finally:
                thread.submit(connections.close_all)


def _on_the_tests_thread(work: Callable[[], T], executor: object) -> T:
    """Only that thread is in the test's transaction. It is reached through a new loop, which eager mode may need."""
    AsyncToSync.executors.current = executor  # asgiref does not pass this on to a thread that it did not start
    result: T = asyncio.run(sync_to_async(work)())
    return result


core: Final = _Core(None, None, (), None, MAX_PAYLOAD, is_async=False)
#: A `Client` on Django's connection: what it writes inside an `atomic()` commits with that block.
client: Final[Client] = Client()
#: The same as an `AsyncClient`.
async_client: Final[AsyncClient] = _AsyncClient()
#: The same for Celery.
any_thread_client: Final[Client] = _ClientForAnyThread()
client._core = async_client._core = any_thread_client._core = core
