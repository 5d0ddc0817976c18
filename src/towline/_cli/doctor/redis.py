"""What can be wrong with Redis and Valkey. The store knows the risky settings, since workers warn of them too."""

from __future__ import annotations

from towline._cli.doctor.findings import Finding, ok, problem, server, warning
from towline._db.contract import Op
from towline._store.redis import Store
from towline._store.redis.writes import StoreTransaction


def settings(db: StoreTransaction, store: Store) -> Op[list[Finding]]:
    facts = yield from db.server_facts()
    if not facts:
        return [warning("durability", "This user may not run INFO, so it could not be checked.", "Grant it +info.")]
    found = [
        server(product, facts[field], "7")
        for product, field in (("Valkey", "valkey_version"), ("Redis", "redis_version"))
        if field in facts
    ][:1]
    risks = yield from store.warnings(db)
    for risk in risks:
        message, _, fix = risk.partition("; ")
        level, check = (problem, "eviction") if "evict" in message else (warning, "durability")
        found.append(level(check, f"{message}.", f"{fix[:1].upper()}{fix[1:]}."))
    return found if risks else [*found, ok("durability", "It keeps an append-only file and evicts no jobs.")]
