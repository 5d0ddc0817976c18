"""Reads that the client has no method for."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Concatenate, ParamSpec, TypeVar

from towline._client.client import Client
from towline._common import clock
from towline._db.contract import Op
from towline._store.contract import StoreTransaction

P = ParamSpec("P")
T = TypeVar("T")


def read(client: Client, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    return client._do(client._core.read(None, op, *args, **kwargs))


def now(client: Client) -> datetime:
    """By the store's clock, which is the one that stamped the jobs."""
    return clock.to_datetime(read(client, lambda db: db.now()))
