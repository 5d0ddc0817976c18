"""PostgreSQL."""

from __future__ import annotations

from types import MappingProxyType

from towline._db.contract import CheckedWrite, PoolSettings
from towline._jobs.outcome import Completion
from towline._store import migrations
from towline._store.postgres import completion, health
from towline._store.postgres.combining import PostgresTransaction
from towline._store.postgres.connect import PostgresDriver
from towline._store.postgres.queries import session_settings
from towline._store.sql.store import SIFTED, SqlStore

# Older servers do not have these two.
_NO_NEWER_TIMEOUTS = """SELECT set_config(name, '0', false)
    FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name
    WHERE current_setting(name, true) <> '0'"""


class Store(SqlStore):
    fragments = MappingProxyType(
        {
            "order": "-priority, run_at, id",
            "lock": "FOR NO KEY UPDATE",
            "skip": "FOR NO KEY UPDATE SKIP LOCKED",
            "by_id": "",
            "has_pattern": f"lower(concat_ws(' ', {', '.join(SIFTED)}, ' ') COLLATE \"C\") ~ {{}}::text",
            "instant": "?::bigint",
            "random": "md5(random()::text || clock_timestamp()::text)",
        }
    )
    now = "(date_part('epoch', statement_timestamp()) * 1000000)::bigint"
    among = "= ANY(?)"
    migrations = migrations.load("postgres")
    driver_class = PostgresDriver
    transaction_class = PostgresTransaction
    combines = True
    check_settings = health.settings

    def checked_completion(self, done: Completion) -> CheckedWrite | None:
        return completion.checked_completion(self, done)

    def pool_settings(self, size: int) -> PoolSettings:
        isolation = "SET default_transaction_isolation = 'read committed'"
        setup = f"{isolation}; {session_settings('SESSION', self.timeout, self.lock_wait)}; {_NO_NEWER_TIMEOUTS}"
        return PoolSettings(size, self.timeout, self.lock_wait, [setup])
