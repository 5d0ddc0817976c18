"""What takes the place of the broker: messages become jobs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Concatenate, Final, ParamSpec, TypeVar

from celery.app.amqp import AMQP
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.exceptions import OperationalError
from msgspec.structs import replace

from towline._client.backend import Backend
from towline._client.client import Client
from towline._client.core import Core
from towline._common import clock
from towline._common.defaults import MAX_PAYLOAD
from towline._common.errors import ConfigError, SchemaError, StoreError
from towline._common.text import check_name, check_text
from towline._db.contract import Op
from towline._ops.transactions import LockedJobs
from towline._store.contract import StoreTransaction
from towline._tasks import codec
from towline._tasks.call import KEY_CHARACTERS, check_meta
from towline._tasks.step import Step
from towline._worker import ambient
from towline.celery import _internals, _messages, _run, _settings, _store

P = ParamSpec("P")
T = TypeVar("T")

#: An option that `send_task` adds to say that the caller gave no id.
NEW_ID: Final = "towline_new_id"
_PROPERTIES: Final = ("app_id", "message_id", "timestamp", "type", "user_id")

_open: Final[ContextVar[Producer | None]] = ContextVar("towline.celery.producer", default=None)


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
    def run(self) -> _run.Run | None:
        """The attempt of one of this application's tasks that the caller is in."""
        run = _run.current.get()
        return run if run and run.store is self else None

    @property
    def max_payload(self) -> int:
        return run.ctx._attempt.host.max_payload if (run := self.run) else self.client._core.max_payload

    def meta(self) -> dict[str, str] | None:
        source = self.client._core.meta
        return check_meta(meta) if source and (meta := source()) else None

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


class Amqp(AMQP):  # type: ignore[misc]
    @cached_property
    def create_task_message(self) -> Any:
        return self.as_task_v2  # whatever `task_protocol` says


class Producer:
    """Stands in for kombu's. Celery holds one while it sends a group, so the group is stored as a whole."""

    serializer = None

    def __init__(self, store: Store, tx: object) -> None:
        self.store, self.tx, self.connection = store, tx, store.idle_connection
        self.channel = self.connection
        self.writes = _store.Writes()

    def publish(self, body: Any, *, headers: dict[str, Any], **options: Any) -> None:
        if "task" not in headers:  # an event, for a monitor that cannot be listening
            return
        if (tx := options.get("tx")) is not None:
            self.tx = tx
        task_id = check_text(str(headers["id"]), "a task's id", KEY_CHARACTERS)
        step, run = self._step(body, headers, options), self.store.run
        if run and task_id == run.task_id:
            if run.resent:  # a task may call `retry(throw=False)` for each of several items
                run.writes.sends.append(_store.Send(task_id, run.resent))
            run.resent = step
        else:
            self.writes.sends.append(_store.Send(task_id, step, options.get(NEW_ID, False)))

    def flush(self) -> None:
        # A chord waits in its first member's queue, which some worker must serve.
        queue = self.writes.sends[0].step.queue if self.writes.sends else self.store.app.conf.task_default_queue
        self.writes.chords = [_store.Chord(ids, replace(step, queue=queue)) for ids, step in self.writes.chords]
        try:
            if self.writes:
                self.store.save(self.writes, self.tx)
        except SchemaError:
            raise
        except StoreError as error:  # what callers catch when the broker is down
            raise OperationalError(str(error)) from error

    def _step(self, body: Any, headers: dict[str, Any], options: dict[str, Any]) -> Step:
        app, name = self.store.app, check_name(headers["task"], "a task's name")
        exchange, key, priority = options["exchange"], options["routing_key"], options.get("priority")
        exchange = getattr(exchange, "name", exchange)
        queue = check_name(_settings.queue_for(app, exchange, key, options.get("declare")), "a queue's name")
        delivery = {"exchange": exchange, "routing_key": key} if exchange else {}
        if priority is not None:
            delivery["priority"] = priority
        if properties := {name: options[name] for name in _PROPERTIES if name in options}:
            delivery["properties"] = properties
        message = _messages.Message(body[0], body[1], headers, body[2], delivery)
        hidden = bool(options.get("argsrepr") or options.get("kwargsrepr"))
        text = _messages.encode(message, options["serializer"], options.get("compression"), hidden)
        codec.check_size(text, self.store.max_payload, f"the message of {name}")
        part = _settings.partition(app, _internals.known_task(app, name))
        return Step(name, text, queue, _settings.priority(app, priority), part, delay=_delay(app, headers.get("eta")))


@contextmanager
def producing(store: Store, tx: object = None) -> Iterator[Producer]:
    """What is sent inside the outermost of these blocks is stored as it ends, all or none."""
    outer = _open.get()
    if outer and outer.store is store and tx is None:
        yield outer
        return
    token = _open.set(producer := Producer(store, tx))
    try:
        yield producer
    finally:
        _open.reset(token)
    producer.flush()


def instant(app: Any, text: str) -> datetime:
    """The time in a header."""
    moment: datetime = maybe_make_aware(maybe_iso8601(text), app.timezone)
    return moment


def _delay(app: Any, eta: str | None) -> int:
    """A delay and not an instant, so that a countdown is right whatever the store's clock says."""
    return clock.micros(max((instant(app, eta) - datetime.now(UTC)).total_seconds(), 0)) if eta else 0
