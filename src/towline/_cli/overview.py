"""`towline stats` and `towline workers`."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

import click

from towline._cli import options, output, values
from towline._cli.output import Cell, clip, relative, text
from towline._client.client import Client
from towline._common.errors import StoreError
from towline._common.text import lasting
from towline._jobs.states import State
from towline._jobs.stats import Counts, Stats
from towline._ops import views

if TYPE_CHECKING:
    from rich.console import RenderableType


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, print a line each time.")
@click.option("--interval", type=options.Value("time", values.interval), default="2s", help="How often.  [default: 2s]")
@options.json
@options.pass_existing_client
def stats(client: Client, watch: bool, interval: float, as_json: bool) -> None:
    """Count jobs by state, queue and task."""
    readings: Iterable[Stats | str] = [client.stats()]
    if watch:
        readings = chain(readings, _later_stats(client, interval))
    with suppress(KeyboardInterrupt):
        if watch and not as_json and output.console().is_terminal:
            from rich.live import Live

            with Live(console=output.console(), auto_refresh=False) as live:
                for found in readings:
                    live.update(text(found, "red") if isinstance(found, str) else _counts(found), refresh=True)
        for found in readings:
            if isinstance(found, str):
                output.say(found, err=True)
            else:
                output.print_json(found) if as_json else output.show(_counts(found))


def _later_stats(client: Client, interval: float) -> Iterator[Stats | str]:
    """Without end. During an outage, which is when people are watching, it gives the error's words instead."""
    while True:
        time.sleep(min(interval, 86_400))
        try:
            yield client.stats()
        except StoreError as error:
            yield f"Still trying: {error}"


def _counts(found: Stats) -> RenderableType:
    if not found.queues:
        return text("There are no jobs.")
    # Empty columns are left out, so that the table fits a terminal.
    states = [state for state in State if found[state] or state in (State.PENDING, State.RUNNING)]
    headings = [*(state.capitalize() for state in states), "Oldest pending"]

    def row(name: Cell, counts: Counts) -> Sequence[Cell]:
        numbers = (text(counts[state], output.STATE_STYLES[state] if counts[state] else "dim") for state in states)
        return name, *numbers, None if counts.oldest_pending is None else lasting(counts.oldest_pending)

    def rows() -> Iterator[Sequence[Cell]]:
        for name, counts in found.queues.items():
            yield row(text(f"{name} (paused)", "yellow") if name in found.paused else name, counts)
        if len(found.queues) > 1:
            yield row(text("All queues", "bold"), found)
        if found.tasks:
            yield ()
            yield [text(heading, "bold") for heading in ("Task", *headings)]
            yield from (row(name, counts) for name, counts in found.tasks.items())

    return output.table(["Queue", *headings], rows(), right=headings)


@click.command()
@options.json
@options.pass_existing_client
def workers(client: Client, as_json: bool) -> None:
    """List the live workers."""
    live = client.workers()
    if as_json:
        return output.print_json_list(live)
    if not live:
        return output.say("No worker is running. Start one with `towline worker MODULE`.")
    now = client._read(views.now)
    rows = [
        (
            each.id + " (draining)" * each.draining + " (stalled)" * each.stalled,
            f"{each.host}, pid {each.pid}",
            f"{each.running}/{each.concurrency}" + (f", {each.abandoned} told to stop" if each.abandoned else ""),
            "(all)" if each.queues is None else ", ".join(each.queues),
            clip(", ".join(each.tasks), 60),
            relative(each.started_at, now),
            relative(each.last_seen, now),
        )
        for each in live
    ]
    output.show(output.table(("Worker", "Process", "Busy", "Queues", "Tasks", "Started", "Seen"), rows, right=["Busy"]))
