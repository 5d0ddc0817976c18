"""A Celery application, measured through Celery's own API so that the store makes no difference to how."""

from ..harness.trial import check
from .basic import percentiles


def drain(trial):
    """From the first task's start to the last's. Each returns when it started, so every result is read back too."""
    trial.set_up()
    trial.run("fill")
    trial.store.settle()
    trial.start("worker")
    trial.wait_until(lambda: trial.events["last"], "the last task to start")
    trial.run("collect")
    [(count, seconds)] = trial.events["collected"]
    return {"rate": (count - 1) / seconds}


def chord(trial):
    trial.set_up()
    trial.start("worker")
    trial.run("chord")
    [(members, seconds)] = trial.events["gathered"]
    check("results given to the body", members, trial.settings.jobs)
    return {"rate": members / seconds, "total_s": seconds}


def latency(trial):
    trial.set_up()
    trial.start("worker")
    trial.run("warm_up")
    trial.produce("paced")
    trial.wait_until(lambda: len(trial.events["waited"]) >= trial.settings.samples, "every task to start")
    return percentiles(trial, trial.settings.samples)
