"""What can be wrong with PostgreSQL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from towline._common.errors import ConfigError
from towline._common.text import lasting
from towline._db.contract import Op, Statement
from towline._store.contract import StoreTransaction
from towline._store.findings import Finding, ok, problem, server, warning
from towline._store.postgres import options
from towline._store.postgres.encoding import WIDE_ENCODINGS
from towline._store.postgres.queries import Queries

#: By the setting that must not be off.
_WHEN_OFF: Final = {
    "fsync": (problem, "durability", "a crash of the machine can corrupt the database"),
    "full_page_writes": (warning, "durability", "on most file systems a crash can corrupt the database"),
    "synchronous_commit": (warning, "durability", "a crash can lose jobs that were just committed"),
    "autovacuum": (problem, "vacuum", "finished jobs' rows pile up, and claims slow down"),
    "track_counts": (problem, "vacuum", "autovacuum never starts, and claims slow down"),
    "array_nulls": (problem, "server", "enqueue_many on your own psycopg connection can store a missing key as 'NULL'"),
}
#: Settings that Towline sets for itself, with their usual values.
_OVERRIDDEN: Final = {
    "default_transaction_isolation": "read committed",
    **dict.fromkeys(("statement_timeout", "lock_timeout", "idle_session_timeout", "transaction_timeout"), "0"),
}
_UNGRANTED: Final = """
    SELECT DISTINCT name FROM unnest(:tables::text[]) AS name,
        unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS need
    WHERE NOT has_table_privilege(to_regclass(name), need) ORDER BY name"""
_WORKERS_ROUTINES: Final = ("lock_gates", "complete", "check_completed")
_UNCALLABLE: Final = """
    SELECT oid::regproc::text FROM pg_proc
    WHERE proname = ANY(:names::text[]::name[]) AND NOT has_function_privilege(oid, 'EXECUTE')
        AND pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass(:table)) ORDER BY proname"""
#: An age in transactions. It stands in for the time where that is unknown, or hidden from our role.
_OLD: Final = 100_000
_HARM: Final = "Until it ends, vacuum cannot clear finished jobs' rows."

# A session's query is not read: it may hold a password.
_SESSIONS: Final = f"""
    SELECT pid, usename::text, application_name, state, date_part('epoch', statement_timestamp() - xact_start)
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND usename IS NOT NULL
        AND (backend_xid IS NOT NULL
            OR backend_xmin IS NOT NULL AND (datname = current_database() OR datname IS NULL))
        AND (xact_start < statement_timestamp() - ?::bigint * interval '1 millisecond'
            OR xact_start IS NULL AND greatest(age(backend_xmin), age(backend_xid)) > {_OLD})
    ORDER BY xact_start LIMIT 10"""
_PREPARED: Final = """
    SELECT gid, date_part('epoch', statement_timestamp() - prepared) FROM pg_prepared_xacts
    WHERE prepared < statement_timestamp() - ?::bigint * interval '1 millisecond' ORDER BY prepared LIMIT 10"""
_SLOTS: Final = f"SELECT slot_name::text, age(xmin) FROM pg_replication_slots WHERE age(xmin) > {_OLD}"


def settings(db: Queries) -> Op[list[Finding]]:
    """It judges the server's own defaults, not what Towline has set for this connection."""
    names = ("server_version", "server_encoding", "default_transaction_read_only", *_WHEN_OFF, *_OVERRIDDEN)
    rows = yield Statement(
        f"""SELECT name, reset_val FROM pg_settings WHERE name IN {names}
            UNION ALL SELECT 'transaction_read_only', current_setting('transaction_read_only')"""
    )
    found = judge(dict(map(tuple, rows)))
    found += yield from _missing_grants(db)
    try:
        options.for_asyncpg(options.with_defaults(options.for_libpq(db.store.address)))
    except ConfigError as error:
        found.append(problem("connection", "Workers cannot connect as this client does.", f"{error}."))
    return found


def _missing_grants(db: Queries) -> Op[list[Finding]]:
    store, found = db.store, []
    for (table,) in (yield from db.query(_UNGRANTED, tables=[store.expand(f"{{{t}}}") for t in store.tables])):
        fix = f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table} to it."
        found.append(problem("server", f"This role may not both read and change {table}.", fix))
    names = [store.prefix + name for name in _WORKERS_ROUTINES]
    for (routine,) in (yield from db.query(_UNCALLABLE, names=names, table=store.expand("{jobs}"))):
        fix = f"GRANT EXECUTE ON ROUTINE {routine} to it."
        found.append(problem("server", f"This role may not call {routine}, which workers need.", fix))
    return found


def judge(values: Mapping[str, str]) -> list[Finding]:
    found = [server("PostgreSQL", values["server_version"].split()[0], "13")]
    if values.get("default_transaction_read_only") == "on":
        fix = "Turn it off, for the server or with ALTER ROLE for Towline's role."
        found.append(problem("server", "default_transaction_read_only is on, so no job can be stored or run.", fix))
    elif values["transaction_read_only"] == "on":
        found.append(problem("server", "The connection is read-only.", "Point the URL at the primary."))
    if (encoding := values.get("server_encoding", "UTF8")) not in WIDE_ENCODINGS:
        message = f"The encoding is {encoding}, so names and keys with other characters are refused."
        found.append(warning("server", message, "Keep them to that encoding, or use a UTF8 database."))
    if values.get("default_transaction_isolation") == "serializable":
        message = "Handlers' transactions are SERIALIZABLE, so steps that overlap can fail, and use an attempt."
        found.append(warning("isolation", message, "Allow such tasks several attempts, or lower the role's default."))
    if unusual := [name for name, usual in _OVERRIDDEN.items() if values.get(name, usual) != usual]:
        message = f"Towline's own connections override {', '.join(unusual)}. A handler's transaction does not."
        found.append(ok("server", message))
    for name, (level, check, harm) in _WHEN_OFF.items():
        if values.get(name) == "off":
            found.append(level(check, f"{name} is off: {harm}.", f"Set {name} = on."))
    if not any(each.check == "durability" for each in found):
        found.append(ok("durability", "Every commit is synced to disk."))
    return found


def transactions(db: StoreTransaction, longer_than: float) -> Op[list[Finding]]:
    found, threshold = [], [round(longer_than * 1000)]
    for pid, user, application, state, seconds in (yield Statement(_SESSIONS, threshold)):
        who = ", ".join(filter(None, [f"user {user}", application and f"application {application}", state]))
        held = "holds an old snapshot" if seconds is None else f"has had a transaction open for {lasting(seconds)}"
        fix = f"Have it commit, or end it with SELECT pg_terminate_backend({pid})."
        found.append(warning("transactions", f"Session {pid} ({who}) {held}. {_HARM}", fix))
    for name, seconds in (yield Statement(_PREPARED, threshold)):
        message = f"The transaction {name} was prepared {lasting(seconds)} ago. {_HARM}"
        found.append(warning("transactions", message, "End it with COMMIT PREPARED or ROLLBACK PREPARED."))
    for name, age in (yield Statement(_SLOTS)):
        message = f"The replication slot {name} holds a snapshot that is {age:,} transactions old. {_HARM}"
        found.append(warning("transactions", message, "Let its standby catch up, or drop the slot."))
    return found or [ok("transactions", f"None has held a snapshot for over {lasting(longer_than)}.")]
