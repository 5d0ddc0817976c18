"""`towline retry`, `towline cancel` and `towline delete`: choose the jobs first, then change them in batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, NamedTuple

import click

from towline._cli import filters, options, output, reads
from towline._client.client import Client
from towline._common.errors import JobNotFound, TowlineError
from towline._common.text import lasting, plural
from towline._db.contract import Op
from towline._jobs.row import Row
from towline._jobs.states import DEAD, FINISHED, RETRYING, TRANSITIONS, UNFINISHED
from towline._ops import control

BATCH = 500


class _Action(NamedTuple):
    verb: str
    past: str
    possible: Collection[str]  # the states that it can change
    named: Collection[str]  # those that it changes among ids, unless --state says otherwise
    matched: Collection[str]  # the same, among jobs that filters found


_RETRY: Final = _Action("retry", "Retried", TRANSITIONS["job.retried"].sources, (DEAD, RETRYING), (DEAD, RETRYING))
_CANCEL: Final = _Action("cancel", "Cancelled", UNFINISHED, UNFINISHED, UNFINISHED)
_DELETE: Final = _Action("delete", "Deleted", UNFINISHED | FINISHED, UNFINISHED | FINISHED, FINISHED)


@dataclass
class _Plan:
    """The jobs that a command has chosen, before it changes any."""

    action: _Action
    states: Collection[str]
    ids: list[int] = field(default_factory=list)  # oldest first
    cascaded: list[int] = field(default_factory=list)
    tally: Counter[tuple[str, str]] = field(default_factory=Counter)  # by task and state


def _choosing(command: options.Command) -> options.Command:
    for decorate in (
        options.connected,
        options.json,
        click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
        click.option("--all", "everything", is_flag=True, help="Every job that it applies to."),
        click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N that match."),
        filters.filtered,
        click.argument("ids", metavar="[ID]...", nargs=-1, type=filters.JOB_ID),
    ):
        command = decorate(command)
    return command


_cascade: Final = click.option("--cascade", is_flag=True, help="Also the blockers that were enqueued with them.")


@click.command()
@_choosing
@click.option("--spread", type=options.DURATION, default=0, help="Stagger them evenly over this long: 90, 15m, 2h.")
def retry(client: Client, spread: float, dry_run: bool, as_json: bool, **choice: Any) -> None:
    """Run dead or retrying jobs again, with fresh attempts.

    With --state, also cancelled, completed or scheduled ones.
    """
    plan = _choose(client, _RETRY, **choice)
    how = f", spread over {lasting(spread)}" if spread else ""
    change = partial(client._core.retry, plan.ids, plan.states, spread, None)
    _carry_out(client, plan, change, dry_run, as_json, how)


@click.command()
@_choosing
@_cascade
def cancel(client: Client, cascade: bool, dry_run: bool, as_json: bool, **choice: Any) -> None:
    """Cancel unfinished jobs. Running ones are told to stop."""
    plan = _choose(client, _CANCEL, cascade=cascade, **choice)
    change = partial(client._core.cancel, plan.ids, cascade, None, states=plan.states)
    _carry_out(client, plan, change, dry_run, as_json)


@click.command()
@_choosing
@_cascade
def delete(client: Client, cascade: bool, dry_run: bool, as_json: bool, **choice: Any) -> None:
    """Delete jobs and their history for good.

    Filters and --all take only finished jobs, unless --state names others.
    """
    plan = _choose(client, _DELETE, cascade=cascade, **choice)

    client._read(control.plan, control.Selection(plan.ids, cascade), deleting=True)  # a dry run refuses too
    change = partial(client._core.delete, plan.ids, cascade, None, states=plan.states)
    _carry_out(client, plan, change, dry_run, as_json)


def _choose(
    client: Client,
    action: _Action,
    ids: Sequence[int],
    match: dict[str, Any],
    limit: int | None,
    everything: bool,
    cascade: bool = False,
) -> _Plan:
    if ids and (match.keys() - {"state"} or limit or everything):
        raise click.UsageError("Give ids or filters, not both.")
    if not (ids or match or everything):
        raise click.UsageError(f"Say which jobs to {action.verb}: give ids, a filter such as --task, or --all.")
    plan = _Plan(action, match.get("state") or (action.named if ids else action.matched))
    if impossible := [state for state in plan.states if state not in action.possible]:
        raise click.UsageError(f"Cannot {action.verb} a job that is {impossible[0]}.")
    if ids:
        _add_named(client, plan, sorted(set(ids)))
    else:
        match["state"] = plan.states
        with output.progress("Finding jobs") as advance:
            for job in client.jobs(**match, limit=limit):
                plan.ids.append(job.id)
                plan.tally[job.task, job.state.value] += 1
                advance(1)
        plan.ids.reverse()
    if cascade:
        _add_blockers(client, plan)
    return plan


def _add_named(client: Client, plan: _Plan, ids: Sequence[int]) -> None:
    rows = {row.id: row for row in _rows(client, ids)}
    if missing := [job for job in ids if job not in rows]:
        raise JobNotFound(missing[0])
    for row in (rows[job] for job in ids):
        if row.state in plan.states:
            plan.ids.append(row.id)
            plan.tally[row.task, row.state] += 1
        else:
            hint = f"; add --state {row.state} to include it" if row.state in plan.action.possible else ""
            output.say(f"Skipped job {row.id}, which is {row.state}{hint}.", err=True)
    if not plan.ids:
        raise click.ClickException(f"there is nothing to {plan.action.verb}")


def _add_blockers(client: Client, plan: _Plan) -> None:
    for row in _rows(client, sorted(client._read(control.owned_blockers, plan.ids).difference(plan.ids))):
        if row.state in plan.action.possible:
            plan.cascaded.append(row.id)
            plan.tally[row.task, row.state] += 1


def _carry_out(
    client: Client, plan: _Plan, change: Callable[..., Op[int]], dry_run: bool, as_json: bool, how: str = ""
) -> None:
    action, matched, changed = plan.action, plan.tally.total(), 0
    if not dry_run:
        try:
            with output.progress(action.verb.capitalize(), matched) as advance:

                def count(more: int) -> None:
                    nonlocal changed
                    changed += more
                    advance(more)

                client._do(change(progress=count))
        except (TowlineError, KeyboardInterrupt):
            output.say(f"{action.past} at least {changed:,} of {plural(matched, 'job')} before stopping.", err=True)
            raise
    if as_json:
        ids = sorted(plan.ids + plan.cascaded)
        output.print_json({"dry_run": dry_run, "matched": matched, "changed": changed, "ids": ids})
    elif not matched:
        output.say(f"Nothing to {action.verb}: no job matches that is {' or '.join(sorted(plan.states))}.")
    elif dry_run:
        rows = [(task, output.state(state), count) for (task, state), count in sorted(plan.tally.items())]
        summary = output.text(f"Would {action.verb} {plural(matched, 'job')}{how}.")
        output.show(output.table(("Task", "State", "Jobs"), rows, right=["Jobs"]), summary)
    else:
        moved = f" {matched - changed:,} had moved on meanwhile." if changed < matched else ""
        output.say(f"{action.past} {plural(changed, 'job')}{how}.{moved}")


def _batches(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))


def _rows(client: Client, ids: Sequence[int]) -> Iterator[Row]:
    for some in _batches(ids):
        yield from reads.read(client, lambda db, some: db.read(some), some)
