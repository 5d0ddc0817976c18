"""`towline load`."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

import click

from towline import catalog
from towline._cli import options, output, values
from towline._client.client import Client
from towline._common import clock
from towline._common.text import plural
from towline._jobs.row import Row
from towline._jobs.states import FINISHED
from towline._ops import views
from towline._tasks.call import Call

_BATCH: Final = 500
_CHECK_EVERY: Final = 0.25
_SURPRISES_SHOWN: Final = 20
_NUMBER: Final = options.Value("number", values.number)


class _Run:
    """The jobs that were enqueued, and what became of them."""

    def __init__(self, client: Client, calls: Iterator[tuple[catalog.Kind, Call[Any]]]) -> None:
        self._client, self._calls = client, calls
        self.unfinished: dict[int, catalog.Kind] = {}
        self.sent: Counter[str] = Counter()
        self.as_expected: Counter[str] = Counter()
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

    def check(self) -> None:
        """Judge the jobs that have ended. It stops at the first page of which no job has started."""
        ids = list(self.unfinished)
        for start in range(0, len(ids), _BATCH):
            page = ids[start : start + _BATCH]
            rows = self._client._read(views.rows, page)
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
                name: {"enqueued": self.sent[name], "as_expected": self.as_expected[name]}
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
            self.as_expected[kind.name] += 1
        else:
            self.surprises.append(f"job {row.id} ({kind.name}) was {found}, not {expected}")


def _ending(state: str, error: str | None, step: int, attempt: int) -> str:
    return f"{state}{f' with {error}' if error else ''} on attempt {attempt} of step {step}"


@click.command()
@click.option("--jobs", type=click.IntRange(1), default=200, show_default=True, help="How many jobs to enqueue.")
@click.option("--rate", type=_NUMBER, default=20, show_default=True, help="Jobs a second; 0 for all at once.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same jobs.")
@click.option("--scale", type=_NUMBER, default=1, show_default=True, help="Multiply every duration by this.")
@click.option("--kind", "kinds", multiple=True, help="Use only this kind. May be repeated.")
@click.option("--wait/--no-wait", default=True, help="Whether to wait for the jobs to end, and check them.")
@click.option("--timeout", type=options.DURATION, help="Give up this long after the last enqueue.")
@options.json
@options.pass_client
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
    run = _Run(client, catalog.mix(seed, scale, kinds))
    if wait and not any("catalog.fast" in worker.tasks for worker in client.workers()):
        output.say("No worker runs the catalog yet; start one with: towline worker towline.catalog", err=True)
    try:
        _drive(run, jobs, rate, wait, math.inf if timeout is None else timeout)
    except KeyboardInterrupt:
        output.say("Interrupted; the jobs that were enqueued remain.", err=True)
    if not wait:
        count = run.sent.total()
        return output.print_json({"enqueued": count}) if as_json else output.say(f"Enqueued {plural(count, 'job')}.")
    report = run.report()
    output.print_json(report) if as_json else _show(report)
    if not report["ok"]:
        raise SystemExit(1)


def _drive(run: _Run, jobs: int, rate: float, wait: bool, timeout: float) -> None:
    with output.progress() as bars:
        sending, ending = bars.add_task("enqueued", total=jobs), bars.add_task("ended", total=jobs, visible=wait)
        began = sent_at = check_at = time.monotonic()
        while (sent := run.sent.total()) < jobs or (wait and run.unfinished):
            now = time.monotonic()
            due = min(jobs, int((now - began) * rate) + 1) if rate else jobs
            if wait and now >= check_at:
                run.check()
                check_at = time.monotonic() + _CHECK_EVERY
                if sent == jobs and now - sent_at > timeout:
                    return
            elif due > sent:
                run.send(min(due - sent, _BATCH))
                sent_at = time.monotonic()
            else:
                time.sleep(min(_CHECK_EVERY, max(began + sent / rate - now, 0)) if sent < jobs else _CHECK_EVERY)
            bars.update(sending, completed=run.sent.total())
            bars.update(ending, completed=run.ended)


def _show(report: dict[str, Any]) -> None:
    rows = [
        (output.text(name, "" if each["enqueued"] == each["as_expected"] else "red"), *each.values())
        for name, each in report["kinds"].items()
    ]
    ended = report["enqueued"] - report["unfinished"]
    lines = [f"{ended} jobs ended in {report['seconds']:.1f} s: {report['jobs_per_second']:.1f} a second"]
    if report["wait"]:
        lines.append("waited " + ", ".join(f"{name} {wait * 1000:.0f} ms" for name, wait in report["wait"].items()))
    lines += report["surprises"][:_SURPRISES_SHOWN]
    failure = output.text(f"{len(report['surprises'])} ended otherwise; {report['unfinished']} unfinished.", "red")
    output.show(
        output.table(("kind", "enqueued", "as expected"), rows, right=["enqueued", "as expected"]),
        output.text("\n".join(lines), lines=True),
        output.text("Every job ended as its kind says.", "green") if report["ok"] else failure,
    )
