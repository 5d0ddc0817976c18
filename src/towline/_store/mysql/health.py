"""What can be wrong with MySQL and MariaDB."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from towline._common.text import lasting
from towline._db.contract import Op, Statement
from towline._store.contract import StoreTransaction
from towline._store.findings import Finding, ok, problem, server, warning

_VARIABLES: Final = (
    "version",
    "read_only",
    "innodb_flush_log_at_trx_commit",
    "log_bin",
    "sync_binlog",
    "binlog_format",
)
# A session's query is not read: it may hold a password.
_SESSIONS: Final = """
    SELECT t.trx_mysql_thread_id, p.user, p.host, TIMESTAMPDIFF(SECOND, t.trx_started, NOW())
    FROM information_schema.innodb_trx t LEFT JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id
    WHERE t.trx_mysql_thread_id <> CONNECTION_ID() AND TIMESTAMPDIFF(SECOND, t.trx_started, NOW()) >= ?
    ORDER BY t.trx_started LIMIT 10"""


def settings(db: StoreTransaction) -> Op[list[Finding]]:
    rows = yield Statement(f"SHOW VARIABLES WHERE variable_name IN {_VARIABLES}")
    return judge({name: str(value) for name, value in rows})


def judge(values: Mapping[str, str]) -> list[Finding]:
    product, oldest = ("MariaDB", "10.6") if "mariadb" in values["version"].lower() else ("MySQL", "8.0.1")
    found = [server(product, values["version"].partition("-")[0], oldest)]
    logged = values["log_bin"] == "ON"
    if values["read_only"] != "OFF":
        found.append(problem("server", "The server is read-only.", "Point the URL at the primary."))
    if logged and values.get("binlog_format") == "STATEMENT":
        message = "binlog_format is STATEMENT, under which the workers' READ COMMITTED writes are refused."
        found.append(problem("server", message, "Set binlog_format = ROW."))
    for name, matters in (("innodb_flush_log_at_trx_commit", True), ("sync_binlog", logged)):
        if matters and values[name] not in (("1",) if name == "sync_binlog" else ("1", "3")):
            message = f"{name} is {values[name]}: a crash can lose jobs that were just committed."
            found.append(warning("durability", message, f"Set {name} = 1."))
    if not any(each.check == "durability" for each in found):
        found.append(ok("durability", "Every commit is synced to disk."))
    return found


def transactions(db: StoreTransaction, longer_than: float) -> Op[list[Finding]]:
    found = [
        warning(
            "transactions",
            f"Connection {thread} (user {user}, from {host}) has had a transaction open for {lasting(seconds)}. "
            "Until it ends, InnoDB cannot purge finished jobs' rows.",
            f"Have it commit, or end it with KILL {thread}.",
        )
        for thread, user, host, seconds in (yield Statement(_SESSIONS, [round(longer_than)]))
    ]
    return found or [ok("transactions", f"None has been open for over {lasting(longer_than)}.")]
