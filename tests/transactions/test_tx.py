"""`tx=` on every writing method, through every library."""

import math
from contextlib import suppress

import pytest

import towline
from tests.drivers.libraries import HOLDERS, done, each, entered, execute
from tests.drivers.notes import statements
from tests.support.steps import Ledger, on_sql
from towline import JobFinished, TowlineError, TransactionError, call
from towline._db.address import parse
from towline._store import open_store

pytestmark = on_sql

AWKWARD = {"text": "50% '?' %s $1 :name \\ 🚢", "big": 2**70}


class Undo(Exception):
    pass


async def write_everything(client, tx, jobs):
    """It starts with an enqueue, since some libraries begin only when they see a write of their own."""
    completed, continued, cancelled, deleted, retried, waiting = jobs
    new = await done(client.enqueue(call("new", AWKWARD), key="50%", meta={"a": "?"}, tx=tx))
    calls = [call("new", key="50%"), call("parent").after(new, call("child")), call("plain", delay=60)]
    assert [ref.created for ref in await done(client.enqueue_many(calls, tx=tx))] == [False, True, True]
    assert (await done(client.get(new, tx=tx, lock=True))).args == AWKWARD
    await done(client.complete(completed, AWKWARD, tx=tx))
    with pytest.raises(JobFinished):
        await done(client.complete(completed, tx=tx))
    await done(client.complete(continued, call("next").after(waiting), expect="old", tx=tx))
    assert await done(client.cancel([cancelled, completed], tx=tx)) == 1
    assert await done(client.delete(deleted, cascade=True, tx=tx)) == 2
    assert await done(client.retry(retried, states="cancelled", tx=tx)) == 1


@each(HOLDERS)
async def test_every_write_shares_the_fate_of_the_callers_transaction(way, url, client):
    ledger, old = Ledger(url), call("old", delay=math.inf)
    jobs = client.enqueue_many([old, old, old, old.after(old), old, old])
    client.cancel(jobs[4])
    before = list(client.jobs())

    async with way.open(url) as hold, entered((towline.AsyncClient if way.awaits else towline.Client)(url)) as ours:
        with pytest.raises(Undo):
            async with entered(hold()) as tx:
                await write_everything(ours, tx, jobs)
                await done(execute(tx, ledger.insert(1)))
                raise Undo
        assert (list(client.jobs()), ledger.entries()) == (before, [])

        async with entered(hold()) as tx:
            await done(execute(tx, ledger.insert(2)))
            await done(execute(tx, "SAVEPOINT mine"))
            await write_everything(ours, tx, jobs)
            await done(execute(tx, "ROLLBACK TO SAVEPOINT mine"))
        assert (list(client.jobs()), ledger.entries()) == (before, [2])

        async with entered(hold()) as tx:
            await write_everything(ours, tx, jobs)
            await done(execute(tx, ledger.insert(3)))
            assert list(client.jobs()) == before
        assert ledger.entries() == [2, 3]
        assert [(job.task, job.state) for job in client.jobs()][::-1] == [
            ("old", "completed"),
            ("next", "blocked"),
            ("old", "cancelled"),
            ("old", "pending"),
            ("old", "scheduled"),
            ("new", "pending"),
            ("parent", "blocked"),
            ("plain", "scheduled"),
            ("child", "pending"),
        ]
        assert client.get(jobs[0]).output == AWKWARD

        with suppress(Undo):
            async with entered(hold()) as tx:
                await check_misuse(way, ours._core.backend.store.driver, tx)
                raise Undo


async def check_misuse(way, driver, tx):
    def as_caller_tx(driver, awaits=way.awaits):
        return driver.caller_tx(tx, is_async=awaits)

    elsewhere = open_store(
        parse("mysql://host/shop" if driver.address.kind != "mysql" else "postgres://host/shop")
    ).driver
    with pytest.raises(TransactionError, match="store's own database"):  # refused before anything connects
        await done(as_caller_tx(elsewhere).run(statements("SELECT 1")))
    if way.name != "django":
        with pytest.raises(TransactionError, match="AsyncClient" if way.awaits else "with Client"):
            as_caller_tx(driver, not way.awaits)
    with pytest.raises(Exception, match="no_such_table") as failure:
        await done(as_caller_tx(driver).run(statements("SELECT * FROM no_such_table")))
    assert not isinstance(failure.value, TowlineError)
