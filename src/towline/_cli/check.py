"""`towline check`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Final

import click

from towline._cli import options, output, reads
from towline._cli.config import Settings
from towline._client.client import Client
from towline._common import clock
from towline._common.errors import InvalidJob
from towline._common.text import plural, suggest
from towline._jobs import transitions
from towline._jobs.row import Row
from towline._jobs.states import UNFINISHED
from towline._store.contract import Filter
from towline._tasks.step import Step
from towline._tasks.task import Task

PAGE = 200
_EXAMPLES: Final = 5
_FIXES: Final = {
    "unknown_task": "Keep the old name with aliases=[...], or cancel those jobs.",
    "bad_arguments": "Give new parameters defaults, and accept the old ones until those jobs have finished.",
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
@options.configured("queues")
def check(settings: Settings, targets: tuple[str, ...], as_json: bool) -> None:
    """Find the unfinished jobs that this code could not run.

    Run it before a deploy. It exits with 1 if there are any. The queues that count as served are those of --queue
    or the settings, or else of the Worker named, or else of the live workers.
    """
    from towline._cli import modules
    from towline._worker.handlers import handlers
    from towline._worker.worker import Worker

    found, queues = modules.find(targets), settings["queues"]
    if isinstance(found, Worker):
        own = found._config
        table = handlers(own.registries, own.task_defaults, own.require_middleware)
        queues = queues or own.queues
        if own.client.url and settings.sources.get("url") != "--url" and not options.lent_client(settings):
            settings = Settings({"url": own.client.url}, {})
    else:
        table = handlers(found, {}, ())
    client = options.existing_client(settings)
    checked, problems = _survey(client, {name: each.task for name, each in table.items()}, queues or _served(client))

    if as_json:
        output.print_json({"ok": not problems, "checked": checked, "problems": [asdict(each) for each in problems]})
    elif problems:
        rows = [
            (
                each.jobs,
                each.task + " (as a fallback)" * each.fallback,
                each.message,
                ", ".join(map(str, each.examples)),
            )
            for each in problems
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


def _served(client: Client) -> set[str] | None:
    """None is every queue."""
    live = client.workers()
    if not live or any(worker.queues is None for worker in live):
        return None
    return {queue for worker in live for queue in worker.queues or ()}


def _survey(
    client: Client, tasks: Mapping[str, Task[..., Any]], queues: Collection[str] | None
) -> tuple[int, list[_Problem]]:
    problems: dict[tuple[object, ...], _Problem] = {}
    checked = 0
    for row in _unfinished(client):
        checked += 1
        noted = set()
        for index, step in enumerate(_steps(row)):
            for kind, subject, message in _faults(step, tasks, queues):
                if (key := (kind, step.task, index > 0, subject)) not in problems:
                    hint = suggest(step.task, tasks) if kind == "unknown_task" else ""
                    problems[key] = _Problem(kind, step.task, index > 0, f"{message}.{hint}" if hint else message)
                noted.add(key)
        for key in noted:
            problems[key].jobs += 1
            if len(problems[key].examples) < _EXAMPLES:
                problems[key].examples.append(row.id)
    return checked, sorted(problems.values(), key=lambda each: (-each.jobs, each.task, each.kind))


def _unfinished(client: Client) -> Iterator[Row]:
    match, before = Filter(states=sorted(UNFINISHED)), None
    with output.progress("Checking jobs") as advance:
        while rows := reads.read(client, lambda db, before: db.page(match, before, PAGE), before):
            yield from rows
            advance(len(rows))
            before = rows[-1].id


def _steps(row: Row) -> Iterator[Step]:
    """The current step, then each fallback."""
    if row.run_at >= clock.FOREVER:  # it waits to be completed from outside, so no worker ever runs it
        return
    step: Step | None = Step(row.task, row.args, row.queue, fallback=transitions.fallback(row))
    while step:
        yield step
        step = step.fallback


def _faults(
    step: Step, tasks: Mapping[str, Task[..., Any]], queues: Collection[str] | None
) -> Iterator[tuple[str, str, str]]:
    """The kind of each, what sets it apart from others of that kind and task, and its words."""
    if step.task not in tasks:
        yield "unknown_task", "", "no task has this name"
    else:
        try:
            tasks[step.task]._decode_args(step.args)
        except InvalidJob as error:
            yield "bad_arguments", "", str(error)
    if queues is not None and step.queue not in queues:
        yield "unserved_queue", step.queue, f"nobody serves the queue {step.queue}"
