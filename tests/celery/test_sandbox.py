"""Celery's tasks in a sandbox."""

import traceback
from datetime import UTC, datetime

import pytest

from towline.celery import Celery
from towline.testing import Sandbox


@pytest.fixture
def own():
    with Celery(set_as_current=False) as app:

        @app.task(name="broken", shared=False)
        def broken():
            raise ValueError("no stock")

        @app.task(name="patient", bind=True, shared=False, throws=KeyError)
        def patient(self):
            raise KeyError("gone") if self.request.retries else self.retry(countdown=60)

        yield app


def test_a_drain_stores_a_tasks_exception_and_raises_it(own):
    with Sandbox(own.registry, capture=[own.client]) as box:
        result = own.send_task("broken")
        with pytest.raises(ValueError, match="no stock") as caught:
            box.drain()
        assert traceback.extract_tb(caught.tb)[-1].name == "broken"
        assert result.state == "FAILURE"


@pytest.mark.parametrize("year", [2001, 2101])
def test_expires_follows_the_sandboxs_clock(own, year):
    @own.task(name="again", bind=True, shared=False)
    def again(self, **options):
        if self.request.retries < 2:
            raise self.retry(countdown=600, **options)

    with Sandbox(own.registry, capture=[own.client], now=datetime(year, 1, 1, tzinfo=UTC)) as box:
        results = [again.apply_async(expires=seconds) for seconds in (900, 1500)]
        results.append(again.apply_async(kwargs={"expires": 900}))  # each retry has an expiry of its own
        for _ in range(3):
            box.drain()
            box.advance(600)
        assert [each.state for each in results] == ["REVOKED", "SUCCESS", "SUCCESS"]


def test_an_eager_sandbox_raises_it_from_the_send(own):
    with Sandbox(own.registry, capture=[own.client], eager=True), pytest.raises(ValueError, match="no stock"):
        own.send_task("broken")


def test_a_bare_retry_and_an_expected_error_are_not_raised(own):
    with Sandbox(own.registry, capture=[own.client]) as box:
        result, states = own.send_task("patient"), []
        for _ in range(2):
            box.drain()
            states.append(result.state)
            box.advance(60)
        assert states == ["RETRY", "FAILURE"]
