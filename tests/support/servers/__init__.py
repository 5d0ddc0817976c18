"""Throwaway servers, run from installed binaries on loopback ports.

    with Postgres(durable=True, settings={"max_connections": 20}) as server:
        ...  # use server.url
        server.crash()
        server.start()  # the same port and the same data

Leaving the block kills the server and deletes its data. `Postgres(version="oldest")` or `"newest"` picks a version
from `tests.support.versions`.
"""

from tests.support.servers.mysql import MariaDB, MySQL
from tests.support.servers.nats import Nats
from tests.support.servers.postgres import PgBouncer, Postgres
from tests.support.servers.redis import Redis, RedisCluster, RedisSentinel, Valkey

__all__ = ["MariaDB", "MySQL", "Nats", "PgBouncer", "Postgres", "Redis", "RedisCluster", "RedisSentinel", "Valkey"]
