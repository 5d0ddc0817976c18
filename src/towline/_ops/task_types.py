"""The types of each task's arguments and output, as the newest worker with that task published them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final
from weakref import WeakKeyDictionary

import msgspec

from towline._common.errors import InvalidJob
from towline._common.stored import write
from towline._common.text import brief, suggest
from towline._db.contract import Op
from towline._jobs.seen import Seen
from towline._ops.validation import misfit
from towline._store.contract import StoreTransaction
from towline._tasks import json_schema
from towline._tasks.json_schema import Schema
from towline._tasks.task import Task

_KIND: Final = "task types"

#: A sandbox starts a worker for every drain.
_texts: Final[WeakKeyDictionary[Task[..., Any], str]] = WeakKeyDictionary()


class TaskTypes(msgspec.Struct, omit_defaults=True):
    """The default is what is known of a task that no worker has published: nothing, so anything fits."""

    output: Schema = {}
    args: dict[str, Schema] = {}
    required: list[str] = []
    #: Whether it takes no arguments but those in `args`.
    closed: bool = False

    def describe_output(self) -> str | None:
        return json_schema.describe(self.output) if self.output else None

    def describe_args(self) -> str:
        optional = {name: "" if name in self.required else "?" for name in self.args}
        return ", ".join(f"{name}{optional[name]}: {json_schema.describe(each)}" for name, each in self.args.items())


def text_of(task: Task[..., Any]) -> str:
    """What to publish."""
    if task not in _texts:
        parameters, (arguments, output) = task._parameters, task._annotations()
        args = {name: json_schema.of(annotation) for name, annotation in arguments.items()}
        required = [name for name in args if name not in parameters.defaults]
        _texts[task] = write(TaskTypes(json_schema.of(output), args, required, closed=not parameters.rest))
    return _texts[task]


def publish(db: StoreTransaction, texts: Mapping[str, str]) -> Op[None]:
    known = {name: record.value for name, record in (yield from db.records(_KIND, texts)).items()}
    if changed := {name: text for name, text in texts.items() if known.get(name) != text}:
        yield from db.put(_KIND, changed)


def read(db: StoreTransaction, task: str) -> Op[TaskTypes]:
    record = (yield from db.records(_KIND, [task])).get(task)
    return msgspec.json.decode(record.value, type=TaskTypes) if record else TaskTypes()


def check_output(db: StoreTransaction, job_id: int, value: object, seen: Seen) -> Op[None]:
    """Raise `InvalidJob` unless the task that the job is at could have returned this."""
    types = yield from _of_job(db, job_id, seen)
    if found := misfit(value, types.output, "the output"):
        raise InvalidJob(found)


def check_args(db: StoreTransaction, job_id: int, values: Mapping[str, object], seen: Seen) -> Op[None]:
    """Raise `InvalidJob` unless the task that the job is at takes these."""
    types = yield from _of_job(db, job_id, seen)
    for name, value in values.items():
        if types.closed and name not in types.args:
            raise InvalidJob(f"the task takes no argument {brief(name)}.{suggest(name, types.args)}")
        if found := misfit(value, types.args.get(name, {}), f"the argument {name}"):
            raise InvalidJob(found)
    if missing := [name for name in types.required if name not in values]:
        raise InvalidJob(f"the arguments lack {', '.join(map(repr, missing))}")


def _of_job(db: StoreTransaction, job_id: int, seen: Seen) -> Op[TaskTypes]:
    """Anything fits a job that has moved on or gone, since the change itself will be refused with the better reason."""
    rows = [row for row in (yield from db.read([job_id])) if seen.matches(row)]
    return (yield from read(db, rows[0].task)) if rows else TaskTypes()
