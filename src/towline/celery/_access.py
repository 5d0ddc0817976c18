"""How an application reaches its store: with which client, and in which transaction."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar

from towline._client.backend import Backend
from towline._client.client import Client
from towline._client.core import Core
from towline._common import clock
from towline._common.defaults import MAX_PAYLOAD
from towline._common.errors import ConfigError
from towline._db.contract import Op
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._worker import ambient
from towline.celery import _run, _settings, _store

P = ParamSpec("P")
T = TypeVar("T")


class Store:
    """An application's way to its store."""

    def __init__(self, app: Any) -> None:
        self.app = app

    @property
    def client(self) -> Client:
        return ambient.client() if ambient.client and not self._url else self._own

    @property
    def is_named(self) -> bool:
        return _has_store(self.client._core)

    @property
    def lifetime(self) -> int | None:
        return None if (seconds := _settings.keep(self.app)) is None else clock.micros(seconds)

    @property
    def run(self) -> _run.TaskRun | None:
        """The attempt of one of this application's tasks that the caller is in."""
        run = _run.current.get()
        return run if run and run.store is self else None

    @property
    def max_payload(self) -> int:
        return run.ctx._attempt.host.max_payload if (run := self.run) else self.client._core.max_payload

    @property
    def fake_now(self) -> datetime | None:
        """The time on the sandbox's clock, in a sandbox."""
        fake = self._client_here()._core.backend.store.clock
        return clock.to_datetime(fake()) if fake else None

    def meta(self) -> dict[str, str] | None:
        return self.client._core.current_meta()

    def read(self, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        client = self._client_here()
        return client._do(client._core.read(None, op, *args, **kwargs))

    def write(self, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        client = self._client_here()
        return client._do(client._core.write(None, op, *args, **kwargs))

    def save(self, writes: _store.Writes, tx: object = None) -> None:
        if (run := self.run) and run.holding:
            return run.writes.extend(writes)
        if run and run.has_transaction and tx is None and not writes.states:
            return run.in_transaction.extend(writes)
        if run and tx is None and not writes.states:
            tx = run.once_tx
        client = self._client_here()
        alone = tx is None and len(writes.sends) == 1 and writes.sends[0].new_id
        inline_notify = client._core.backend.notifier.inline_notify() if alone else None
        client._do(client._core.write(tx, _store.save, writes, self.lifetime, self.meta(), inline_notify))

    def close(self) -> None:
        if "_own" in vars(self):
            self._own.close()

    @cached_property
    def idle_connection(self) -> Any:
        """Celery expects a producer to have one."""
        return self.app.connection_for_write()

    @cached_property
    def _url(self) -> str | None:
        url: str | None = self.app.conf.get("towline_url")
        return url

    @cached_property
    def _own(self) -> Client:
        client, max_payload = Client(), self.app.conf.get("towline_max_payload") or MAX_PAYLOAD
        client._core = _Core(self._url, None, (), None, max_payload, is_async=False)
        return client

    def _client_here(self) -> Client:
        """A task uses its worker's store, however that was named. Django's client also knows of `atomic()`."""
        client, run = self.client, self.run
        return run.ctx.client if run and client is vars(self).get("_own") else client


class _Core(Core):
    def own_backend(self) -> Backend:
        if not _has_store(self):
            raise ConfigError(
                'this Celery application has no store: give it the setting towline_url, add "towline.django" to '
                "Django's INSTALLED_APPS, or set TOWLINE_URL, for example to sqlite:///jobs.db"
            )
        return super().own_backend()


def _has_store(core: Core) -> bool:
    return bool(core.names_a_store or os.environ.get("TOWLINE_URL"))
