"""What takes the place of the broker: messages become jobs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Final

from celery.app.amqp import AMQP
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.exceptions import OperationalError
from msgspec.structs import replace

from towline._common import clock
from towline._common.checks import check_name, check_text
from towline._common.errors import SchemaError, StoreError
from towline._tasks import codec
from towline._tasks.call import KEY_CHARACTERS
from towline._tasks.step import Step
from towline.celery import _internals, _messages, _settings, _store
from towline.celery._access import Store

#: An option that `send_task` adds to say that the caller gave no id.
NEW_ID: Final = "towline_new_id"
_PROPERTIES: Final = ("app_id", "message_id", "timestamp", "type", "user_id")

_open: Final[ContextVar[Producer | None]] = ContextVar("towline.celery.producer", default=None)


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
        if expires := headers.get("expires"):
            headers = headers | {"expires": self._expiry(expires)}
        message = _messages.Message(body[0], body[1], headers, body[2], delivery)
        hidden = bool(options.get("argsrepr") or options.get("kwargsrepr"))
        text = _messages.encode(message, options["serializer"], options.get("compression"), hidden)
        codec.check_size(text, self.store.max_payload, f"the message of {name}")
        part = _settings.partition(app, _internals.known_task(app, name))
        return Step(name, text, queue, _settings.priority(app, priority), part, delay=_delay(app, headers.get("eta")))

    def _expiry(self, expires: str) -> str:
        """Celery counts it from the real time. In a sandbox it is made as far from the fake time."""
        fake_now, run = self.store.fake_now, self.store.run
        if fake_now is None or (run and run.expires == expires):
            return expires
        try:
            return (fake_now + (instant(self.store.app, expires) - datetime.now(UTC))).isoformat()
        except OverflowError:  # as for `datetime.max`
            return expires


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
