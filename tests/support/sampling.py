"""Which stores a per-store test runs on by default. TOWLINE_TEST_MATRIX=full runs every test on every store.

The choice follows from a test's name, so it is the same in every run and every process.
"""

import os
import zlib

FULL = os.environ.get("TOWLINE_TEST_MATRIX") == "full"

#: Where MySQL and MariaDB may differ: the store's contract, the schema, transactions, drivers, plans and the server.
ON_BOTH_MYSQLS = (
    "tests/alembic/",
    "tests/conformance/test_claims.py",
    "tests/conformance/test_completion.py",
    "tests/conformance/test_enqueue.py",
    "tests/conformance/test_keys.py",
    "tests/conformance/test_repair.py",
    "tests/conformance/test_schema.py",
    "tests/conformance/test_search.py",
    "tests/conformance/test_step_transactions.py",
    "tests/conformance/test_store.py",
    "tests/conformance/test_values.py",
    "tests/django/test_projects.py",
    "tests/drivers/",
    "tests/faults/test_full_disk.py",
    "tests/faults/test_many_queues.py",
    "tests/faults/test_plans.py",
    "tests/faults/test_restarts.py",
    "tests/faults/test_throttled.py",
    "tests/release/test_live_migration.py",
    "tests/release/test_migrations.py",
    "tests/release/test_stored.py",
    "tests/stores/",
    "tests/transactions/",
)

#: What lies above the stores, and reaches them in ways that the conformance suite or a storm tries on each.
ON_TWO_STORES = (
    "tests/celery/",
    "tests/durable/test_deploys.py",
    "tests/durable/test_mistakes.py",
    "tests/faults/test_flow_fleet.py",
    "tests/faults/test_ledger.py",
    "tests/faults/test_process_crashes.py",
    "tests/faults/test_shutdown.py",
    "tests/manager/",
    "tests/release/test_mixed_flow.py",
    "tests/release/test_released_programs.py",
    "tests/testing/",
    "tests/web/",
    "tests/worker/",
)


def sample_stores(test_id, stores, *, long, particular):
    """Some of `stores`. A `long` test has that mark. A `particular` one names its stores, or asks which it is on."""
    if FULL:
        return stores
    turn = zlib.crc32(test_id.encode())
    if {"mariadb", "mysql"} < set(stores) and (long or not test_id.startswith(ON_BOTH_MYSQLS)):
        # MySQL is much the slower at making a test's tables.
        left_out = "mariadb" if turn % 5 == 0 and not long else "mysql"
        stores = [store for store in stores if store != left_out]
    if test_id.startswith(ON_TWO_STORES) and not particular:
        servers = [store for store in stores if store != "sqlite"]
        stores = ["sqlite", servers[turn % len(servers)]]
    return stores
