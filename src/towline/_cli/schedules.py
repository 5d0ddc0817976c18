"""`towline schedules`, `towline backfill`, and `towline schedule` with its subcommands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from itertools import islice
from typing import Any, Final, get_args

import click

from towline._cli import documents, options, output
from towline._cli.output import Cell, relative
from towline._client.client import Client
from towline._client.schedules import part_of_name
from towline._common import clock
from towline._common.errors import ScheduleNotFound
from towline._common.text import plural
from towline._jobs import wire
from towline._ops import views
from towline._ops.schedules import listing
from towline._tasks.call import call
from towline._tasks.schedule import Missed

_IN_A_TABLE: Final = 100
_DAY_OR_TIME: Final = options.Value("when", clock.day_or_time)


@click.command()
@click.option("--prefix", metavar="TEXT", help="Only those whose names start with this.")
@click.option("--after", metavar="NAME", help="Start after this name.")
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31),
    metavar="N",
    help=f"At most this many.  [default: {_IN_A_TABLE}; all as JSON]",
)
@options.json
@options.pass_existing_client
def schedules(client: Client, prefix: str | None, after: str | None, limit: int | None, as_json: bool) -> None:
    """List schedules with their last and next tick."""
    statuses = _statuses(client, part_of_name(prefix, "--prefix"), part_of_name(after, "--after"))
    if as_json:
        return output.print_json_list(map(_fields, islice(statuses, limit)))
    if not (found := list(islice(statuses, limit or _IN_A_TABLE))):
        none = "There are no schedules. One appears when a worker that has it starts, or with `towline schedule set`."
        return output.say("No schedule matches." if prefix or after else none)
    now = client._read(views.now)
    headings = "Schedule", "Task", "When", "Zone", "Last tick", "Job", "Next tick"
    output.show(output.table(headings, [_row(each, now) for each in found]))
    if next(statuses, None):
        output.say(f"There are more. To see them, add --after {found[-1].info.name!r}.", err=True)


@click.group()
def schedule() -> None:
    """Set, remove, pause, resume or run one schedule.

    Options such as --url go after the command.
    """


@schedule.command("set")
@click.argument("name")
@click.argument("task")
@click.argument("args", metavar="[JSON]", required=False)
@click.option("--cron", metavar="EXPRESSION", help="When it ticks, as in '30 2 * * *'.")
@click.option("--every", type=options.DURATION, help="Or how often: 90, 15m, 2h.")
@click.option("--tz", metavar="ZONE", default="UTC", show_default=True, help="The time zone of --cron.")
@click.option(
    "--missed", type=click.Choice(get_args(Missed)), default="latest", show_default=True, help="Which are made up."
)
@click.option("--overlap", is_flag=True, help="Tick even while the last tick's job is unfinished.")
@click.option("--spread", type=options.DURATION, default="0", help="Delay its ticks by a fixed time within this.")
@click.option("--queue", metavar="NAME", help="The queue.  [default: default]")
@click.option("--priority", type=options.PRIORITY, metavar="N", help="Higher runs first.")
@options.json
@options.pass_client
def set_(
    client: Client,
    name: str,
    task: str,
    args: str | None,
    queue: str | None,
    priority: int | None,
    as_json: bool,
    **timing: Any,
) -> None:
    """Make a schedule, or replace the one with this name.

    JSON is the task's arguments by name, as in '{"tenant": 7}'.
    """
    if (timing["cron"] is None) == (timing["every"] is None):
        raise click.UsageError("Give either --cron or --every.")
    client.schedule(name, call(task, documents.arguments(args), queue=queue, priority=priority), **timing)
    _report(client, "Scheduled", name, as_json)


@schedule.command()
@click.argument("name")
@options.pass_existing_client
def remove(client: Client, name: str) -> None:
    """Remove a schedule. The jobs that it has made stay."""
    if not client.unschedule(name):
        raise ScheduleNotFound(name)
    output.say(f"Removed {name}.")


@schedule.command()
@click.argument("name")
@options.pass_existing_client
def pause(client: Client, name: str) -> None:
    """Stop a schedule's ticks."""
    client.pause_schedule(name)
    output.say(f"Paused {name}. The ticks that it misses will not be made up.")


@schedule.command()
@click.argument("name")
@options.pass_existing_client
def resume(client: Client, name: str) -> None:
    """Let a paused schedule tick again."""
    client.resume_schedule(name)
    _report(client, "Resumed", name, False)


@schedule.command()
@click.argument("name")
@click.option("--tick", type=_DAY_OR_TIME, help="Its ctx.tick, as a date or a time.  [default: now]")
@options.pass_existing_client
def run(client: Client, name: str, tick: date | None) -> None:
    """Enqueue a schedule's call now, and print the job's id."""
    click.echo(client.run_schedule(name, tick=tick).id)


@click.command()
@click.argument("name")
@click.argument("start", type=_DAY_OR_TIME)
@click.argument("end", type=_DAY_OR_TIME)
@click.option("--priority", type=options.PRIORITY, metavar="N", help="For its jobs, their steps and children.")
@options.json
@options.pass_existing_client
def backfill(client: Client, name: str, start: date, end: date, priority: int | None, as_json: bool) -> None:
    """Enqueue a schedule's ticks in a range, and print the jobs' ids.

    The range is from START up to but not including END. Each is a date in the schedule's zone, or a time with its zone.
    A tick that was backfilled before keeps its job, unless that is dead or cancelled.
    """
    refs = client.backfill(name, start, end, priority=priority)
    if as_json:
        return output.print_json_list({"id": ref.id, "created": ref.created} for ref in refs)
    if not refs:
        return output.say(f"{name} has no tick in that range.", err=True)
    click.echo("\n".join(str(ref.id) for ref in refs))
    output.say(f"{plural(len(refs), 'tick')}, {plural(sum(ref.created for ref in refs), 'new job')}.", err=True)


def _statuses(client: Client, prefix: str, after: str | None) -> Iterator[listing.Status]:
    while after is not None:
        found, after = client._read(listing.statuses, prefix, after, listing.PAGE)
        yield from found


def _report(client: Client, done: str, name: str, as_json: bool) -> None:
    info = client._read(listing.one, name)
    if as_json:
        return output.print_json(info)
    upcoming = _tick(info.next_tick, info.tz, client._read(views.now))
    output.say(f"{done} {name}. " + ("It is still paused." if info.paused else f"Next tick: {upcoming}."))


def _fields(status: listing.Status) -> dict[str, object]:
    """`spec` is version 1's name for `timing`."""
    return wire.fields(status.info) | {"spec": status.info.timing, "active": status.served}


def _row(status: listing.Status, now: datetime) -> Sequence[Cell]:
    each = status.info
    upcoming = "paused" if each.paused else _tick(each.next_tick, each.tz, now)
    note = "; it waits for its last job" * bool(status.waiting and each.next_tick and each.next_tick <= now)
    note = note if status.served else "; no live worker has it"
    return (
        each.name,
        each.task,
        each.timing,
        each.tz,
        _tick(each.last_tick, each.tz, now),
        None if each.last_job is None else str(each.last_job),
        "never; it is no longer in the code" if status.removed else upcoming + note,
    )


def _tick(at: datetime | None, zone_name: str, now: datetime) -> str:
    return "never" if at is None else f"{output.stamp_in(at, zone_name)} ({relative(at, now)})"
