"""Choosing the notifier for a store, and finding out whether it works."""

from __future__ import annotations

import importlib.util
import pkgutil
from dataclasses import replace

from towline._common.errors import ConfigError
from towline._db.address import MEMORY, Address, parse
from towline._db.extras import require
from towline._notify.contract import Notifier
from towline._notify.notifier import LocalNotifier, ServerNotifier
from towline._notify.transport import Transport

_TRANSPORTS = {
    "postgres": "towline._store.postgres.notify:PostgresTransport",
    "redis": "towline._store.redis.notify:RedisTransport",
    "nats": "towline._notify.nats:NatsTransport",
}
_SCHEMES = ("postgres", "postgresql", "redis", "rediss", "valkey", "valkeys", "nats", "tls")
_CHOICES = "it must be a redis://, nats:// or postgresql:// URL, False for polling alone, or None for the default"


def notifier_for(store: Address, notify: str | bool | None) -> Notifier:
    """Making one does no I/O and imports no driver."""
    if notify is False:
        return Notifier()
    if notify is not None and notify is not True:
        try:
            return ServerNotifier(store, _transport_at(notify, store))
        except ConfigError as error:
            raise ConfigError(f"notify: {error}") from None
    if store.kind in _TRANSPORTS:
        transport = pkgutil.resolve_name(_TRANSPORTS[store.kind])(store)
        return ServerNotifier(store, transport, inline=store.kind == "postgres")
    if store.kind == "sqlite" and store.database != MEMORY:
        from towline._store.sqlite.notify import SqliteNotifier

        return SqliteNotifier(store)
    return LocalNotifier(store)


async def probe(notifier: Notifier, timeout: float) -> float | None:
    """The seconds that a wake-up takes to reach another process. None if it does not."""
    import asyncio

    try:
        async with asyncio.timeout(timeout):
            return await notifier.round_trip()
    except Exception:  # Each library has its own errors, and here they all mean the same.
        return None


def _transport_at(url: object, store: Address) -> Transport:
    namespace = store.namespace
    scheme, separator, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
    family = scheme.lower().partition("+")[0]
    if not separator or family not in _SCHEMES:
        raise ConfigError(_CHOICES)
    is_nats = family in ("nats", "tls")
    server = parse(f"{'redis' if is_nats else scheme}://{rest}")  # NATS is no store, but its URL has the same parts.
    if "namespace=" in rest.partition("?")[2] and server.namespace != namespace:
        raise ConfigError("wake-ups use the store's namespace, so remove `namespace` from this URL")
    server = replace(server, url=f"{scheme.lower()}://{server.url.partition('://')[2]}", namespace=namespace)
    if not (is_nats or server.has_password) and server.user and (server.kind, server.user) == (store.kind, store.user):
        server = replace(server, password_function=store.password_function)  # such as a way round the store's pooler
    transport: Transport = pkgutil.resolve_name(_TRANSPORTS["nats" if is_nats else server.kind])(server)
    if importlib.util.find_spec(transport.library) is None:
        require(transport.library, transport.extra)  # to raise its error, which says what to install
    return transport
