"""Gathering what the invariants judge, once every process has stopped."""

from tests.chaos import effects, journal, ledger
from tests.chaos.invariants import TICK, Evidence, Span, Stored, order_of
from tests.chaos.tasks import LIMITS


def gather(client, site, jobs):
    written = effects.read(site.url)
    return Evidence(
        orders=ledger.read(site.directory),
        jobs=[Stored(job.id, order_of(_name(job)), job.state) for job in jobs if not _is_last_tick(job)],
        effects=written,
        starts=[(start["name"], start["at"]) for start in journal.read(site.directory / "starts")],
        spans=list(_spans(client, jobs, {effect.name: effect for effect in written})),
    )


def _name(job):
    return job.args.get("item", job.args)["name"]


def _is_last_tick(job):
    """The schedule goes on while the workers stop, which is after a moment when nothing was unfinished."""
    return job.task == TICK and job.state in ("pending", "retrying")


def _spans(client, jobs, written):
    """Two witnesses: the store, of every claim, and the handlers, of the attempts that committed."""
    for job in jobs:
        if limit := LIMITS.get(job.task):
            gate = f"{job.task} {job.args['gate']}"
            for event in client.history(job):
                if event.name == "job.started":
                    start = event.at
                elif event.duration is not None:
                    yield Span(f"{gate}, by its history,", limit, start.timestamp(), event.at.timestamp())
            if effect := written.get(job.args["name"]):
                yield Span(f"{gate}, by its handlers,", limit, effect.began, effect.at)
