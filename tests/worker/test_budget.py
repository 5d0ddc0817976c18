import time

from towline._worker.budget import Budget


def test_work_that_could_not_wait_its_turn_runs_up_no_lasting_debt():
    budget = Budget(share=0.05, longest=0.25)
    for _ in range(1000):
        budget.spend(time.monotonic() - 0.1)
    assert budget.ready_at <= time.monotonic() + 0.25


def test_work_is_put_off_in_proportion_to_its_cost():
    budget, began = Budget(share=0.05, longest=3600), time.monotonic()
    budget.spend(began - 10)
    assert budget.ready_at >= began + 199
