"""What can be wrong with Redis and Valkey."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from towline._db.contract import Op
from towline._store.findings import Finding, ok, problem, server, warning
from towline._store.redis.writes import StoreTransaction


def settings(db: StoreTransaction) -> Op[list[Finding]]:
    facts = yield from db.server_facts()
    if not facts:
        return [warning("durability", "This user may not run INFO, so it could not be checked.", "Grant it +info.")]
    found = [
        server(product, facts[field], "7")
        for product, field in (("Valkey", "valkey_version"), ("Redis", "redis_version"))
        if field in facts
    ][:1]
    return found + (list(risks(facts)) or [ok("durability", "It keeps an append-only file and evicts no jobs.")])


def risks(facts: Mapping[str, str]) -> Iterator[Finding]:
    """The settings that can lose jobs. A worker logs these too, as it starts."""
    if (policy := facts.get("maxmemory_policy", "")).startswith("allkeys"):
        yield problem(
            "eviction",
            f"Redis may evict jobs when its memory is full (maxmemory-policy is {policy}).",
            "Set `maxmemory-policy noeviction`, or give Towline a Redis that is not a cache.",
        )
    if facts.get("aof_enabled") == "0":
        yield warning(
            "durability",
            "Redis keeps no append-only file, so a crash loses every job since its last snapshot.",
            "Set `appendonly yes`, with `appendfsync always` if not even a second's jobs may be lost.",
        )
