"""A short run of the fault harness on each store, and proof that it can fail."""

import os

import pytest

from tests.chaos import faults
from tests.chaos.mutations import MUTATIONS
from tests.chaos.plan import Plan
from tests.chaos.run import run
from tests.support import released

# A run is mostly waiting, but on a busy machine each of its several waits can be long.
pytestmark = pytest.mark.timeout(480)

FULL = os.environ.get("TOWLINE_TEST_MATRIX") == "full"
SAMPLE = ["no_token_check", "lost_place", "forgotten_checkpoint"]


def has_release():
    try:
        return bool(released.checkout())
    except released.NoHistory:
        return False


@pytest.mark.long
def test_one_storm_of_every_fault_loses_and_repeats_nothing(store, tmp_path):
    kinds, upgrade = faults.kinds(store), (FULL or store == "sqlite") and has_release()
    result = run(Plan(store, faults=1, overlap=(len(kinds),), backlog=60, bulk=20, upgrade=upgrade), tmp_path)

    assert result.violations == []
    # The other faults may find that the rest of the storm has left them nothing to hit.
    assert {*result.faults} >= {"crash_store", "kill_producer", "drop_notifier", "hang_handlers"}
    assert ("fail_over" in result.faults) == (store == "postgres")
    assert result.faults["upgrade_the_fleet"] == 2 * upgrade
    assert result.counts["enqueues acknowledged"] > 3 and result.counts["ticks"] > 0


def mutations_on(store):
    return [name for name in (MUTATIONS if FULL else SAMPLE) if MUTATIONS[name].plan.store == store]


def is_caught(name, directory):
    _, rule, plan = MUTATIONS[name]
    return rule in {violation.rule for violation in run(plan, directory).violations}


@pytest.mark.parametrize("name", mutations_on("sqlite"))
@pytest.mark.stores("sqlite")
def test_a_planted_fault_breaks_its_rule(name, store, tmp_path):
    assert is_caught(name, tmp_path)


@pytest.mark.parametrize("name", mutations_on("postgres"))
@pytest.mark.stores("postgres")
def test_a_planted_fault_that_needs_row_locks_breaks_its_rule(name, store, tmp_path):
    assert is_caught(name, tmp_path)
