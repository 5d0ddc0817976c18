"""CPU-bound jobs in child processes."""


def crunch(trial):
    """Like a drain, but each child reports every start, since no one process sees them all."""
    if trial.contestant == "pool":
        trial.start("worker")
        trial.wait_until(lambda: trial.events["done"], "the pool")
        count, end = trial.events["done"][0]
    else:
        trial.set_up()
        count, _, _ = trial.produce("bulk")
        trial.observer.busy()  # connect before the clock starts
        trial.start("worker")
        trial.wait_until(lambda: len(trial.events["start"]) >= count, "the last job to start")
        end = trial.finished()
        trial.verify(count)
    rate = count / (end - min(moment for _, moment in trial.events["start"]))
    return {"rate": rate, "busy": rate * trial.settings.duration / trial.settings.concurrency}
