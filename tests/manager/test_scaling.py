import pytest

import towline
from towline._manager.scaling import Range, scale, to_start
from towline._ops.backlog import backlog
from towline._ops.fleet import Definition
from towline._store.values import Claimant, ClaimRequest

AUTO = Range(2, 8)


@pytest.mark.parametrize(
    ("jobs", "concurrency", "expected"), [(0, 1, 2), (5, 1, 5), (30, 10, 3), (31, 10, 4), (10**9, 10, 8)]
)
def test_it_wants_enough_processes_within_the_range(jobs, concurrency, expected):
    assert scale((), 0, jobs, concurrency, AUTO, 10)[0] == expected


def test_it_rises_at_once_and_falls_only_after_the_quiet_time():
    demand, sizes = (), []
    for second, jobs in enumerate([0, 8, 0, 0, 5] + [0] * 11):
        size, demand = scale(demand, second, jobs, 1, AUTO, 10)
        sizes.append(size)
    assert sizes == [2] + [8] * 10 + [5] * 3 + [2] * 2
    assert len(demand) == 1


def test_draining_processes_count_against_the_most_but_not_the_least():
    assert to_start(8, 2, 0, AUTO) == 6
    assert to_start(8, 2, 4, AUTO) == 2
    assert to_start(2, 0, 8, AUTO) == 2
    assert to_start(2, 5, 0, AUTO) == 0


def test_the_backlog_counts_only_what_could_run_now(client):
    tasks, limit = towline.Registry(), towline.Limit(2)

    @tasks.task
    def plain(): ...

    @tasks.task(limit=limit)
    def limited(): ...

    known = {"plain": Definition("plain", 0), "limited": Definition("limited", 0, limit)}

    def measure(enough=100, holders=(1,)):
        return client._read(backlog, known, ["default", "paused"], holders, enough)

    client.pause("paused")
    later = client.enqueue(plain.bind(), delay=3600)
    client.enqueue(plain.bind().after(later))
    client.enqueue_many(task.bind().using(queue=queue) for task in (plain, limited) for queue in ("paused", "theirs"))
    client.enqueue(towline.call("unknown", {}))
    assert measure() == 0
    client.enqueue_many([plain.bind()] * 5 + [limited.bind()] * 20)
    assert measure() == 5 + 2
    assert (measure(enough=3), measure(enough=6)) == (3, 6)
    want = ClaimRequest(3, ["plain"], ["default"])
    client._do(client._core.read(None, lambda db: db.complete_and_claim([], want, Claimant(1, 1, "ours"))))
    assert measure() == 7
    assert measure(holders=()) == 4
