import time
from collections import Counter

import pytest

from tests.faults.flow_jobs import limited, rated
from tests.support.waiting import until

pytestmark = pytest.mark.long


def test_limits_and_rates_hold_over_three_processes_of_which_one_is_killed(client, start_worker, tmp_path):
    log = tmp_path / "log"
    log.touch()
    workers = [start_worker("tests.faults.flow_jobs", "--concurrency", 4, env={"LOG": log}) for _ in range(3)]
    until(lambda: len(client.workers()) == 3)
    client.enqueue_many(limited.bind(tenant) for tenant in "ab" for _ in range(120))
    paced = client.enqueue_many([rated.bind()] * 80)

    def lines():
        return [line.split() for line in log.read_text().splitlines()]

    def caught_inside():
        """Freeze whichever worker spoke last, and keep it if that was in the middle of a limited job."""
        if len(seen := lines()) < 60:
            return None
        worker = next(each for each in workers if str(each.pid) == seen[-1][1])
        worker.freeze()
        if sum(1 if line[2] == "in" else -1 for line in lines() if line[1] == str(worker.pid)):
            return worker
        worker.thaw()

    victim = until(caught_inside)
    victim.kill()
    with log.open("a") as file:
        file.write(f"{time.monotonic()} {victim.pid} killed -\n")
    until(lambda: client.stats()["completed"] == 320, timeout=120)

    inside, most = Counter(), Counter()
    for _, pid, what, tenant in sorted(lines(), key=lambda line: float(line[0])):
        if what == "killed":
            inside = Counter({key: count for key, count in inside.items() if key[0] != pid})
        else:
            inside[pid, tenant] += 1 if what == "in" else -1
            most[tenant] = max(most[tenant], sum(count for key, count in inside.items() if key[1] == tenant))
    assert most == {"a": 3, "b": 3}
    assert any(job.attempt > 1 for job in client.jobs(task=limited))
    starts = sorted(event.at for job in paced for event in client.history(job) if event.name == "job.started")
    assert min((late - early).total_seconds() for early, late in zip(starts, starts[10:], strict=False)) >= 0.25
