"""Very many jobs are changed in pieces, and very large ones are read in pieces."""

import tracemalloc
from itertools import pairwise

import pytest

from towline import Client, JobInUse, call

pytestmark = pytest.mark.long

PIECE, MANY = 500, 620


def fan_in(client, **options):
    return client.enqueue(call("parent").after(*[call("child")] * (MANY - 1), **options))


def counts_while(url, client, state, change):
    """What `change` returns, and how many jobs another client finds in `state` after its first commit."""
    seen = []
    with Client(url, listeners=[lambda event: seen or seen.append(client.stats()[state])]) as changing:
        return change(changing), seen[0]


def test_a_cascade_is_cancelled_in_pieces_without_releasing_the_dependant(url, client):
    parent = fan_in(client, on_failure="run")
    assert counts_while(url, client, "cancelled", lambda other: other.cancel(parent, cascade=True)) == (MANY, PIECE)
    assert [event.name for event in client.history(parent)] == ["job.enqueued", "job.cancelled"]


def test_blockers_are_deleted_in_pieces_after_their_dependant_or_not_at_all(url, client):
    parent = fan_in(client)
    children = list(client.blockers(parent))
    outsider = client.enqueue(call("outsider").after(children[-1]))
    with pytest.raises(JobInUse, match=f"job {outsider.id} waits on job {children[-1].id}"):
        client.delete([parent, *children])
    assert client.stats()["pending"] == len(children)

    everything = [*children, parent, outsider]
    deleted, left = counts_while(url, client, "pending", lambda other: other.delete(everything))
    assert (deleted, left) == (MANY + 1, MANY + 1 - PIECE)
    assert list(client.jobs()) == []


def test_a_retry_in_pieces_is_spread_evenly_over_the_jobs_that_it_changes(url, client):
    jobs = client.enqueue_many([call("work")] * (MANY + 100))
    client.cancel(jobs[100:])
    retried, left = counts_while(
        url, client, "cancelled", lambda other: other.retry(jobs, states="cancelled", spread=MANY * 1000)
    )
    assert (retried, left) == (MANY, MANY - PIECE)
    due = sorted(job.run_at for job in client.jobs(state="scheduled"))
    assert len(due) == MANY - 1
    assert {(later - sooner).total_seconds() for sooner, later in pairwise(due)} == {1000}


def test_a_page_of_large_jobs_is_read_a_few_megabytes_at_a_time(client, monkeypatch):
    def peak(jobs):
        tracemalloc.start()
        try:
            return [job.id for job in jobs], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    size, count = 100_000, 40
    monkeypatch.setattr("towline._ops.views.PAGE_BYTES", 2 * size)
    ids = [job.id for job in client.enqueue_many([call("large", {"text": "x" * size})] * count)]
    parent = client.enqueue(call("parent").after(*ids))
    for jobs, expected in ((client.jobs(task="large"), ids[::-1]), (client.blockers(parent), ids)):
        found, most = peak(jobs)
        assert found == expected
        assert most < size * count / 2
