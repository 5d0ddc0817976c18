"""Each store call of a scenario fails in turn, before it takes effect and after, and no promise is broken."""

import itertools
import logging

import pytest

import towline
from tests.faults import sweep_scenarios as scenarios
from tests.faults.saboteur import AFTER, BEFORE, RESENT, Saboteur
from tests.support.network import with_options
from tests.support.sampling import FULL

pytestmark = pytest.mark.long

SCENARIOS = ["enqueues", "chain", "fan_out", "fan_in", "limit", "retry", "backlog", "tick", "rescue", "shift", "batch"]
SERVERS = ["redis", "mariadb", "postgres"]


def skip_out_of_turn(turn, when, store, config):
    """A sweep is slow on a server, so they take turns. PostgreSQL has the most ways to commit, and loses each reply."""
    if FULL or config.getoption("store") or store == "sqlite" or when == RESENT or (store, when) == ("postgres", AFTER):
        return
    if store != SERVERS[(turn + (when == AFTER)) % len(SERVERS)]:
        pytest.skip("it is another server's turn: set TOWLINE_TEST_MATRIX=full")


@pytest.fixture
def shop(store, url):
    with scenarios.Shop(with_options(url, synchronous="OFF") if store == "sqlite" else url) as shop:
        yield shop


def sweep(scenario, shop, saboteur):
    """Run it until it makes no call that has not been failed in an earlier run."""
    scenario(shop, 100)  # connections are opened, and Redis learns its scripts
    shop.check()
    for n in itertools.count(200, 100):
        try:
            with saboteur.run():
                scenario(shop, n)
            shop.check()
        except Exception as error:
            error.add_note(f"in the run from {n}, this call failed {saboteur.when} taking effect: {saboteur.victim}")
            raise
        if not saboteur.victim:
            return


def check_every_call(scenario, when, shop, store, monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "towline")
    saboteur = Saboteur(store, when, monkeypatch)
    sweep(scenario, shop, saboteur)
    print(f"swept {store} {scenario.__name__} {when}: {len(saboteur.failed)} calls")  # for the manual, by `pytest -s`
    # The last run went to its end unharmed, and each call of it had been made to raise in an earlier one.
    assert len(saboteur.calls) >= (5 if when == BEFORE else 2) and set(saboteur.calls) <= set(saboteur.failed)
    assert saboteur.raised == len(saboteur.failed)
    assert caplog.messages == []  # no job died, and no error was a surprise to the worker


@pytest.mark.parametrize("when", [BEFORE, AFTER])
@pytest.mark.parametrize("name", SCENARIOS)
def test_no_failed_call_breaks_a_promise(name, when, shop, store, monkeypatch, caplog, pytestconfig):
    skip_out_of_turn(SCENARIOS.index(name), when, store, pytestconfig)
    check_every_call(getattr(scenarios, name), when, shop, store, monkeypatch, caplog)


@pytest.mark.stores("redis")
@pytest.mark.parametrize("name", SCENARIOS)
def test_nor_does_a_call_that_redis_gets_twice(name, shop, store, monkeypatch, caplog):
    check_every_call(getattr(scenarios, name), RESENT, shop, store, monkeypatch, caplog)


@pytest.mark.parametrize("when", [BEFORE, AFTER])
def test_the_sweep_finds_the_one_call_at_which_a_careless_application_goes_wrong(when, shop, store, monkeypatch):
    def careless(shop, n):
        """It takes an error to mean that the job is there, or that it is not, when it can mean either."""
        post = towline.call("post", {"n": n})
        try:
            shop.promise(shop.client.enqueue(post), n, n)
        except towline.StoreError:
            shop.entries += [n] if when == BEFORE else []
        shop.work()

    with pytest.raises(AssertionError, match="the ledger"):
        sweep(careless, shop, Saboteur(store, when, monkeypatch))
