"""Writes made in `ctx.begin()` commit exactly once, whatever happens to the workers."""

import random
import time
from contextlib import ExitStack

from tests.faults.ledger_jobs import reserve
from tests.support.processes import Process
from tests.support.steps import Ledger, on_sql
from tests.support.waiting import until

WORKER = """
import towline
from tests.faults.ledger_jobs import tasks
towline.Worker(towline.Client(), tasks, concurrency=4, reap_interval=0.1, poll_interval=0.1).run()
"""


@on_sql
def test_every_entry_exists_once_though_workers_are_killed_and_frozen(url, client):
    ledger, chance, jobs = Ledger(url), random.Random(7), []

    def caught_working():
        """Freeze a worker at a random moment, and keep it so if it holds a job."""
        if client.stats()["pending"] < 10:
            jobs.extend(client.enqueue_many(map(reserve.bind, range(len(jobs), len(jobs) + 20))))
        time.sleep(chance.uniform(0, 0.05))
        pids = {worker.id: worker.pid for worker in client.workers()}
        worker = chance.choice(workers)
        worker.freeze()
        if any(pids.get(job.worker) == worker.pid for job in client.jobs(state="running")):
            return worker
        worker.thaw()

    with ExitStack() as stack:

        def start():
            return stack.enter_context(Process("-c", WORKER, url=url))

        workers = [start() for _ in range(3)]
        for fate in chance.sample(["kill", "freeze"] * 3, 6):
            victim = until(caught_working, 60)
            if fate == "kill":
                victim.kill()
                workers[workers.index(victim)] = start()
            else:
                time.sleep(chance.uniform(1.2, 1.8))  # past its lease
                victim.thaw()
        until(lambda: client.stats()["completed"] == len(jobs), 90)
        for worker in workers:  # whatever a thawed worker still had to say, it has now said
            worker.terminate()
        for worker in workers:
            worker.wait()

    assert ledger.entries() == [order * 10 + step for order in range(len(jobs)) for step in (1, 2, 3)]
    assert sum(event.name == "job.reaped" for job in jobs for event in client.history(job)) >= 3
