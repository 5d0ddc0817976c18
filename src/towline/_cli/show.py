"""`towline show`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby, islice
from typing import TYPE_CHECKING, Final

import click

from towline._cli import function, ids, job_table, options, output
from towline._cli.output import Cell, clip, compact, relative, stamp, text
from towline._client.client import Client
from towline._common.text import lasting
from towline._jobs import wire
from towline._jobs.events import Event
from towline._jobs.job import Job, Report
from towline._jobs.row import Row
from towline._jobs.states import State
from towline._ops import explain, views
from towline._ops.durable import view
from towline._ops.job_logs import LogEntry

if TYPE_CHECKING:
    from rich.console import RenderableType

_BLOCKERS_SHOWN: Final = 20
_RECORDS_SHOWN: Final = 50
_CHARACTERS_SHOWN: Final = 2000


@click.command()
@ids.one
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
    facts = _facts(job, report, client._read(views.row, job_id, payloads=False), now)
    parts: list[RenderableType] = [title, output.table(["name", ""], facts, whole=["name"], header=False)]
    if blockers := list(islice(client.blockers(job_id), _BLOCKERS_SHOWN + 1)):
        cut = f" (the first {_BLOCKERS_SHOWN}; --json lists all)" if len(blockers) > _BLOCKERS_SHOWN else ""
        parts += text(f"Blockers{cut}", "bold"), job_table.of(client, blockers[:_BLOCKERS_SHOWN], now)
    parts += function.sections(saved)
    if children := saved.children[:_BLOCKERS_SHOWN]:
        parts.append(function.heading("Children", "showing", len(children), saved.child_count))
        parts.append(job_table.of(client, children, now))
    headings = ("When", "Event", "Step", "Attempt", "Worker", "Details")
    parts.append(output.table(headings, map(_history_row, history), right=["Attempt"], whole=["When", "Event"]))
    if logs:
        parts.append(_log(logs))
    if job.error and job.error.traceback:
        parts.append(text(job.error.traceback.rstrip(), "red", lines=True))
    output.show(*parts)


def _facts(job: Job, report: Report, row: Row, now: datetime) -> Iterator[tuple[Cell, Cell]]:
    expiry = views.Expiry.of(row)
    expires = expiry.at and f"{stamp(expiry.at)} ({relative(expiry.at, now)})"
    facts = {
        "Arguments": clip(compact(job.args), _CHARACTERS_SHOWN),
        "Output": job.state == State.COMPLETED and clip(compact(job.output), _CHARACTERS_SHOWN),
        "Error": job.error and str(job.error),
        "Progress": job.progress and output.describe_progress(job.progress),
        "Step": job.step > 1 and f"{job.step}, of a job enqueued as {job.origin}",
        "Tick": job_table.tick(row),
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
