"""Redis and Valkey. Each atomic piece of work is one Lua script, over keys that share the namespace's hash slot."""

from __future__ import annotations

from dataclasses import dataclass

from towline._db.contract import Mode, Op
from towline._store import contract
from towline._store.redis.driver import RedisDriver
from towline._store.redis.health import risks
from towline._store.redis.writes import VERSION, RedisTransaction


@dataclass(frozen=True)
class Store(contract.Store):
    self_migrating: bool = True
    driver_class = RedisDriver

    @property
    def version(self) -> int:
        return VERSION

    def transaction(self, mode: Mode) -> RedisTransaction:
        return RedisTransaction(mode, self.clock)

    def script(self) -> str:
        return "-- Redis needs no migration: Towline sets up its keys on first use.\n"

    def warnings(self, db: RedisTransaction) -> Op[list[str]]:
        info, _ = yield from db.server_settings()
        return [f"{risk.message} {risk.fix}" for risk in risks(info)]
