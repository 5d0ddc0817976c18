"""`towline retry`, `skip`, `cancel` and `delete`: choose the jobs, then have the client change them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import click

from towline._cli import documents, filters, hints, options, output
from towline._cli import ids as job_ids
from towline._client import steering
from towline._client.client import Client
from towline._common.errors import JobNotFound, TowlineError
from towline._common.text import lasting, plural
from towline._jobs.seen import Seen
from towline._jobs.states import BLOCKED, DEAD, FINISHED, RETRYING, TRANSITIONS, UNFINISHED
from towline._ops import control, repair, views


class _Action(NamedTuple):
    verb: str  # also the name of its function in `steering`
    past: str
    possible: Collection[str]  # the states that it can change
    by_id: Collection[str]  # those that it changes among jobs named by id, unless --state says otherwise
    by_filter: Collection[str]  # the same, among jobs that filters found


_RETRY: Final = _Action("retry", "Retried", TRANSITIONS["job.retried"].sources, (DEAD, RETRYING), (DEAD, RETRYING))
_SKIP: Final = _Action("skip", "Skipped", repair.SKIPPABLE, repair.SKIPPABLE, (DEAD,))
_CANCEL: Final = _Action("cancel", "Cancelled", UNFINISHED, UNFINISHED, UNFINISHED)
_DELETE: Final = _Action("delete", "Deleted", UNFINISHED | FINISHED, UNFINISHED | FINISHED, FINISHED)


def _selection_options(command: options.Command) -> options.Command:
    for decorate in (
        options.pass_existing_client,
        options.json,
        click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
        click.option("--all", "everything", is_flag=True, help="Every job that it applies to."),
        click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N that match."),
        click.option("--step", type=click.IntRange(1), metavar="N", help="Only those that are at this step."),
        filters.filtered,
        job_ids.several(),
    ):
        command = decorate(command)
    return command


_cascade: Final = click.option("--cascade", is_flag=True, help="Also the blockers that were enqueued with them.")


@click.command()
@_selection_options
@click.option("--spread", type=options.DURATION, default=0, help="Stagger them evenly over this long: 90, 15m, 2h.")
@click.option("--new-args", metavar="JSON", help="Replace all the arguments of the one job named.")
def retry(client: Client, spread: float, new_args: str | None, **given: Any) -> None:
    """Run dead or retrying jobs again, with fresh attempts.

    With --state, also cancelled, completed or scheduled ones.
    """
    if given["ids"] and "args" in given["match"]:
        raise click.UsageError("--args finds jobs by their arguments. To replace a job's, use --new-args.")
    if new_args is not None and len(given["ids"] or ()) != 1:
        raise click.UsageError("--new-args needs the id of one job.")
    args = None if new_args is None else documents.arguments(new_args)
    _run(client, _RETRY, {"spread": spread, "args": args}, **given)


@click.command()
@_selection_options
def skip(client: Client, **given: Any) -> None:
    """Let the jobs that wait on dead or cancelled ones go on.

    Filters and --all take only dead jobs, unless --state names cancelled ones.
    """
    _run(client, _SKIP, {}, **given)


@click.command()
@_selection_options
@_cascade
def cancel(client: Client, cascade: bool, **given: Any) -> None:
    """Cancel unfinished jobs. Running ones are told to stop."""
    _run(client, _CANCEL, {"cascade": cascade}, **given)


@click.command()
@_selection_options
@_cascade
def delete(client: Client, cascade: bool, **given: Any) -> None:
    """Delete jobs and their history for good.

    Filters and --all take only finished jobs, unless --state names others.
    """
    _run(client, _DELETE, {"cascade": cascade}, **given)


def _run(client: Client, action: _Action, extra: dict[str, Any], dry_run: bool, as_json: bool, **given: Any) -> None:
    ids, states, affected = _choose(client, action, cascade=extra.get("cascade", False), **given)
    how = f", spread over {lasting(extra['spread'])}" if extra.get("spread") else ""
    matched, changed = len(affected), 0
    if dry_run and action is _DELETE:  # it raises if the deletion would be refused
        client._read(control.plan, control.Selection(list(affected)), deleting=True)
    if not dry_run:
        change = partial(getattr(steering, action.verb), client._core, only=Seen(states, given["step"]).matches)
        if action is _RETRY:
            change = partial(change, states=states)
        with output.progress() as bar:
            task = bar.add_task(action.verb.capitalize(), total=matched)
            try:
                changed = client._do(change(ids, tx=None, progress=partial(bar.advance, task), **extra))
            except (TowlineError, KeyboardInterrupt):
                if done := int(bar.tasks[0].completed):
                    output.say(f"{action.past} at least {done:,} of {matched:,} before stopping.", err=True)
                raise
    if as_json:
        output.print_json({"dry_run": dry_run, "matched": matched, "changed": changed, "ids": sorted(affected)})
    elif not matched:
        output.say(f"Nothing to {action.verb}: no job matches that is {' or '.join(sorted(states))}.")
    elif dry_run:
        rows = [(task, output.state(state), n) for (task, state), n in sorted(Counter(affected.values()).items())]
        summary = output.text(f"Would {action.verb} {plural(matched, 'job')}{how}.")
        output.show(output.table(("Task", "State", "Jobs"), rows, right=["Jobs"]), summary)
    else:
        why = "had been skipped already" if action is _SKIP else "had moved on meanwhile"
        moved = f" {matched - changed:,} {why}." if changed < matched else ""
        output.say(f"{action.past} {plural(changed, 'job')}{how}.{moved}")


def _choose(
    client: Client,
    action: _Action,
    ids: Sequence[int] | None,
    match: dict[str, Any],
    step: int | None,
    limit: int | None,
    everything: bool,
    cascade: bool,
) -> tuple[list[int], Collection[str], dict[int, tuple[str, str]]]:
    """The ids to give the client, the states that they must be in, and the task and state of each job affected."""
    if ids is not None and (match.keys() - {"state"} or limit or everything):
        raise click.UsageError("Give ids or filters, not both.")
    if ids is None and not (match or everything):
        raise click.UsageError(f"Say which jobs to {action.verb}: give ids, a filter such as --task, or --all.")
    states = match.get("state") or (action.by_id if ids else action.by_filter)
    if impossible := [state for state in states if state not in action.possible]:
        raise click.UsageError(f"Cannot {action.verb} a job that is {impossible[0]}.")
    if ids and cascade and not match:  # as in the client, a job that has finished still passes a cascade on
        states = UNFINISHED | FINISHED
    if ids is not None:
        chosen = _named(client, action, ids, states, step)
    else:
        match["state"] = states
        with output.progress() as bar:
            found = bar.track(client.jobs(**match, limit=limit), description="Finding jobs")
            chosen = {job.id: (job.task, job.state.value) for job in found if step in (None, job.step)}
        if not chosen:
            hints.mistyped(client, match)
    added = client._read(views.rows, client._read(control.owned_blockers, list(chosen))) if cascade else []
    reached = chosen | {row.id: (row.task, row.state) for row in added}
    affected = {job: (task, state) for job, (task, state) in reached.items() if state in action.possible}
    if ids and not affected:
        raise click.ClickException(f"there is nothing to {action.verb}")
    return sorted(chosen), states, affected


def _named(
    client: Client, action: _Action, ids: Sequence[int], states: Collection[str], step: int | None
) -> dict[int, tuple[str, str]]:
    rows = client._read(views.rows, ids)
    if missing := set(ids) - {row.id for row in rows}:
        raise JobNotFound(min(missing))
    for row in rows:
        if step not in (None, row.step):
            output.say(f"Did not {action.verb} job {row.id}, which is at step {row.step} ({row.task}).", err=True)
        elif row.state not in states:
            hint = f"; add --state {row.state} to include it" if row.state in action.possible else ""
            if row.state == BLOCKED and not hint:
                hint = f"; `towline show {row.id}` names the jobs that it waits for"
            output.say(f"Did not {action.verb} job {row.id}, which is {row.state}{hint}.", err=True)
    return {row.id: (row.task, row.state) for row in rows if Seen(states, step).matches(row)}
