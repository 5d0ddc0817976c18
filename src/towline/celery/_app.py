"""The application. It is Celery's own, with its sending, its results and its remote control replaced."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NoReturn

import celery
import kombu

from towline._client.client import Client
from towline._common.errors import ConfigError
from towline._tasks.registry import Application, Registry
from towline.celery import _results, _sending, _settings
from towline.celery._access import Store


class Brokerless(celery.Celery):  # type: ignore[misc]
    """The parts of Celery's own interface that are replaced."""

    amqp_cls = "towline.celery._sending:Amqp"
    control_cls = "towline.celery._control:Control"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._towline = Store(self)
        super().__init__(*args, **kwargs)

    @property
    def _custom_task_cls_used(self) -> bool:
        """Celery 5.5 says so of every subclass, and then leaves out Django's task class, with its `delay_on_commit`."""
        return bool(self.task_cls != celery.Celery.task_cls)

    @_custom_task_cls_used.setter
    def _custom_task_cls_used(self, _: bool) -> None:
        pass

    @cached_property
    def backend(self) -> Any:
        """Celery's result backend, which here reads the jobs."""
        return _results.Backend(self)

    @cached_property
    def GroupResult(self) -> Any:
        return self.subclass_with_self(_results.GroupResult)

    def send_task(self, name: str, *args: Any, **options: Any) -> Any:
        """Celery's, with one more option: `tx`, the transaction to enqueue in."""
        if len(args) < 5 and not options.get("task_id"):  # the fifth is the id
            options[_sending.NEW_ID] = True
        return super().send_task(name, *args, **options)

    def producer_or_acquire(self, producer: object = None, *, tx: object = None) -> AbstractContextManager[Any]:
        """Whatever is sent inside this block is stored as it ends, all or none, and in `tx` if that is given."""
        return _sending.producing(self._towline, tx)

    default_producer = producer_or_acquire

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        """A connection to the broker at `url`. The application's own is never reached, so by default it is idle."""
        return super().connection_for_read(url, **options) if url else kombu.Connection("memory://")

    connection_for_write = connection_for_read

    def connection(self, hostname: str | None = None, *args: Any, **options: Any) -> Any:
        """As `connection_for_read`."""
        return super().connection(hostname, *args, **options) if hostname else self.connection_for_read()

    broker_connection = connection

    def close(self) -> None:
        """Close its connections to the store too."""
        self._towline.close()
        super().close()

    def Worker(self, *args: object, **options: object) -> NoReturn:
        """Refused, since Celery's own worker and beat would never be sent anything."""
        raise ConfigError("this application runs on Towline; start `towline worker MODULE:APP` for its worker and beat")

    Beat = Worker


class Celery(Brokerless, Application):
    """A Celery application whose tasks are Towline jobs, under their own names. It takes Celery's arguments.

    Its store is its `towline_url` setting, or Django's database if `towline.django` is installed, or `TOWLINE_URL`.
    """

    @property
    def client(self) -> Client:
        """A client on the application's store."""
        return self._towline.client

    @cached_property
    def registry(self) -> Registry:
        """Its tasks and its `beat_schedule`, for a `Worker` or a `Sandbox`. Reading it imports the tasks' modules."""
        from towline.celery._registry import build

        return build(self._towline)

    def _worker_defaults(self) -> dict[str, Any]:
        return {"concurrency": _settings.concurrency(self), "shutdown_timeout": math.inf}

    def _store_client(self) -> Client:
        return self.client
