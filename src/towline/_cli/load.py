"""`towline load`."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

import click
import msgspec

from towline import catalog
from towline._cli import options, reads
from towline._client.client import Client
from towline._common import clock
from towline._common.text import printable
from towline._jobs.row import Row
from towline._jobs.states import FINISHED
from towline._tasks.call import Call

if TYPE_CHECKING:
    from rich.console import Console

_BATCH: Final = 500
_LOOK_EVERY: Final = 0.25
_SURPRISES_SHOWN: Final = 20


class _Run:
    """The jobs that were enqueued, and what became of them."""

    def __init__(self, client: Client, calls: Iterator[tuple[catalog.Kind, Call[Any]]]) -> None:
        self._client, self._calls = client, calls
        self.unfinished: dict[int, catalog.Kind] = {}
        self.sent: Counter[str] = Counter()
        self.right: Counter[str] = Counter()
        self.surprises: list[str] = []
        self._waits: list[float] = []
        self._first, self._last = math.inf, 0

    @property
    def ended(self) -> int:
        return self.sent.total() - len(self.unfinished)

    def send(self, count: int) -> None:
        batch = list(islice(self._calls, count))
        for (kind, _), job in zip(batch, self._client.enqueue_many(call for _, call in batch), strict=True):
            self.unfinished[job.id] = kind
            self.sent[kind.name] += 1

    def look(self) -> None:
        """Oldest first, and no further than the workers have got."""
        ids = list(self.unfinished)
        for start in range(0, len(ids), _BATCH):
            page = ids[start : start + _BATCH]
            rows = reads.read(self._client, lambda db, ids: db.read(ids), page)
            for job_id in set(page) - {row.id for row in rows}:
                self.surprises.append(f"job {job_id} ({self.unfinished.pop(job_id).name}) was deleted")
            for row in rows:
                if row.state in FINISHED:
                    self._judge(row, self.unfinished.pop(row.id))
            if not any(row.started_at for row in rows):
                break

    def report(self) -> dict[str, Any]:
        seconds, waits = max(self._last - self._first, 0) / clock.SECOND, sorted(self._waits)
        ranks = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
        return {
            "ok": not (self.surprises or self.unfinished),
            "enqueued": self.sent.total(),
            "unfinished": len(self.unfinished),
            "seconds": seconds,
            "jobs_per_second": self.ended / seconds if seconds else 0,
            "wait": {name: waits[math.ceil(rank * len(waits)) - 1] for name, rank in ranks.items() if waits},
            "kinds": {
                name: {"enqueued": self.sent[name], "as_expected": self.right[name]}
                for name in catalog.KINDS
                if name in self.sent
            },
            "surprises": self.surprises,
        }

    def _judge(self, row: Row, kind: catalog.Kind) -> None:
        self._first, self._last = min(self._first, row.created_at), max(self._last, row.finished_at or 0)
        if row.started_at and row.attempt == row.step == 1:  # otherwise its first start is no longer on the row
            self._waits.append(max(row.started_at - max(row.run_at, row.created_at), 0) / clock.SECOND)
        found = _ending(row.state, row.error_type, row.step, row.attempt)
        if found == (expected := _ending(kind.state, kind.error, kind.steps, kind.attempts)):
            self.right[kind.name] += 1
        else:
            self.surprises.append(f"job {row.id} ({kind.name}) was {found}, not {expected}")


def _ending(state: str, error: str | None, step: int, attempt: int) -> str:
    return f"{state}{f' with {error}' if error else ''} on attempt {attempt} of step {step}"


def _finite(ctx: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("it must be a finite number")
    return value


@click.command()
@click.option("--jobs", type=click.IntRange(1), default=200, show_default=True, help="How many jobs to enqueue.")
@click.option(
    "--rate",
    type=click.FloatRange(0),
    default=20,
    show_default=True,
    callback=_finite,
    help="Jobs a second; 0 for all at once.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same jobs.")
@click.option(
    "--scale",
    type=click.FloatRange(0),
    default=1,
    show_default=True,
    callback=_finite,
    help="Multiply every duration by this.",
)
@click.option("--kind", "kinds", multiple=True, help="Use only this kind. May be repeated.")
@click.option("--wait/--no-wait", default=True, help="Whether to wait for the jobs to end, and check them.")
@click.option("--timeout", type=options.DURATION, help="Give up this long after the last enqueue.")
@options.json
@options.creating
def load(
    jobs: int,
    rate: float,
    seed: int,
    scale: float,
    kinds: tuple[str, ...],
    wait: bool,
    timeout: float | None,
    as_json: bool,
    client: Client,
) -> None:
    """Enqueue a mix of rehearsal jobs and check how they end.

    Run them with `towline worker towline.catalog`. The exit status is 1 if any job did not end as its kind says.
    """
    from rich.console import Console

    calls, console = catalog.mix(seed, scale, kinds), Console(stderr=True)
    if wait and not any("catalog.fast" in worker.tasks for worker in client.workers()):
        console.print("No worker runs the catalog yet; start one with: towline worker towline.catalog")
    run = _Run(client, calls)
    try:
        _drive(run, jobs, rate, console, (math.inf if timeout is None else timeout) if wait else None)
    except KeyboardInterrupt:
        console.print("Interrupted; the jobs that were enqueued remain.")
    if not wait:
        count = run.sent.total()
        return click.echo(msgspec.json.encode({"enqueued": count}) if as_json else f"Enqueued {count} jobs.")
    report = run.report()
    click.echo(msgspec.json.encode(report)) if as_json else _show(report)
    if not report["ok"]:
        raise SystemExit(1)


def _drive(run: _Run, jobs: int, rate: float, console: Console, patience: float | None) -> None:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        sending = progress.add_task("enqueued", total=jobs)
        ending = progress.add_task("ended", total=jobs, visible=patience is not None)
        began = sent_at = look_at = time.monotonic()
        while (sent := run.sent.total()) < jobs or (patience is not None and run.unfinished):
            now = time.monotonic()
            if (due := min(jobs, int((now - began) * rate) + 1) if rate else jobs) > sent:
                run.send(min(due - sent, _BATCH))
                sent_at = time.monotonic()
            elif patience is not None and now >= look_at:
                run.look()
                look_at = time.monotonic() + _LOOK_EVERY
                if sent == jobs and now - sent_at > patience:
                    return
            else:
                time.sleep(min(_LOOK_EVERY, max(began + sent / rate - now, 0)) if sent < jobs else _LOOK_EVERY)
            if patience is not None and now >= look_at + _LOOK_EVERY:  # the enqueues have left no gap
                run.look()
                look_at = time.monotonic() + _LOOK_EVERY
            progress.update(sending, completed=run.sent.total())
            progress.update(ending, completed=run.ended)


def _show(report: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False)
    table = Table("kind", box=None, pad_edge=False)
    for heading in ("enqueued", "as expected"):
        table.add_column(heading, justify="right")
    for name, counts in report["kinds"].items():
        style = None if counts["enqueued"] == counts["as_expected"] else "red"
        table.add_row(name, str(counts["enqueued"]), str(counts["as_expected"]), style=style)
    console.print(table)
    ended = report["enqueued"] - report["unfinished"]
    console.print(f"\n{ended} jobs ended in {report['seconds']:.1f} s: {report['jobs_per_second']:.1f} a second")
    if report["wait"]:
        console.print("waited " + ", ".join(f"{name} {wait * 1000:.0f} ms" for name, wait in report["wait"].items()))
    for surprise in report["surprises"][:_SURPRISES_SHOWN]:
        console.print(printable(surprise), style="red")
    if report["ok"]:
        console.print("Every job ended as its kind says.", style="green")
    else:
        console.print(f"{len(report['surprises'])} ended otherwise; {report['unfinished']} unfinished.", style="red")
