"""Changing jobs, limits and queues from outside a worker, for both clients."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeAlias, TypeVar

from towline._client import arguments
from towline._client.arguments import JobLike, Jobs, States, TaskLike
from towline._client.core import Core
from towline._common import clock
from towline._common.checks import check_count, check_queue, check_text
from towline._common.errors import ConfigError, InvalidJob, warn
from towline._common.text import brief
from towline._db.contract import Op
from towline._jobs.events import Event
from towline._jobs.seen import Condition, Seen
from towline._jobs.states import BLOCKED, PENDING, RUNNING
from towline._ops import control, repair
from towline._ops.control import Selection
from towline._ops.durable import messages
from towline._ops.flow import overrides
from towline._ops.transactions import LockedJobs
from towline._tasks import codec
from towline._tasks.call import KEY_CHARACTERS, JobRef, job_id
from towline._tasks.step import Step
from towline._tasks.task import stored_result
from towline._tasks.topic import Topic, encode_for, topic_name

T = TypeVar("T")

#: Told how many jobs each piece of a large change has changed.
OnProgress: TypeAlias = Callable[[int], object]


def complete(core: Core, job: JobLike, result: object, expect: TaskLike | None, tx: object, seen: Seen) -> Op[None]:
    task = (job._task if isinstance(job, JobRef) else None) or (None if isinstance(expect, str) else expect)
    stored = stored_result(result, core.max_payload, "the result", task)
    if isinstance(stored, Step) and expect is None:
        raise InvalidJob(
            "continuing a job needs expect=, the task that it should be at, so that it cannot happen twice"
        )
    names = None if expect is None else arguments.task_names(expect)
    yield from core.write(tx, control.complete, job_id(job), stored, names, seen)


def send(core: Core, job: JobLike, topic: Topic[Any] | str, value: object, key: str | None, tx: object) -> Op[bool]:
    name, text = topic_name(topic), encode_for(topic, value)
    codec.check_size(text, core.max_payload, f"a message on the topic {name}")
    key = None if key is None else check_text(key, "a message's key", KEY_CHARACTERS)
    return core.write(tx, messages.send, job_id(job), name, text, key)


def cancel(
    core: Core,
    jobs: Jobs,
    cascade: bool,
    tx: object,
    *,
    only: Condition | None = None,
    progress: OnProgress | None = None,
) -> Op[int]:
    """With `only`, the jobs named are left alone unless they meet it."""
    return _in_pieces(core, control.cancel, Selection(arguments.job_ids(jobs), cascade, only), tx, progress)


def delete(
    core: Core,
    jobs: Jobs,
    cascade: bool,
    tx: object,
    *,
    only: Condition | None = None,
    progress: OnProgress | None = None,
) -> Op[int]:
    return _in_pieces(core, control.delete, Selection(arguments.job_ids(jobs), cascade, only), tx, progress)


def _in_pieces(
    core: Core,
    op: Callable[[LockedJobs, Selection], Op[int]],
    chosen: Selection,
    tx: object,
    progress: OnProgress | None,
) -> Op[int]:
    pieces = [chosen]
    if (chosen.cascade or len(chosen.ids) > control.PIECE) and not _in_transaction(core, tx):
        pieces = yield from core.read(None, control.plan, chosen, deleting=op is control.delete)
    return (yield from _write_each(core, op, pieces, tx, progress))


def retry(
    core: Core,
    jobs: Jobs,
    states: States,
    spread: clock.Duration,
    tx: object,
    *,
    args: Mapping[str, object] | None = None,
    only: Condition | None = None,
    progress: OnProgress | None = None,
) -> Op[int]:
    wanted = set(arguments.states(states))
    if RUNNING in wanted:
        raise InvalidJob("a running job cannot be retried; cancel it first, then retry with states=['cancelled']")
    for state in sorted(wanted & {BLOCKED, PENDING}):
        warn(f"retry leaves {state} jobs as they are, since they are waiting to run; take {state!r} out of states")
    over = clock.micros(clock.seconds(spread, "spread", error=InvalidJob))
    ids = arguments.job_ids(jobs)
    pieces = [control.RetryRequest(ids, lambda row: row.state in wanted and (only is None or only(row)), over)]
    if args is not None:
        pieces = [pieces[0]._replace(args=arguments.new_args(args, ids, core.max_payload))]
    if len(pieces[0].ids) > control.PIECE and not _in_transaction(core, tx):
        pieces = yield from core.read(None, control.plan_retry, pieces[0])
    return (yield from _write_each(core, control.retry, pieces, tx, progress))


def skip(
    core: Core, jobs: Jobs, tx: object, *, only: Condition | None = None, progress: OnProgress | None = None
) -> Op[int]:
    pieces = list(control.pieces(arguments.job_ids(jobs)))
    return _write_each(core, partial(repair.skip, only=only), pieces, tx, progress)


def _in_transaction(core: Core, tx: object) -> bool:
    return tx is not None or core.open_transaction() is not None


def _write_each(
    core: Core, op: Callable[[LockedJobs, T], Op[int]], pieces: list[T], tx: object, progress: OnProgress | None
) -> Op[int]:
    total = 0
    for piece in pieces:
        changed = yield from core.write(tx, op, piece)
        total += changed
        if progress:
            progress(changed)
    return total


def override(
    core: Core, name: TaskLike, count: int | None, value: object, until: datetime | None, tx: object
) -> Op[None]:
    name = getattr(name, "name", name)
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ConfigError(f"an override needs a rule's group, or a task, not {brief(name)}")
    if count is not None:
        check_count(count, "an override's count", 0)
    plain = codec.plain(codec.encode(value, "an override's value"))
    ends = None if until is None else clock.instant(until, "until")
    return core.write(tx, overrides.put, name, count, plain, ends)


def pause(core: Core, queue: str, paused: bool) -> Op[None]:
    yield from core.write(None, control.pause, check_queue(queue, "queue"), paused)
    event = Event(name="queue.paused" if paused else "queue.resumed", at=datetime.now(UTC), queue=queue)
    core.tell(event)
