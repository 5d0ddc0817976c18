"""Redis and Valkey. Each atomic piece of work is one Lua script, over keys that share the namespace's hash slot."""

from __future__ import annotations

from towline._db.address import Address
from towline._db.contract import Mode, Op, PoolSettings
from towline._store.contract import Clock
from towline._store.redis.driver import RedisDriver
from towline._store.redis.health import risks
from towline._store.redis.writes import VERSION, StoreTransaction


class Store:
    version = VERSION
    self_migrating = True
    single_writer = False

    def __init__(self, address: Address) -> None:
        self.address = address
        self.driver = RedisDriver(address)
        self.clock: Clock | None = None

    def settings(self, size: int, timeout: float, lock_wait: float) -> PoolSettings:
        return PoolSettings(size, timeout, lock_wait)

    def transaction(self, mode: Mode) -> StoreTransaction:
        return StoreTransaction(mode, self.clock)

    def script(self) -> str:
        return "-- Redis needs no migration: Towline sets up its keys on first use.\n"

    def warnings(self, db: StoreTransaction) -> Op[list[str]]:
        """The server's settings that can lose jobs, each with its remedy."""
        facts = yield from db.server_facts()
        return [f"{risk.message} {risk.fix}" for risk in risks(facts)]
