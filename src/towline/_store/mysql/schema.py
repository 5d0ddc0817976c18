"""The tables, for a database with no partial indexes.

Every row is in every index, and each index that a change touches costs a delete and an insert. So generated columns
fold the shared schema's seven into four, of which a claim touches two and a completion one.
"""

from __future__ import annotations

from typing import Final

from towline._store.sql.schema import create_table

_READY, _TIMED = 1, 2

#: For each of the shared schema's indexes, the one that stands in for it and the stretch of that one.
SCANS: Final = {
    "ready": ("ready", f"stage = {_READY}"),
    "timed": ("ready", f"stage = {_TIMED} AND urgency = 0"),
    "lanes": ("lanes", "state = 'pending' AND kept = 0"),
    "held": ("lanes", "state = 'running'"),
    "rest": ("lanes", "state NOT IN ('pending', 'running')"),
    "troubled": ("lanes", "state IN ('dead', 'retrying', 'cancelled')"),
    "gates": ("gates", "place IS NOT NULL"),
}

# DDL commits, so a migration can stop half way. Each step is whole by itself, and can be repeated.
FIRST_MIGRATION: Final = (
    create_table(
        "jobs",
        f"stage TINYINT AS (CASE WHEN state = 'pending' AND LENGTH(part) = 0 THEN {_READY}"
        f" WHEN state IN ('scheduled', 'retrying') THEN {_TIMED} ELSE 0 END) STORED",
        "urgency SMALLINT AS (IF(state = 'pending', -priority, 0)) STORED",
        "kept BIGINT AS (COALESCE(kept_from, 0)) STORED",
        "trouble {name} AS (IF(state IN ('dead', 'retrying', 'cancelled'), state, NULL)) STORED",
        "INDEX ready (stage, urgency, run_at, id)",
        "INDEX lanes (state, task, queue, kept, part, urgency, run_at, id)",
        "INDEX troubled (trouble, id)",
        "INDEX gates (gate, place, id)",
    ),
    # A duplicate in a unique secondary index locks a gap, and with it other jobs. In a primary key it locks one row.
    "CREATE TABLE IF NOT EXISTS {keys} (key_hash {name} NOT NULL PRIMARY KEY, job BIGINT NOT NULL){options}",
    create_table("edges", "INDEX blocker (blocker, job)"),
    create_table("marks", "INDEX job (job)"),
    create_table("history"),
    create_table("records", "INDEX expiry (expires_at)"),
)
