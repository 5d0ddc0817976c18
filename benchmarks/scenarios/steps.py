"""Jobs that write one row, beside the same transaction with no queue."""

from ..harness.trial import check
from .basic import Costs, timed_drain
from .distance import slow_link


def drain(trial):
    """With `link_ms` the worker reaches the store through a proxy, which the runner and the producer do not."""
    trial.set_up()
    trial.store.query("create table effects (number int not null)")
    alone = trial.contestant == "alone"
    count = trial.settings.jobs if alone else trial.produce("bulk")[0]
    if trial.setting("analyze", True):
        trial.store.settle()
    url, measured = slow_link(trial)
    if alone:
        metrics = _alone(trial, count, url)
    else:
        metrics = timed_drain(trial, count, url=url)
        trial.verify(count)
    written = trial.store.query("select count(*), count(distinct number) from effects where number > 0")
    check("rows written", written, [(count, count)])
    return metrics | measured


def _alone(trial, count, url):
    worker = trial.start("worker", expected=count, url=url)
    first = trial.started(1)
    costs = Costs(trial, worker)
    trial.wait_until(lambda: trial.events["done"], "the last transaction")
    [(end,)] = trial.events["done"]
    return {"rate": count / (end - first)} | costs.each(count)
