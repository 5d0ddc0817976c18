"""The tables, as migrations. A released migration never changes; a new one is added after it."""

from __future__ import annotations

from typing import Final, NamedTuple


class Index(NamedTuple):
    columns: str
    where: str


#: Each index of the jobs table holds only the rows that its queries want, so a backlog of one kind slows no other.
INDEXES: Final = {
    "ready": Index("{urgency}, run_at, id", "state = 'pending' AND part = ''"),
    "lanes": Index("task, queue, part, {urgency}, run_at, id", "state = 'pending'"),
    "timed": Index("run_at", "state IN ('scheduled', 'retrying')"),
    "held": Index("holder", "holder IS NOT NULL"),
    "rest": Index("state, task, queue, kept_from", "state NOT IN ('pending', 'running')"),
    "troubled": Index("state, id", "state IN ('dead', 'retrying', 'cancelled')"),
    "gates": Index("gate, place, id", "place IS NOT NULL"),
}

# `Row` says what the columns mean. Fixed-width ones come first, where PostgreSQL reaches them fastest.
_JOBS = """
    id {serial},
    created_at BIGINT NOT NULL,
    run_at BIGINT NOT NULL,
    step BIGINT NOT NULL DEFAULT 1,
    attempt BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    entries BIGINT NOT NULL DEFAULT 0,
    runs BIGINT NOT NULL DEFAULT 0,
    ran BIGINT NOT NULL DEFAULT 0,
    watched BIGINT NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    blockers INTEGER NOT NULL DEFAULT 0,
    waiting INTEGER NOT NULL DEFAULT 0,
    priority INTEGER NOT NULL DEFAULT 0,
    state {name} NOT NULL,
    task {name} NOT NULL,
    queue {name} NOT NULL,
    part {name} NOT NULL DEFAULT '',
    token BIGINT,
    holder BIGINT,
    started_at BIGINT,
    finished_at BIGINT,
    kept_from BIGINT,
    worker {name},
    origin {name},
    gate {name},
    place BIGINT,
    key_hash {name},
    key_for BIGINT,
    tick BIGINT,
    zone {name},
    error_type {name},
    job_key {text},
    meta {text},
    error {text},
    fallback {text},
    args {text} NOT NULL,
    output {text}"""

_EDGES = """
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    blocker BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    owned INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    policy {name} NOT NULL,
    PRIMARY KEY (job, step, seq)"""

_MARKS = """
    id {serial},
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    failed BIGINT,
    met INTEGER NOT NULL"""

_HISTORY = """
    job BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    slot INTEGER NOT NULL,
    entry {text} NOT NULL,
    PRIMARY KEY (job, slot)"""

_RECORDS = """
    put_at BIGINT NOT NULL,
    expires_at BIGINT,
    kind {name} NOT NULL,
    name {name} NOT NULL,
    body {text} NOT NULL,
    PRIMARY KEY (kind, name)"""

_COLUMNS: Final = {"jobs": _JOBS, "edges": _EDGES, "marks": _MARKS, "history": _HISTORY, "records": _RECORDS}


def create_table(name: str, *additions: str) -> str:
    body = ",\n    ".join([_COLUMNS[name], *additions])
    options = f"{name}_options" if name in ("jobs", "edges") else "options"
    return f"CREATE TABLE IF NOT EXISTS {{{name}}} ({body}\n){{{options}}}"


TABLES: Final = {name: create_table(name) for name in _COLUMNS}


def first_migration() -> list[str]:
    """For databases that have partial indexes."""
    return [
        *TABLES.values(),
        *(
            f"CREATE INDEX {{prefix}}{name} ON {{jobs}} ({columns}) WHERE {where}"
            for name, (columns, where) in INDEXES.items()
        ),
        "CREATE UNIQUE INDEX {prefix}keyed ON {jobs} (key_hash) WHERE key_hash IS NOT NULL",
        "CREATE INDEX {prefix}edges_blocker ON {edges} (blocker)",
        "CREATE INDEX {prefix}marks_job ON {marks} (job)",
        "CREATE INDEX {prefix}records_expiry ON {records} (expires_at) WHERE expires_at IS NOT NULL",
    ]
