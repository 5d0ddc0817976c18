"""What can be wrong with MySQL and MariaDB."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from towline._common.errors import ConfigError
from towline._common.text import lasting
from towline._db.contract import Op, Statement
from towline._store.contract import StoreTransaction
from towline._store.findings import Finding, ok, problem, server, warning

#: The values of each setting under which every commit is synced to disk.
_DURABLE: Final = {"innodb_flush_log_at_trx_commit": ("1", "3"), "sync_binlog": ("1",)}
#: The usual value of some settings that Towline overrides for its own statements.
_USUAL: Final = {"autocommit": "ON", "completion_type": "NO_CHAIN", "sql_safe_updates": "OFF", "init_connect": ""}
# A session's query is not read: it may hold a password.
_SESSIONS: Final = """
    SELECT t.trx_mysql_thread_id, p.user, p.host, TIMESTAMPDIFF(SECOND, t.trx_started, NOW())
    FROM information_schema.innodb_trx t LEFT JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id
    WHERE t.trx_mysql_thread_id <> CONNECTION_ID() AND TIMESTAMPDIFF(SECOND, t.trx_started, NOW()) >= ?
    ORDER BY t.trx_started LIMIT 10"""


def settings(db: StoreTransaction) -> Op[list[Finding]]:
    return judge({name: str(value) for name, value in (yield Statement("SHOW GLOBAL VARIABLES"))})


def check_version(version: str) -> None:
    if (finding := _server(version)).level == "problem":
        raise ConfigError(f"{finding.message} Towline needs MySQL 8 or MariaDB 10.6, or later")


def _server(version: str) -> Finding:
    product, oldest = ("MariaDB", "10.6") if "MariaDB" in version else ("MySQL", "8.0.1")  # the first with SKIP LOCKED
    return server(product, version.removeprefix("5.5.5-").partition("-")[0], oldest)


def judge(values: Mapping[str, str]) -> list[Finding]:
    found = [_server(values["version"])]
    logged = values["log_bin"] == "ON"
    if values["read_only"] != "OFF":
        found.append(problem("server", "The server is read-only.", "Point the URL at the primary."))
    if logged and values.get("binlog_format") == "STATEMENT":
        message = "binlog_format is STATEMENT, under which the workers' READ COMMITTED writes are refused."
        found.append(problem("server", message, "Set binlog_format = ROW."))
    if unusual := [name for name, usual in _USUAL.items() if values.get(name, usual) != usual]:
        found.append(ok("defaults", f"The server changes {', '.join(unusual)}. Towline sets what it relies on."))
    if values.get("transaction_isolation", values.get("tx_isolation")) == "SERIALIZABLE":
        message = "The default isolation level is SERIALIZABLE, at which a transaction passed as tx= holds up workers."
        found.append(warning("defaults", message, "Use REPEATABLE READ or READ COMMITTED for those transactions."))
    for name, safe in _DURABLE.items():
        if values[name] not in safe and (logged or name != "sync_binlog"):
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
