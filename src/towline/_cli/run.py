"""`towline run`."""

from __future__ import annotations

from bdb import BdbQuit
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Final

import click

from towline._cli import application, documents, ids, options, output
from towline._cli.config import Settings
from towline._client.arguments import new_args
from towline._client.dry_run import DroppedWrites
from towline._common import clock
from towline._common.errors import ConfigError
from towline._common.text import first_few, lasting, plural, printable, suggest
from towline._jobs.job import Progress
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import Row
from towline._jobs.states import BLOCKED, RUNNING
from towline._ops import views
from towline._tasks import codec, graph
from towline._tasks.call import Call
from towline._tasks.step import Step

if TYPE_CHECKING:
    from towline._worker.attempt import Result

_FAILED: Final = (Ending.FAILED, Ending.FATAL)


@click.command()
@click.argument("targets", metavar="MODULE[:NAME]...", nargs=-1, required=True)
@ids.one
@click.option("--pdb", "post_mortem", is_flag=True, help="If it raises, open the debugger where it did.")
@click.option("--new-args", "given_args", metavar="JSON", help="Try these arguments in place of the job's.")
@options.pass_settings()
def run(settings: Settings, targets: tuple[str, ...], job_id: int, post_mortem: bool, given_args: str | None) -> None:
    """Run a job's step here, to debug it, and store nothing.

    It has the job's real arguments, tick, blockers and checkpoints, and breakpoint() works. What it writes through ctx
    is rolled back. Its other effects are real. It prints the output, and exits with 1 if the step fails.
    """
    from towline._manager import logformat
    from towline._worker import dry_run

    with application.load(settings, targets) as (client, config, handlers):
        row = client._read(views.row, job_id)
        if row.task not in handlers:
            raise ConfigError(f"job {job_id} is at {row.task}, which is not in this code.{suggest(row.task, handlers)}")
        if given_args is not None:
            row.args = new_args(documents.arguments(given_args), [job_id], config.client.max_payload)
        for line in _introduction(row, single_writer=client._core.backend.store.single_writer):
            output.say(line, err=True)
        logformat.configure(None, None)

        def on_end(result: Result, dropped: DroppedWrites) -> None:
            error = result.exception or (result.exceptions or {}).get(job_id)
            _report(result.outcomes[0], dropped, stopped=isinstance(error, BdbQuit))
            if post_mortem and _has_failed(result) and not isinstance(error, BdbQuit):
                _debug(error)

        now = clock.instant(client._read(views.now), "now")
        result = dry_run.run(config, client._core.backend, handlers[row.task], row, now, _show_progress, on_end)
    if _has_failed(result):
        click.get_current_context().exit(1)


def _introduction(row: Row, *, single_writer: bool) -> Iterator[str]:
    yield f"Running step {row.step} of job {row.id} ({row.task}, {row.state}), without claiming it."
    yield "What goes through ctx is rolled back. Other effects, such as files and requests, are real."
    if row.state == BLOCKED:
        yield f"It still waits for {plural(row.waiting, 'job')}, whose outputs it will not see."
    if row.state == RUNNING:
        yield f"The worker {row.worker} is running it too, so those effects will happen twice."
    if single_writer:
        yield "On SQLite, every worker waits while this step has a transaction open."


def _show_progress(report: Progress) -> None:
    output.say(f"Progress: {output.describe_progress(report)}", err=True)


def _has_failed(result: Result) -> bool:
    return any(outcome.ending in _FAILED for outcome in result.outcomes)


def _report(outcome: Outcome, dropped: DroppedWrites, *, stopped: bool) -> None:
    if stopped:
        output.say("Stopped in the debugger.", err=True)
    else:
        if outcome.ending in _FAILED and outcome.error and outcome.error.traceback:
            click.echo(printable(outcome.error.traceback.rstrip(), lines=True), err=True)
        output.say(_ending(outcome), err=True)
    if dropped.enqueued:
        output.say(f"It would have enqueued {_count(graph.walk(dropped.enqueued))}.", err=True)
    if dropped.others:
        output.say(f"It would have made {plural(dropped.others, 'other change')} through ctx.client.", err=True)
    output.say("The job is as it was.", err=True)
    if outcome.ending is Ending.COMPLETED:
        output.print_json(codec.plain(outcome.output or "null"))


def _ending(outcome: Outcome) -> str:
    if outcome.step:
        blockers = list(graph.walk(graph.inner(outcome.step)))
        after = f", after enqueueing {_count(blockers)}" if blockers else ""
        return f"It would continue with {Call[object](outcome.step)!r}{after}."
    if outcome.parking:
        return f"It would park at {outcome.parking.key}."
    match outcome.ending:
        case Ending.COMPLETED:
            return "It would complete."
        case Ending.CANCELLED:
            return f"It would be cancelled ({outcome.error})."
        case Ending.RESCHEDULED if max(outcome.run_at or 0, outcome.delay) >= clock.FOREVER:
            return "It would wait to be completed from outside."
        case Ending.RESCHEDULED if outcome.run_at:
            return f"It would run again at {output.stamp(clock.to_datetime(outcome.run_at))}."
        case Ending.RESCHEDULED:
            return f"It would run again in {lasting(outcome.delay / clock.SECOND)}."
    return f"It failed ({outcome.error})." if outcome.error else "It would be handed back, to run again."


def _count(steps: Iterable[Step]) -> str:
    tasks = Counter(step.task for step in steps)
    return f"{plural(tasks.total(), 'job')} ({first_few([f'{count:,} {task}' for task, count in tasks.most_common()])})"


def _debug(error: BaseException | None) -> None:
    import pdb

    while isinstance(error, BaseExceptionGroup):  # the group's own traceback ends where it was gathered
        error = error.exceptions[0]
    if error and error.__traceback__:
        pdb.post_mortem(error.__traceback__)
