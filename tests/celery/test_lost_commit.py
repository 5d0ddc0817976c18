"""A task has returned, and the connection of its transaction is gone before the commit."""

import pytest

import towline
from tests.support.stores import query
from tests.support.waiting import until
from towline.celery import context


@pytest.mark.stores("postgres")
@pytest.mark.parametrize(
    ("acks_late", "state", "runs"), [(True, "completed", 2), (False, "dead", 1)], ids=["late", "early"]
)
def test_it_runs_again_only_under_acks_late(new_app, url, job_of, acks_late, state, runs):
    app, backends = new_app(), []

    @app.task(name="cut_off", acks_late=acks_late, shared=False)
    def cut_off():
        backends.append(pid := context().begin().info.backend_pid)
        if len(backends) == 1:
            query(url, "SELECT pg_terminate_backend(%s)", [pid])
            until(lambda: not query(url, "SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]))

    with towline.Worker(app.client, app.registry):
        result = cut_off.delay()
        until(lambda: job_of(result).finished_at)

    assert (job_of(result).state, len(backends)) == (state, runs)
