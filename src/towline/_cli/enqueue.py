"""`towline enqueue`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Final

import click

from towline._cli import documents, files, options, output, values
from towline._cli.wait import until_finished
from towline._client.client import Client
from towline._common.checks import check_name
from towline._common.errors import InvalidJob, TowlineError
from towline._common.text import brief, plural, suggest
from towline._jobs import wire
from towline._tasks import graph
from towline._tasks.call import Call, CallOptions, call

_FIELDS: Final = ("task", "args", *sorted(CallOptions.__optional_keys__))
_EXPIRY: Final = options.Value("when", values.expiry)
#: For the fields of a record that may be written as they are in a flag.
_READERS: Final[Mapping[str, values.Reader]] = {
    "delay": values.duration,
    "run_at": values.moment,
    "expires": values.expiry,
    "priority": values.whole(-100, 100),
}


@click.command()
@click.argument("task", required=False)
@click.argument("args", metavar="[JSON]", required=False)
@click.option("--file", "path", metavar="FILE", help="A job for each of its JSON Lines or array items; - is stdin.")
@click.option("--delay", type=options.DURATION, help="Not before this long from now: 90, 15m, 2h.")
@click.option("--expires", type=_EXPIRY, help="Start no attempt this long after it is due, or after this time.")
@click.option("--queue", metavar="NAME", help="The queue.  [default: default]")
@click.option("--priority", type=options.PRIORITY, metavar="N", help="Higher runs first.")
@click.option("--inherit", is_flag=True, default=None, help="Its later steps and children keep its priority.")
@click.option("--key", help="If an unfinished job of this task has the key, print its id instead.")
@click.option("--wait", is_flag=True, help="Wait for the job to finish, and print its output too.")
@click.option("--timeout", type=options.DURATION, help="Wait no longer than this.")
@options.json
@options.pass_client
def enqueue(
    client: Client,
    task: str | None,
    args: str | None,
    path: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Enqueue a job by its task's name, and print its id.

    JSON is its arguments by name, as in '{"order_id": 7}'. With TASK, each record of --file is one job's arguments.
    Without it, each is {"task": ..., "args": ...} and any options. One bad record, and nothing is enqueued.
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait.")
    if task is not None and check_name(task, "a task's name").lstrip().startswith(("{", "[")):
        raise click.UsageError("Name the task before its arguments.")
    if path is None:
        if task is None:
            raise click.UsageError("Name a task, or give --file.")
        calls = [call(task, documents.arguments(args), **shared)]
    elif args is not None:
        raise click.UsageError("Give the arguments as JSON or in --file, not both.")
    elif shared["key"] is not None:
        raise click.UsageError("One --key would make the whole file one job; give each record its own key.")
    else:
        calls = _read(path, task, shared, client._core.max_payload)

    refs = client.enqueue_many(calls)
    if not as_json:
        if refs:
            click.echo("\n".join(str(ref.id) for ref in refs))
        else:
            output.say("The file has no records, so nothing was enqueued.", err=True)
        if known := sum(not ref.created for ref in refs):
            output.say(f"{plural(known, 'job')} already existed with the same key.", err=True)
    status = until_finished(client, [ref.id for ref in refs], timeout, quiet=as_json) if wait else 0
    if as_json:
        results = (dict(wire.fields(client.get(ref)) if wait else {}, id=ref.id, created=ref.created) for ref in refs)
        output.print_json(next(results)) if path is None else output.print_json_list(results)
    if status:
        click.get_current_context().exit(status)


def _read(path: str, task: str | None, shared: Mapping[str, Any], max_payload: int) -> list[Call[Any]]:
    calls = []
    try:
        for where, record in documents.records(files.read(path), files.name(path)):
            try:
                fields = documents.as_object(record, "each record")
                calls.append(_described(fields, shared) if task is None else call(task, fields, **shared))
                graph.check([calls[-1]._step], max_payload)
            except (TowlineError, ValueError) as error:
                raise InvalidJob(f"{where}: {error}") from None
    except TowlineError as error:
        sentence = str(error) if str(error).endswith(("?", ".")) else f"{error}."
        raise InvalidJob(f"{sentence} Nothing was enqueued.") from None
    return calls


def _described(record: dict[str, Any], shared: Mapping[str, Any]) -> Call[Any]:
    """The call of a record that names its own task. Its options outrank the flags."""
    if "task" not in record:
        raise InvalidJob('it has no "task"; if the records are arguments, name the task on the command line')
    if (unknown := next((field for field in record if field not in _FIELDS), None)) is not None:
        raise InvalidJob(
            f"{brief(unknown)} is not a field." + (suggest(unknown, _FIELDS) or ' Put arguments inside "args".')
        )
    own = {name: value for name, value in record.items() if value is not None and name not in ("task", "args")}
    if own.get("delay") == "forever":
        own["delay"] = math.inf
    for name, read in _READERS.items():
        if isinstance(own.get(name), str | float if name == "priority" else str):
            try:
                own[name] = read(own[name])
            except ValueError as error:
                raise InvalidJob(f"{name} {error}, not {brief(own[name])}") from None
    if "run_at" in own:
        own.setdefault("delay", None)
    return call(record["task"], record.get("args"), **{**shared, **own})
