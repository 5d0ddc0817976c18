"""`towline jobs` and `towline show`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Any, Final

import click

from towline._cli import filters, function, hints, options, output
from towline._cli.output import Cell, clip, compact, relative, stamp, text
from towline._client.client import Client
from towline._common.text import lasting
from towline._jobs import wire
from towline._jobs.events import Event
from towline._jobs.job import Job, Progress, Report
from towline._jobs.states import State
from towline._ops import explain, views
from towline._ops.durable import view
from towline._ops.job_logs import LogEntry

if TYPE_CHECKING:
    from rich.console import RenderableType

_ROWS: Final = 500  # in one table, so that a long list streams
_BLOCKERS_SHOWN: Final = 20
_RECORDS_SHOWN: Final = 50
_CHARACTERS_SHOWN: Final = 2000


@click.command()
@filters.filtered
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, metavar="N", help="At most this many.")
@click.option("--all", "unlimited", is_flag=True, help="However many there are.")
@options.json
@options.pass_existing_client
def jobs(client: Client, match: dict[str, Any], limit: int, unlimited: bool, as_json: bool) -> None:
    """List jobs, newest first."""
    found = client.jobs(**match, limit=None if unlimited else limit + 1)
    if not (newest := list(islice(found, 1))):
        hints.mistyped(client, match)
    wanted = chain(newest, islice(found, None if unlimited else limit - 1))
    if as_json:
        output.print_json_list(wanted)
    else:
        now, first = client._read(views.now), True
        while some := list(islice(wanted, _ROWS)):
            output.show(_listing(some, now, header=first))
            first = False
        if first:
            output.say("No jobs match." if match else "There are no jobs.")
    if next(found, None):
        output.say(f"These are the newest {limit:,}; --limit N or --all shows more.", err=True)


def _listing(some: Sequence[Job], now: datetime, *, header: bool = True) -> RenderableType:
    rows = [
        (str(job.id), output.state(job.state), job.task, job.queue, relative(job.created_at, now), _details(job, now))
        for job in some
    ]
    headings = ("ID", "State", "Task", "Queue", "Created", "Details")
    return output.table(headings, rows, right=["ID"], whole=["State", "Created"], header=header)


def _details(job: Job, now: datetime) -> str:
    notes = [clip(compact(job.args), 60)] if job.args else []
    if job.state in (State.SCHEDULED, State.RETRYING):
        notes.append(f"due {relative(job.run_at, now)}" if job.run_at else "waits to be completed, or for a message")
    if job.state in (State.RUNNING, State.BLOCKED) and job.progress:
        notes.append(clip(describe_progress(job.progress), 60))
    if job.state != State.COMPLETED and job.error:
        notes.append(clip(str(job.error), 80))
    return "; ".join(notes)


def describe_progress(progress: Progress) -> str:
    total = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{total} done" + (f": {progress.note}" if progress.note else "")


@click.command()
@click.argument("job_id", metavar="ID", type=filters.JOB_ID)
@options.json
@options.pass_existing_client
def show(client: Client, job_id: int, as_json: bool) -> None:
    """Show one job, its history, and why it is not running."""
    job = client.get(job_id)
    why = client._read(explain.why, job_id)
    history, report = client.history(job_id), client.report(job_id)
    logs, saved = client.logs(job_id), client._read(view.read, job_id)
    if as_json:
        more = {"why": why, "report": report, "history": history, "blockers": list(client.blockers(job_id))}
        return output.print_json(wire.fields(job) | more | {"function": saved, "logs": logs})
    now = client._read(views.now)
    title = text(f"Job {job.id}  {job.task}  ", "bold") + output.state(job.state) + "\n" + text(why, "not bold")
    facts = _facts(job, report, client._read(views.expiry, job_id), now)
    parts: list[RenderableType] = [title, output.table(["name", ""], facts, whole=["name"], header=False)]
    if blockers := list(islice(client.blockers(job_id), _BLOCKERS_SHOWN + 1)):
        cut = f" (the first {_BLOCKERS_SHOWN}; --json lists all)" if len(blockers) > _BLOCKERS_SHOWN else ""
        parts += text(f"Blockers{cut}", "bold"), _listing(blockers[:_BLOCKERS_SHOWN], now)
    parts += function.sections(saved)
    if children := saved.children[:_BLOCKERS_SHOWN]:
        parts += function.heading("Children", "showing", len(children), saved.child_count), _listing(children, now)
    headings = ("When", "Event", "Step", "Attempt", "Worker", "Details")
    parts.append(output.table(headings, map(_history_row, history), right=["Attempt"], whole=["When", "Event"]))
    if logs:
        parts.append(_log(logs))
    if job.error and job.error.traceback:
        parts.append(text(job.error.traceback.rstrip(), "red", lines=True))
    output.show(*parts)


def _facts(job: Job, report: Report, expiry: views.Expiry, now: datetime) -> Iterator[tuple[Cell, Cell]]:
    expires = expiry.at and f"{stamp(expiry.at)} ({relative(expiry.at, now)})"
    facts = {
        "Arguments": clip(compact(job.args), _CHARACTERS_SHOWN),
        "Output": job.state == State.COMPLETED and clip(compact(job.output), _CHARACTERS_SHOWN),
        "Error": job.error and str(job.error),
        "Progress": job.progress and describe_progress(job.progress),
        "Step": job.step > 1 and f"{job.step}, of a job enqueued as {job.origin}",
        "Queue": job.queue + (f", priority {job.priority}" if job.priority else ""),
        "Expires": expires or (expiry.after and f"{lasting(expiry.after)} after it is due"),
        "Key": job.key,
        "Meta": job.meta and compact(job.meta),
        "Worker": job.worker,
        "Attempts": f"{report.attempts:,}; ran {lasting(report.running)}, waited {lasting(report.waiting)}",
    }
    return ((text(name, "dim"), str(value)) for name, value in facts.items() if value)


def _log(entries: Sequence[LogEntry]) -> RenderableType:
    cut = f" (the last {_RECORDS_SHOWN}; --json lists all)" if len(entries) > _RECORDS_SHOWN else ""
    lines = text(f"Log{cut}", "bold")
    for (step, attempt), some in groupby(entries[-_RECORDS_SHOWN:], lambda each: (each.step, each.attempt)):
        lines += text(f"\nStep {step}, attempt {attempt}", "not bold dim", lines=True)
        for each in some:
            message = each.message.replace("\n", "\n    ")  # so that no line of it can pass for a record
            lines.append("\n")
            lines += text(f"{stamp(each.at)} {each.level} {each.logger}: ", "not bold")
            lines += text(message, "not bold", lines=True)
    return lines


def _history_row(event: Event) -> Sequence[Cell]:
    notes = [] if event.duration is None else [f"ran {lasting(event.duration)}"]
    if event.error:
        notes.append(clip(str(event.error), 120))
    if event.old_args is not None:
        notes.append(f"its arguments were {clip(compact(event.old_args), 120)}")
    name, step = event.name.removeprefix("job."), f"{event.step} {event.task}"
    return stamp(event.at), name, step, event.attempt or None, event.worker, "; ".join(notes)
