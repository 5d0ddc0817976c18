"""`towline complete`, `send`, `pause` and `resume`."""

from __future__ import annotations

from importlib.util import find_spec

import click

from towline._cli import documents, ids, options, output
from towline._client.client import Client
from towline._common.errors import InvalidJob
from towline._common.text import suggest
from towline._db.extras import how_to_install
from towline._jobs.seen import Seen
from towline._ops import task_types, views
from towline._ops.durable import view
from towline._tasks.call import call


@click.command()
@ids.one
@click.argument("value", metavar="[JSON]", required=False)
@click.option("--then", metavar="TASK", help="Continue the job with this task. JSON is then its arguments.")
@click.option("--queue", metavar="NAME", help="The queue of that next step.  [default: default]")
@click.option("--expect", metavar="TASK", help="Refuse unless the job is at this task.")
@click.option("--step", type=click.IntRange(1), metavar="N", help="Refuse unless the job is at this step.")
@click.option("--check/--no-check", default=None, help="Refuse an output of the wrong type.  [default: at a terminal]")
@options.json
@options.pass_existing_client
def complete(
    client: Client,
    job_id: int,
    value: str | None,
    then: str | None,
    queue: str | None,
    expect: str | None,
    step: int | None,
    check: bool | None,
    as_json: bool,
) -> None:
    """Complete a job's current step without a worker.

    JSON is the step's output.
    """
    if then is not None:
        if expect is None:
            raise click.UsageError("--then needs --expect, the task that the job is at, so it cannot happen twice.")
        client.complete(job_id, call(then, documents.arguments(value), queue=queue), expect=expect, step=step)
    elif queue is not None:
        raise click.UsageError("--queue needs --then.")
    else:
        result = None if value is None else documents.value(value, """'"yes"'""")
        if check is not False:
            _check_output(client, job_id, result, step, asked=bool(check))
        client.complete(job_id, result, expect=expect, step=step)
    if as_json:
        output.print_json(client.get(job_id))
    else:
        output.say(f"Job {job_id} continues with {then}." if then else f"Completed job {job_id}.")


def _check_output(client: Client, job_id: int, result: object, step: int | None, *, asked: bool) -> None:
    """Unasked, it only warns a script, which may always have done this, and whoever lacks the library."""
    if not (asked or find_spec("jsonschema")):
        if output.console().is_terminal:
            output.say(f"Warning: the output's type is not checked; {how_to_install('jsonschema')}.", err=True)
        return
    try:
        client._read(task_types.check_output, job_id, result, Seen(step=step))
    except InvalidJob as error:
        if asked or output.console().is_terminal:
            raise click.ClickException(f"{error}; to store it anyway, add --no-check") from None
        output.say(f"Warning: {error}.", err=True)


@click.command()
@ids.one
@click.argument("topic")
@click.argument("value", metavar="JSON")
@click.option("--key", metavar="KEY", help="Send nothing if the job has been sent this key before.")
@options.json
@options.pass_existing_client
def send(client: Client, job_id: int, topic: str, value: str, key: str | None, as_json: bool) -> None:
    """Send a message to a job, for its ctx.receive."""
    stored = client.send(job_id, topic, documents.value(value, """'{"approved": true}'"""), key=key)
    if as_json:
        return output.print_json({"stored": stored})
    output.say(f"Sent to job {job_id}." if stored else f"Job {job_id} was sent that key before, so nothing was sent.")
    for row in client._read(views.rows, [job_id]):
        if (wait := view.waiting_for(row)) and wait.topic not in (None, topic):
            output.say(f"It {wait}, so this one is kept until it asks for {topic}.", err=True)


@click.command()
@click.argument("queue")
@options.pass_client
def pause(client: Client, queue: str) -> None:
    """Start no more jobs from a queue."""
    client.pause(queue)
    output.say(f"Paused {queue}. Its running jobs will finish, and no others start until it is resumed.")
    counts = client.stats().queues
    if not any(counts[queue].states.values()):
        output.say(f"It has no jobs.{suggest(queue, counts.keys() - {queue})}", err=True)


@click.command()
@click.argument("queue")
@options.pass_existing_client
def resume(client: Client, queue: str) -> None:
    """Let a paused queue run again."""
    paused = client._read(views.paused)
    client.resume(queue)
    output.say(f"Resumed {queue}." if queue in paused else f"{queue} was not paused.{suggest(queue, paused)}")
