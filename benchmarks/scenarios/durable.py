"""Durable functions: their checkpoints, their waits and their live output."""

from ..contestants import durable_tasks as tasks
from ..contestants import towline_tasks
from ..harness.trial import PATIENCE, check
from . import basic, fills


def functions(trial):
    """One worker empties a backlog of functions, each of so many checkpoints."""
    trial.set_up()
    trial.store.query("create table effects (job text not null)")
    count, _, _ = trial.produce("bulk", jobs=trial.setting("jobs") or trial.settings.functions)
    trial.store.settle()
    metrics = basic.timed_drain(trial, count)
    trial.verify(count)
    rows = count * trial.settings.checkpoints if trial.settings.task == "rows" else 0
    check("rows written", trial.store.query("select count(*), count(distinct job) from effects"), [(rows, rows)])
    return metrics if trial.setting("jobs") else {"function_ms": 1000 / metrics["rate"]}


def latency(trial):
    """From a send to the waiting function's next line, or from an emit to its reader, each in another process."""
    kind, samples = trial.settings.task, trial.settings.samples
    if kind == "noop":
        return basic.latency(trial)
    trial.set_up()
    trial.start("worker")
    trial.run(kind, patience=PATIENCE)
    trial.wait_until(lambda: len(trial.events["woke"]) > samples, "every sample")
    trial.finished()
    trial.verify(samples + 1 if kind == "message" else 1)
    trial.events["waited"] = trial.events["woke"][1:]  # the first was to warm up
    return basic.percentiles(trial, samples)


def parked(trial):
    """A drain of plain jobs beside a crowd of parked functions, which the worker knows and could run."""
    crowd, count = trial.settings.crowd, trial.settings.jobs
    trial.store.reset(template=fills.kept(trial, [crowd, count], _parked_crowd))
    metrics = basic.timed_drain(trial, count)
    trial.verify(count)
    if crowd:
        client = trial.observer.client
        check("parked functions", client.stats().tasks[tasks.parked.name]["scheduled"], crowd)
        copy = next(client.jobs(task=tasks.parked, limit=1))
        client.send(copy, tasks.times, 0.5)
        fills.work_off(trial, "filler")
        check("the output of a copy that was woken", client.get(copy).output, [7, 0.5])
    return metrics


def _parked_crowd(trial, client):
    """One function that a worker has parked, copied in SQL with its journal, and then the jobs to be timed."""
    if crowd := trial.settings.crowd:
        store, original = trial.store, client.enqueue(tasks.parked.bind(7)).id
        fills.work_off(trial, "filler")
        columns = ", ".join(f'"{name}"' for name in store.columns("towline_jobs") if name != "id")
        store.query(
            f"insert into towline_jobs ({columns}) select {columns} from towline_jobs, generate_series(2, {crowd})"
        )
        for table in ("towline_journal", "towline_history"):
            columns = [f'"{name}"' for name in store.columns(table) if name != "job"]
            store.query(
                f"insert into {table} (job, {', '.join(columns)}) select copy.id, kept.{', kept.'.join(columns)} "
                f"from towline_jobs as copy, {table} as kept where copy.id <> {original} order by copy.id"
            )
    fills.add(client, trial.settings.jobs, lambda _: towline_tasks.noop.bind(0))
