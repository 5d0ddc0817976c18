"""Faults that do not heal. Each begins before a storm, and everything else has to recover while it still lasts.

Each is a context manager, which gives the ids of the jobs that it holds up.
"""

import itertools
from contextlib import closing, contextmanager, suppress

from tests.chaos import ledger, slow_tasks, tasks, upgrade
from tests.chaos.records import Order
from tests.support.stores import connect

_numbers = itertools.count()
#: No producer uses this gate.
_GATE = -1


@contextmanager
def hang_handlers(fleet, watch, chance):
    """A thread and a coroutine. If their worker is lost, they hang again on another."""
    order, directory = _order("hung", 2), fleet.site.directory
    thread, coroutine = order.effects
    calls = [slow_tasks.hang.bind(thread, order.name), slow_tasks.async_hang.bind(coroutine, order.name)]
    with watch.client() as client:
        jobs = ledger.enqueue(client, directory, order, *(call.using(priority=9) for call in calls))
    watch.wait_until_running(jobs)
    try:
        yield {job.id for job in jobs}
    finally:
        (directory / order.name).touch()


@contextmanager
def lock_rows(fleet, watch, chance):
    """An application's transaction locks jobs at the front of the queue, and stays open.

    Two are pending, of which one is under a limit, and one comes due meanwhile. Three are running, and then try to end:
    in a transaction, by failing, and plainly. A crash of the store ends the transaction early.
    """
    order, directory = _order("locked", 4), fleet.site.directory
    pending, limited, delayed, writing = order.effects
    order.plain, order.jobs = [f"{order.name}/failing", f"{order.name}/returning"], 6
    calls = [
        slow_tasks.hang.bind(writing, order.name),
        *map(slow_tasks.hang.bind, order.plain, [order.name] * 2, ["fail", "return"]),
        tasks.atomic.bind(pending).using(queue="held"),
        tasks.limited.bind(limited, _GATE).using(queue="held"),
        tasks.atomic.bind(delayed).using(queue="held", delay=2),
    ]
    with closing(connect(fleet.site.url, autocommit=False)) as connection:
        with watch.client() as client:
            client.pause("held")
            jobs = ledger.enqueue(client, directory, order, *(call.using(priority=9) for call in calls))
            watch.wait_until_running(jobs[:3])
            for job in jobs:
                client.get(job, tx=connection, lock=True)
            client.resume("held")
        (directory / order.name).touch()
        try:
            yield {job.id for job in jobs}
        finally:
            with suppress(connection.Error):
                connection.rollback()


@contextmanager
def roll_back_a_worker(fleet, watch, chance):
    """It runs the release again, on a store that is full of what the release does not know."""
    seat = chance.choice(fleet.workers)
    upgrade.replace(seat, watch, released=True)
    yield set()
    upgrade.replace(seat, watch, released=False)


def kinds(plan):
    """On SQLite a lock stops every writer, and Redis has none."""
    found = [hang_handlers] if plan.store in ("sqlite", "redis") else [hang_handlers, lock_rows]
    return [*found, roll_back_a_worker] if plan.upgrade else found


def _order(kind, writers):
    name = f"{kind}-{next(_numbers)}"
    return Order(name, kind, jobs=writers, effects=[f"{name}/{number}" for number in range(writers)])
