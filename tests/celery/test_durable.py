"""A Celery task that uses checkpoints and waits, through `towline.celery.context()`."""

from contextlib import suppress

import pytest

import towline
from towline.celery import Celery, context
from towline.testing import Sandbox


@pytest.fixture
def own():
    with Celery(set_as_current=False) as app:

        @app.task(name="note", shared=False)
        def note(value):
            return value

        yield app


@pytest.fixture
def box(own):
    """Opens a sandbox, once the test has defined its task."""
    return lambda **options: Sandbox(own.registry, capture=[own.client], **options)


def notes(sandbox):
    return [job.state for job in sandbox.enqueued("note")]


@pytest.mark.parametrize("caught", [(), (BaseException,)])
def test_it_parks_even_if_it_swallows_that_and_its_callback_runs_once(own, box, caught):
    calls = []

    @own.task(name="nap", shared=False)
    def nap():
        context().once("first", calls.append, 1)
        with suppress(*caught):
            context().sleep(60)
        return "awake"

    with box() as sandbox:
        result = nap.apply_async(link=own.signature("note"))
        sandbox.drain()
        assert (result.state, notes(sandbox)) == ("PENDING", [])
        sandbox.advance(60)
        sandbox.drain()
        assert (result.result, notes(sandbox), calls) == ("awake", ["completed"], [1])


def test_an_error_raised_in_place_of_parking_fails_it(own, box):
    @own.task(name="nap", shared=False)
    def nap():
        try:
            context().sleep(60)
        except BaseException:
            raise ValueError("no time") from None

    with box() as sandbox:
        result = nap.delay()
        sandbox.drain(raise_errors=False)
        assert (result.state, str(result.result)) == ("FAILURE", "no time")


def test_a_swallowed_failure_of_once_fails_it_and_its_callback_does_not_run(own, box):
    @own.task(name="careless", shared=False)
    def careless():
        with suppress(ValueError):
            context().once("first", int, "x")

    with box() as sandbox:
        result = careless.apply_async(link=own.signature("note"))
        sandbox.drain(raise_errors=False)
        assert (result.state, notes(sandbox)) == ("FAILURE", [])


@pytest.mark.parametrize("fails", [False, True])
def test_what_it_sends_after_begin_inside_once_commits_with_the_checkpoint(own, box, url, fails):
    def send():
        context().begin()
        own.send_task("note", [1])
        if fails:
            raise ValueError("after the send")

    @own.task(name="sender", shared=False)
    def sender():
        context().once("send", send)

    with box(url=url, replay=True) as sandbox:
        result = sender.delay()
        sandbox.drain(raise_errors=False)
        assert (str(result.result), notes(sandbox)) == (("after the send", []) if fails else ("None", ["completed"]))


def test_it_does_not_expire_once_it_has_parked(own, box):
    @own.task(name="nap", shared=False)
    def nap():
        context().sleep(7200)

    with box() as sandbox:
        result = nap.apply_async(expires=3600)
        sandbox.drain()
        sandbox.advance(7200)
        sandbox.drain()
        assert result.state == "SUCCESS"


@pytest.mark.parametrize("options", [{}, {"autoretry_for": [Exception], "max_retries": 1, "default_retry_delay": 0}])
def test_a_failed_child_that_kills_it_is_forgotten_so_that_both_can_be_retried(own, box, options):
    stock = []

    @own.task(name="pick", shared=False)
    def pick():
        return stock.pop()

    @own.task(name="order", shared=False, **options)
    def order():
        return context().run(towline.call("pick"))

    with box() as sandbox:
        result = order.delay()
        sandbox.drain(raise_errors=False)
        assert (result.state, "pop from empty list" in str(result.result)) == ("FAILURE", True)
        stock.append("rope")
        assert sandbox.client.retry(sandbox.enqueued()) == 2
        sandbox.drain(raise_errors=False)
        assert own.AsyncResult(result.id).result == "rope"


@pytest.mark.parametrize(("ignored", "expected"), [(False, 3), (True, None)])
@pytest.mark.parametrize("retries", [0, 1])
def test_one_that_is_enqueued_by_name_has_its_return_value_for_its_output(own, box, retries, ignored, expected):
    own.conf.result_extended = True

    @own.task(name="add", bind=True, shared=False, ignore_result=ignored)
    def add(self, x, y):
        if self.request.retries < retries:
            raise self.retry(countdown=0)
        own.send_task("note", [x])
        return x + y

    with box() as sandbox:
        job = sandbox.client.enqueue(towline.call("add", {"x": 1, "y": 2}))
        sandbox.drain()
        assert sandbox.client.wait(job, timeout=0) == expected
