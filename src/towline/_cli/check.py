"""`towline check`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import click

from towline._cli import application, check_checkpoints, check_outputs, options, output
from towline._cli.config import Settings
from towline._client.client import Client
from towline._common import clock
from towline._common.errors import InvalidJob
from towline._common.text import plural, suggest
from towline._jobs import extra, transitions
from towline._jobs.row import Row
from towline._jobs.stats import WorkerInfo
from towline._ops import stranded, views
from towline._tasks.step import Step
from towline._tasks.task import Task

_EXAMPLES: Final = 5
_FIXES: Final = {
    "unknown_task": "Keep the old name with aliases=[...], or cancel those jobs.",
    "bad_arguments": "Give new parameters defaults, and accept the old ones until those jobs have finished.",
    "bad_output": "Give an output's new fields defaults, until the jobs that wait on older outputs have finished.",
    "bad_checkpoint": "Keep the type able to read what was saved, or give the call a new name so that it runs again.",
    "bad_message": "Keep the topic's type able to read those messages, or they will be set aside.",
    "unserved_queue": "Have a worker serve the queue, or name it with --queue if one will.",
}


@dataclass
class _Problem:
    """All the jobs that one thing is wrong with. `message` is about the first of `examples`."""

    kind: str
    task: str
    fallback: bool
    message: str
    jobs: int = 0
    examples: list[int] = field(default_factory=list)


@click.command()
@click.argument("targets", metavar="MODULE[:NAME]...", nargs=-1, required=True)
@options.json
@options.pass_settings("queues")
def check(settings: Settings, targets: tuple[str, ...], as_json: bool) -> None:
    """Find the unfinished jobs that this code could not run.

    Run it before a deploy. It exits with 1 if there are any. The queues that count as served are those of --queue
    or the settings, or else of the Worker named, or else of the live workers.
    """
    with application.load(settings, targets) as (client, config, table):
        tasks = {name: each.task for name, each in table.items()}
        checked, problems = _find_problems(client, tasks, config.queues)

    if as_json:
        output.print_json({"ok": not problems, "checked": checked, "problems": problems})
    elif problems:
        rows = [
            (it.jobs, it.task + " (as a fallback)" * it.fallback, it.message, ", ".join(map(str, it.examples)))
            for it in problems
        ]
        fixes = "\n".join(fix for kind, fix in _FIXES.items() if any(each.kind == kind for each in problems))
        output.show(
            output.table(("Jobs", "Task", "Problem", "Such as"), rows, right=["Jobs"]),
            output.text(f"{plural(len(problems), 'problem')} in {plural(checked, 'unfinished job')}.", "bold red"),
            output.text(fixes, lines=True),
        )
    else:
        output.say(f"Checked {plural(checked, 'unfinished job')}: this code can run them all.")
    if problems:
        click.get_current_context().exit(1)


def _find_problems(
    client: Client, tasks: Mapping[str, Task[..., Any]], queues: Collection[str] | None
) -> tuple[int, list[_Problem]]:
    problems: dict[tuple[object, ...], _Problem] = {}
    checked, live = 0, client.workers()
    for row in _unfinished(client):
        checked += 1
        found: dict[tuple[object, ...], _Problem] = {}
        for step, is_fallback in _steps(row):
            for kind, message in _step_problems(step, tasks, queues, live):
                key: tuple[object, ...] = kind, step.task, is_fallback, kind == "unserved_queue" and step.queue
                if key not in problems:
                    hint = suggest(step.task, tasks) if kind == "unknown_task" else ""
                    problems[key] = _Problem(kind, step.task, is_fallback, f"{message}.{hint}" if hint else message)
                found[key] = problems[key]
        for blocker, message in check_outputs.unreadable(client, row, tasks):
            key = "bad_output", row.task, False, blocker
            found[key] = problems.setdefault(key, _Problem("bad_output", row.task, False, message))
        for kind, source, message in check_checkpoints.problems(client, row, tasks):
            key = kind, row.task, False, source
            found[key] = problems.setdefault(key, _Problem(kind, row.task, False, message))
        for problem in found.values():  # a job counts once, however many of its steps have the problem
            problem.jobs += 1
            problem.examples = [*problem.examples, row.id][:_EXAMPLES]
    return checked, sorted(problems.values(), key=lambda each: (-each.jobs, each.task, each.kind))


def _unfinished(client: Client) -> Iterator[Row]:
    with output.progress() as bar:
        task, rows = bar.add_task("Checking jobs", total=None), client._read(views.unfinished, None)
        while rows:
            yield from rows
            bar.advance(task, len(rows))
            rows = client._read(views.unfinished, rows[-1].id)


def _steps(row: Row) -> Iterator[tuple[Step, bool]]:
    """Each step that a worker may have to run for this job, and whether it is a fallback or a blocker of one."""
    run_at = None if extra.parked(row) else row.run_at  # a message may wake it at any time
    current = Step(row.task, row.args, row.queue, run_at=run_at, fallback=transitions.fallback(row))
    left = [current]
    while left:
        step = left.pop()
        left += (each for each in step.blockers if isinstance(each, Step))
        if max(step.run_at or 0, step.delay) < clock.FOREVER:  # otherwise it only waits to be completed from outside
            yield step, step is not current
            left += [step.fallback] if step.fallback else []


def _step_problems(
    step: Step, tasks: Mapping[str, Task[..., Any]], queues: Collection[str] | None, live: Sequence[WorkerInfo]
) -> Iterator[tuple[str, str]]:
    if step.task not in tasks:
        yield "unknown_task", "no task has this name"
    else:
        try:
            tasks[step.task]._decode_args(step.args)
        except InvalidJob as error:
            yield "bad_arguments", str(error)
    # A task that no live worker knows is new in this deploy, which may give it to any of them.
    workers = [worker for worker in live if step.task in worker.tasks] or live
    served = step.queue in queues if queues else not live or any(stranded.serves(each, step.queue) for each in workers)
    if not served:
        yield "unserved_queue", f"nobody serves the queue {step.queue}"
