"""A table of jobs, as `towline jobs` lists them and `towline show` lists blockers and children."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from towline._cli import output
from towline._cli.output import Cell, clip, compact, relative
from towline._client.client import Client
from towline._common import clock
from towline._jobs import extra
from towline._jobs.job import Job
from towline._jobs.row import Row
from towline._jobs.states import State
from towline._ops import views
from towline._ops.durable import view

if TYPE_CHECKING:
    from rich.console import RenderableType


def of(client: Client, jobs: Sequence[Job], now: datetime, *, header: bool = True) -> RenderableType:
    rows = {(row.id, row.step, row.state): row for row in client._read(views.rows, [job.id for job in jobs])}
    lines = (_line(job, rows.get((job.id, job.step, job.state.value)), now) for job in jobs)
    headings = ("ID", "State", "Task", "Queue", "Created", "Details")
    return output.table(headings, lines, right=["ID"], whole=["State", "Created"], header=header)


def tick(row: Row) -> str | None:
    return None if row.tick is None else output.stamp_in(clock.to_datetime(row.tick), row.zone or "UTC")


def _line(job: Job, row: Row | None, now: datetime) -> Sequence[Cell]:
    """`row` has what a `Job` leaves out. It is None if the job has moved on since it was read."""
    state = output.state(job.state) + (" (skipped)" if row and extra.is_skipped(row) else "")
    return str(job.id), state, job.task, job.queue, relative(job.created_at, now), "; ".join(_details(job, row, now))


def _details(job: Job, row: Row | None, now: datetime) -> Iterator[str]:
    if job.args:
        yield clip(compact(job.args), 60)
    if row and (at := tick(row)):
        yield f"tick {at}"
    if row and (wait := view.waiting_for(row)):
        yield str(wait)
    elif job.state in (State.SCHEDULED, State.RETRYING):
        yield f"due {relative(job.run_at, now)}" if job.run_at else "waits to be completed"
    if job.state in (State.RUNNING, State.BLOCKED) and job.progress:
        yield clip(output.describe_progress(job.progress), 60)
    if job.state != State.COMPLETED and job.error:
        yield clip(str(job.error), 80)
