"""Gathering what the rules judge, once every process has stopped."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.chaos import effects, journal, ledger, new_orders, new_tasks, tasks
from tests.chaos.invariants import CELERY
from tests.chaos.records import TICK, Evidence, Reading, Span, Spend, Stored

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_WINDOW = round(tasks.WINDOW * 1e6)


def gather(client, site, schedules, old_workers, end):
    """Schedules go on while the workers stop, so ticks after `end`, a `time.time()`, are left out."""
    directory = site.directory
    found = Evidence(
        orders=ledger.read(directory),
        jobs=[],
        effects=[each for each in effects.read(site.url) if not _is_tick_after(each.name, end)],
        starts=[(name, start["at"]) for start in journal.read(directory / "starts") for name in start["names"]],
        schedules=schedules,
        replays=[(each["name"], each["value"]) for each in journal.read(directory / "replays")],
        readings=[Reading(each["name"], each["chunks"], True) for each in journal.read(directory / "readings")],
        old_workers=old_workers,
    )
    starts = Counter(name for name, _ in found.starts)
    for job in client.jobs():
        name = _name(job)
        if job.task == TICK and job.state != "completed" and job.created_at.timestamp() > end:
            continue
        found.jobs.append(Stored(job.id, name, job.state))
        if "gate" in job.args:
            _add_flow(found, job, client.history(job))
        elif job.task == "plain" and starts[name] > 1:
            found.claims[name] = sum(event.name == "job.started" for event in client.history(job))
        elif "item" in job.args and job.state == "completed":
            found.batch_outputs.append((name, job.output))
        elif job.task == "narrator" and job.state == "completed":
            found.readings.append(Reading(name, new_orders.chunks_of(client, job), False))
    return found


def _name(job):
    if job.task.startswith("celery."):
        return f"{CELERY}/{job.id}"
    return job.key if job.task == "link" else job.args.get("item", job.args)["name"]


def _is_tick_after(name, end):
    return name.startswith(f"{TICK}/") and int(name.rpartition("/")[2]) * tasks.TICK_EVERY > end


def _add_flow(found, job, history):
    """A limit has two witnesses: the store, of every claim, and the handlers, of the attempts that committed."""
    gate, overridden = f"{job.task} {job.args['gate']}", job.task == "overridden"
    limit, rates = _rules(job)
    for event in history:
        if event.name == "job.started":
            start, at = event.at.timestamp(), (event.at - _EPOCH) // _MICROSECOND
            found.spends += (Spend(gate + of, count, _WINDOW, at, cost, overridden) for of, count, cost in rates)
        elif limit and event.duration is not None:
            found.spans.append(Span(f"{gate}, by its history,", limit, start, event.at.timestamp(), overridden))
    if limit and (effect := found.written.get(job.args["name"])):
        found.spans.append(Span(f"{gate}, by its handlers,", limit, effect.began, effect.at, overridden))


def _rules(job):
    """The count of its limit, and for each rate some words, its count and what this job costs."""
    match job.task:
        case "rated":
            return None, [("", tasks.RATE, 1)]
        case "costed":
            return None, [(" in requests", new_tasks.REQUESTS, 1), (" in tokens", new_tasks.TOKENS, job.args["cost"])]
        case "overridden":
            counts = new_tasks.ROOMY | {job.args["group"]: job.args["count"]}
            return counts["seats"], [("", counts["calls"], 1)]
    return tasks.LIMITS[job.task], []
