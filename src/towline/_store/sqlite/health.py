"""What can be wrong with SQLite."""

from __future__ import annotations

from towline._db.contract import Op, Statement
from towline._store.contract import StoreTransaction
from towline._store.findings import Finding, numbers, ok, problem, server, warning


def settings(db: StoreTransaction) -> Op[list[Finding]]:
    [(version,)] = yield Statement("SELECT sqlite_version()")
    [(journal,)] = yield Statement("PRAGMA journal_mode")
    [(synchronous,)] = yield Statement("PRAGMA synchronous")
    return judge(version, journal, synchronous)


def judge(version: str, journal: str, synchronous: int) -> list[Finding]:
    found = [server("SQLite", version, "3.35")]
    release = numbers(version)
    if not (release >= (3, 51, 3) or (3, 50, 7) <= release < (3, 51) or (3, 44, 6) <= release < (3, 45)):
        found.append(
            warning(
                "server",
                "In this version, two connections that write and checkpoint at one instant can, rarely, corrupt "
                "a WAL database.",
                "Use a Python with SQLite 3.51.3 or later (or 3.50.7, or 3.44.6), and keep backups until then.",
            )
        )
    if journal != "wal":
        fix = "Put the file on a local disk, where Towline can switch it to WAL."
        found.append(warning("durability", f"The journal mode is {journal}, so readers and writers collide.", fix))
    fix = "Set ?synchronous=full in the URL."
    if synchronous == 0:
        found.append(problem("durability", "synchronous is off: a power cut can corrupt the file.", fix))
    elif synchronous == 1:
        found.append(warning("durability", "synchronous is normal: a power cut can lose the latest commits.", fix))
    else:
        found.append(ok("durability", "Every commit is synced to disk."))
    return found
