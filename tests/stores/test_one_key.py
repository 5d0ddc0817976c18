"""Several transactions that each enqueue the same key."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.steps import on_sql_servers, transaction
from tests.support.stores import family, query
from tests.support.waiting import until
from towline import call

WAITING = {
    "postgres": "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'",
    "mysql": """SELECT id FROM information_schema.processlist
                WHERE state = 'User lock' OR info LIKE 'INSERT INTO %keys VALUES%'""",
}


@on_sql_servers
def test_those_that_wait_do_not_deadlock_when_the_first_rolls_back(client, url):
    def enqueue(tx):
        created = client.enqueue(call("reindex"), key="k", tx=tx).created
        tx.commit()
        return created

    def connection_id(tx):
        if family(url) == "mysql":
            return tx.thread_id()
        return tx.execute("SELECT pg_backend_pid()").fetchone()[0]

    with transaction(url) as second, transaction(url) as third, ThreadPoolExecutor(2) as threads:
        ids = {(connection_id(second),), (connection_id(third),)}
        with transaction(url) as first:
            client.enqueue(call("reindex"), key="k", tx=first)
            results = threads.map(enqueue, [second, third])
            until(lambda: ids <= set(query(url, WAITING[family(url)])))
            assert not client.enqueue(call("reindex"), key="k", tx=first).created  # It does not queue behind them.
        assert sorted(results) == [False, True]
    assert len(list(client.jobs())) == 1
