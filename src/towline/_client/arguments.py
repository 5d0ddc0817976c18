"""Checking what users pass to a client, before anything is sent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Final, TypeAlias

from towline._common import clock
from towline._common.checks import check_count, check_name, check_text
from towline._common.errors import InvalidJob, JobNotFound
from towline._common.text import brief
from towline._jobs.contents import Contents
from towline._jobs.query import Query
from towline._jobs.seen import Condition, Seen
from towline._jobs.states import State
from towline._store.values import Filter
from towline._tasks import codec
from towline._tasks.call import KEY_CHARACTERS, BadArguments, HasId, check_meta, job_id
from towline._tasks.task import Task

JobLike: TypeAlias = int | HasId
Jobs: TypeAlias = JobLike | Iterable[JobLike]
TaskLike: TypeAlias = str | Task[..., Any]
States: TypeAlias = str | Iterable[str]

_SEARCH_CHARACTERS: Final = 4000


def job_ids(jobs: Jobs) -> list[int]:
    """Each id once, leaving out numbers that no job could have."""
    ids = []
    for job in jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str | bytes) else [jobs]:
        try:
            ids.append(job_id(job))  # type: ignore[arg-type]
        except JobNotFound:
            continue
    return list(dict.fromkeys(ids))


def task_names(task: TaskLike) -> tuple[str, ...]:
    """Its name first, then its aliases."""
    return (task.name, *task._aliases) if isinstance(task, Task) else (check_name(task, "a task's name"),)


def states(given: States) -> list[str]:
    checked = []
    for state in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if state not in tuple(State):
            raise InvalidJob(f"{brief(state)} is not a state; the states are {', '.join(State)}")
        checked.append(State(state).value)
    return checked


def seen(in_states: States | None, step: int | None) -> Seen:
    return Seen(
        None if in_states is None else states(in_states),
        None if step is None else check_count(step, "step", 1, BadArguments),
    )


def condition(in_states: States | None, step: int | None) -> Condition | None:
    return None if in_states is None and step is None else seen(in_states, step).matches


def job_filter(
    state: States | None = None,
    task: TaskLike | None = None,
    queue: str | None = None,
    key: str | None = None,
    error_type: str | type[BaseException] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Filter:
    return Filter(
        None if state is None else states(state),
        None if task is None else task_names(task),
        None if queue is None else check_name(queue, "queue"),
        None if key is None else check_text(key, "key", KEY_CHARACTERS),
        None if error_type is None else check_name(getattr(error_type, "__name__", error_type), "error_type"),
        None if since is None else clock.instant(since, "since"),
        None if until is None else clock.instant(until, "until"),
    )


def job_contents(
    contains: str | None = None,
    args: Mapping[str, object] | None = None,
    meta: Mapping[str, str] | None = None,
    origin: TaskLike | None = None,
    search: str | None = None,
) -> Contents:
    if contains is not None and not isinstance(contains, str):
        raise BadArguments("contains must be a string")
    return Contents(
        contains,
        None if args is None else codec.plain(_encode_args(args)),
        None if meta is None else check_meta(meta),
        None if origin is None else task_names(origin),
        None if search is None else _query(search),
    )


def _query(search: str) -> Query:
    query = Query.parse(check_text(search, "search", _SEARCH_CHARACTERS))
    if not (query.pairs or query.phrases):  # it would match every job, perhaps for a command that deletes them
        raise InvalidJob("search has nothing to look for: spaces and JSON's punctuation are ignored")
    return query


def new_args(args: Mapping[str, object], ids: Sequence[int], max_payload: int) -> str:
    """What a retry puts in the place of one job's arguments."""
    if len(ids) > 1:
        raise InvalidJob(f"args would give all {len(ids):,} jobs the same arguments; retry them one at a time")
    text = _encode_args(args)
    codec.check_size(text, max_payload, "args")
    return text


def _encode_args(args: object) -> str:
    if not (isinstance(args, Mapping) and all(isinstance(name, str) for name in args)):
        raise BadArguments(f"args must be a dict keyed by parameter name, not {brief(args)}")
    return codec.encode(args, "args")
