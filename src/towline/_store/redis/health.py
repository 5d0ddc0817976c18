"""What can be wrong with Redis and Valkey."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from towline._db.contract import Op
from towline._store.findings import Finding, ok, problem, server, warning
from towline._store.redis.writes import RedisTransaction


def settings(db: RedisTransaction) -> Op[list[Finding]]:
    info, refused = yield from db.server_settings()
    found = [
        server(product, info[field], "7")
        for product, field in (("Valkey", "valkey_version"), ("Redis", "redis_version"))
        if field in info
    ][:1]
    if refused:
        message = f"This user may not run, or the server has renamed, {refused}."
        found.append(problem("permissions", message, "Allow them: Towline writes nothing without them."))
    if not info:
        message = "This user may not run INFO, or the server has renamed it, so its settings could not be checked."
        return [*found, warning("durability", message, "Grant it +info.")]
    return found + (list(risks(info)) or [ok("durability", "It keeps an append-only file and evicts no jobs.")])


def risks(info: Mapping[str, str]) -> Iterator[Finding]:
    """The settings that can lose jobs. A worker logs these too, as it starts."""
    if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        yield problem(
            "eviction",
            f"Redis may evict jobs when its memory is full (maxmemory-policy is {policy}).",
            "Set `maxmemory-policy noeviction`, or give Towline a Redis that is not a cache.",
        )
    if policy.startswith("volatile"):
        yield warning(
            "eviction",
            "When its memory is full, Redis may evict the receipts that make it safe to resend a write after a lost "
            f"connection, and such a write then fails (maxmemory-policy is {policy}).",
            "Set `maxmemory-policy noeviction`.",
        )
    if info.get("role") == "slave":
        yield problem("server", "This server is a replica.", "Name the primary, or use a redis+sentinel:// URL.")
    if info.get("aof_enabled") == "0":
        yield warning(
            "durability",
            "Redis keeps no append-only file, so a crash loses every job since its last snapshot.",
            "Set `appendonly yes`, with `appendfsync always` if not even a second's jobs may be lost.",
        )
