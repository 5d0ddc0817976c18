"""A short run of the fault harness on each store, and proof that it can fail."""

import pytest

from tests.chaos import faults
from tests.chaos.run import Plan, run

# A run is mostly waiting, but on a busy machine each of its several waits can be long.
pytestmark = pytest.mark.timeout(480)


@pytest.mark.long
def test_one_storm_of_every_fault_loses_and_repeats_nothing(store, tmp_path):
    kinds = faults.kinds(store)
    result = run(Plan(store, faults=1, overlap=(len(kinds),), backlog=40, bulk=20), tmp_path)

    assert result.violations == []
    # The other faults may find that the rest of the storm has left them nothing to hit.
    assert {*result.faults} >= {"crash_store", "kill_producer", "drop_notifier"}
    assert ("fail_over" in result.faults) == (store == "postgres")
    assert result.counts["enqueues acknowledged"] > 3 and result.counts["ticks"] > 0


@pytest.mark.stores("postgres")
def test_it_catches_workers_that_do_not_check_their_claim_token(store, tmp_path):
    result = run(Plan(store, mutation="no_token_check"), tmp_path)

    assert (tmp_path / "mutated").exists()
    assert ("effects_happen_once", "overtake/1 was written 2 times, not 1") in result.violations


@pytest.mark.stores("sqlite")
def test_it_catches_workers_that_ignore_the_blocker_flag(store, tmp_path):
    result = run(Plan(store, mutation="no_blocker_flag", patience=2), tmp_path)

    assert (tmp_path / "mutated").exists()
    left = [detail for rule, detail in result.violations if rule == "nothing_is_left"]
    assert any(detail.endswith("of dependant is blocked") for detail in left)
    assert ("effects_happen_once", "dependant/1 was written 0 times, not 1") in result.violations
