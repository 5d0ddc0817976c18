"""Choosing the notifier for a store, and finding out whether it works."""

from __future__ import annotations

import importlib.util
import pkgutil
from dataclasses import replace
from typing import TYPE_CHECKING

from towline._common.errors import ConfigError
from towline._db.address import MEMORY, Address, parse
from towline._db.extras import require
from towline._notify.local import LocalNotifier, Silent
from towline._notify.remote import RemoteNotifier

if TYPE_CHECKING:
    from towline._notify.contract import Notifier
    from towline._notify.transport import Transport

_TRANSPORTS = {
    "postgres": "towline._store.postgres.notify:PostgresTransport",
    "redis": "towline._store.redis.notify:RedisTransport",
    "nats": "towline._notify.nats:NatsTransport",
}
_SCHEMES = ("postgres", "postgresql", "redis", "rediss", "valkey", "valkeys", "nats", "tls")
_CHOICES = "it must be a redis://, nats:// or postgresql:// URL, False for polling alone, or None for the default"


def notifier_for(address: Address, notify: str | bool | None) -> Notifier:
    """The notifier for the store at `address`. Making one does no I/O and imports no driver."""
    if notify is False:
        return Silent()
    if notify is not None and notify is not True:
        return RemoteNotifier(address, _chosen(notify, address.namespace))
    if address.kind in ("postgres", "redis"):
        return RemoteNotifier(address, _transport(address.kind, address), carried=address.kind == "postgres")
    if address.kind == "sqlite" and address.database != MEMORY:
        from towline._store.sqlite.notify import SqliteNotifier

        return SqliteNotifier(address)
    return LocalNotifier(address)


async def probe(notifier: Notifier, timeout: float) -> float | None:
    """The seconds that a wake-up takes to come back by the way that other processes hear it. None if it does not."""
    import asyncio

    if not isinstance(notifier, LocalNotifier):
        return None
    try:
        async with asyncio.timeout(timeout):
            return await notifier.round_trip()
    except Exception:  # Each library has its own errors, and here they all mean the same.
        return None


def _parse(notify: object, namespace: str) -> tuple[str, Address]:
    scheme, separator, rest = notify.strip().partition("://") if isinstance(notify, str) else ("", "", "")
    family = scheme.lower().partition("+")[0]
    if not separator or family not in _SCHEMES:
        raise ConfigError(_CHOICES)
    is_nats = family in ("nats", "tls")
    server = parse(f"{'redis' if is_nats else scheme}://{rest}")  # NATS is no store, but its URL has the same parts.
    if "namespace=" in rest and server.namespace != namespace:
        raise ConfigError("wake-ups use the store's namespace, so remove `namespace` from this URL")
    url = f"{scheme.lower()}://{server.url.partition('://')[2]}"
    return "nats" if is_nats else server.kind, replace(server, url=url, namespace=namespace)


def _transport(kind: str, server: Address) -> Transport:
    transport: Transport = pkgutil.resolve_name(_TRANSPORTS[kind])(server)
    return transport


def _chosen(notify: object, namespace: str) -> Transport:
    try:
        transport = _transport(*_parse(notify, namespace))
        if importlib.util.find_spec(transport.library.partition(".")[0]) is None:
            require(transport.library, transport.extra)
    except ConfigError as error:
        raise ConfigError(f"notify: {error}") from None
    return transport
