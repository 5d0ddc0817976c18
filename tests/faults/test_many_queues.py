"""Plain jobs cost no more for being in many queues, and an urgent one does not wait behind those that come with it."""

import threading
import time

import pytest

import towline
from tests.faults.test_throttled import OTHERS, metered  # noqa: F401
from tests.support import workers
from tests.support.bare_store import set_clock
from tests.support.waiting import until
from towline import Limit, Registry, Worker
from towline._ops.backlog import backlog
from towline._store.values import Claimant
from towline._worker.config import Timings
from towline._worker.cursor import ClaimCursor
from towline.testing import Sandbox

tasks = Registry()


@tasks.task
async def plain() -> None:
    pass


def spread(call, queues):
    return [call.using(queue=f"q{n}") for n in range(queues)]


def test_claims_and_the_reads_beside_them_cost_no_more_among_more_queues(metered):  # noqa: F811
    url, work = metered

    def cost(queues):
        with Sandbox(tasks, url=url) as box:
            client, cursor = box.client, ClaimCursor(["plain"], None, Timings())
            namespace, known = client._core.backend.address.namespace, box._handlers()

            def claim(db):
                return db.complete_and_claim([], cursor.request(OTHERS, 2**20, 0), Claimant(1, 1, "w"))

            client.enqueue_many(spread(plain.bind(), queues))
            before = work(namespace, False)
            assert not client._read(cursor.survey).crowded
            assert client._read(backlog, {"plain": known["plain"].definition}, None, (), 20) == 20
            assert [len(client._read(claim)[1]) for _ in range(2)] == [OTHERS] * 2
            client._core.backend.pool.close()  # so that PostgreSQL publishes its counts
            return int(work(namespace, True) - before)

    few, many = cost(1100), cost(4400)
    assert 0 < many < 1.5 * few


@pytest.mark.stores("sqlite", "redis")
@pytest.mark.parametrize("queues", [None, ["q7", "q299"]], ids=["every queue", "two queues"])
def test_a_worker_finds_its_own_jobs_behind_hundreds_of_other_lanes(client, queues):
    client.enqueue_many(spread(towline.call("another", {}).using(priority=1), 600))
    client.enqueue_many(spread(plain.bind(), 300))
    Worker(client, tasks, queues=queues).run(burst=True)
    assert client.stats()["completed"] == (len(queues) if queues else 300)


@pytest.mark.stores("sqlite", "redis")
def test_a_job_whose_task_has_lost_its_limit_runs_while_hundreds_of_queues_stay_busy(client):
    before, after, ran = Registry(), Registry(), threading.Event()

    async def freed() -> None:
        ran.set()

    @after.task
    async def busy(queue: str) -> towline.Call[None] | None:
        return None if ran.is_set() else busy.bind(queue).using(queue=queue)

    after.task(freed, name="freed")
    client.enqueue_many(busy.bind(f"q{n}").using(queue=f"q{n}") for n in range(500))
    client.enqueue(before.task(freed, name="freed", limit=Limit(1)).bind(), queue="last")
    with Worker(client, after) as worker:

        async def look_again(engine):
            engine.dispatcher.wake(thoroughly=True)

        until(lambda: workers.on_loop(worker, look_again) or ran.is_set())


@pytest.mark.parametrize("how", ["due", "unblocked"])
def test_the_last_of_thousands_that_come_together_starts_first_if_it_is_urgent(client, how):
    ranked, started = Registry(), []

    @ranked.task
    async def note(n: int) -> None:
        started.append(n)

    # The worker ends the blocker, so no other process holds the first batch of its dependants while it takes the next.
    gate = client.enqueue(ranked.task(name="gate")(lambda: None).bind(), delay=60 if how == "unblocked" else 3600)
    count = 2100 if how == "due" else 1100
    calls = [note.bind(n).using(priority=100 * (n == count - 1)) for n in range(count)]
    client.enqueue_many(each.using(delay=60) if how == "due" else each.after(gate) for each in calls)
    later = time.time_ns() // 1000 + 120_000_000
    set_clock(client, lambda: later)
    with Worker(client, ranked, concurrency=1):
        until(lambda: started)
    assert started[0] == count - 1
