"""What a client does, written once.

Each method is a generator that yields either a link with the work to run on it, or a number of seconds to sleep.
`Client` does those things blocking, and `AsyncClient` awaiting.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from towline._client import arguments
from towline._client.arguments import JobLike, Jobs, States, TaskLike
from towline._common import clock
from towline._common.errors import (
    ConfigError,
    Contended,
    InvalidJob,
    JobFailed,
    SchemaError,
    StoreError,
    TransactionError,
    WaitTimeout,
)
from towline._common.text import check_name
from towline._db.contract import Op
from towline._jobs.events import Event, Listener, check_listeners, deliver
from towline._jobs.job import Job, JobRef
from towline._jobs.row import Row
from towline._jobs.states import COMPLETED, FINISHED, RUNNING
from towline._notify.contract import Wake
from towline._ops import blockers, control, schema, views
from towline._ops.enqueue import Ref, enqueue
from towline._ops.locked_jobs import LockedJobs
from towline._ops.transactions import change_jobs, transact
from towline._store.contract import Filter, StoreTransaction
from towline._tasks import codec
from towline._tasks.call import BadArguments, Call, check_call, check_meta, job_id
from towline._tasks.step import Step
from towline._tasks.task import Task

if TYPE_CHECKING:
    from towline._client.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")

MetaSource: TypeAlias = Callable[[], Mapping[str, str] | None]
#: Fetches the page at a cursor (None at first).
Pager: TypeAlias = Callable[[int | None], Op[views.Page]]

#: A client passes news on through this many batches of dependants, and leaves the rest to workers.
_FOLDS = 20


class Core:
    def __init__(
        self,
        url: str | None,
        notify: str | bool | None,
        listeners: Iterable[Listener],
        meta: MetaSource | None,
        max_payload: int,
        *,
        is_async: bool,
    ) -> None:
        if meta is not None and not callable(meta):
            raise ConfigError(
                "a client's meta must be a function that returns a dict; to give a dict, use enqueue(meta=)"
            )
        if isinstance(max_payload, bool) or not isinstance(max_payload, int) or max_payload < 4:
            raise ConfigError(f"max_payload must be a number of bytes, not {max_payload!r}")
        self.url, self.notify, self.meta, self.max_payload, self.is_async = url, notify, meta, max_payload, is_async
        self.listeners = check_listeners(listeners)
        self.opened: Backend | None = None
        #: Whether `opened` belongs to someone else: a worker or a sandbox.
        self.lent = False
        #: Called before each write on our own connection; it may refuse it.
        self.guard: Callable[[], object] | None = None

    @property
    def backend(self) -> Backend:
        """An operation reads this once, since another thread may close the client meanwhile."""
        backend = self.opened
        if backend is None:
            from towline._client.backend import backend_for  # sockets and the like wait for first use

            backend = backend_for(self.url, self.notify)
            backend = self.opened = self.opened or backend  # another thread may have been quicker
        return backend

    def closable(self) -> Backend | None:
        """The backend, if it is open and ours to close. A store in ":memory:" goes once nothing holds it."""
        backend = self.opened
        if self.lent:
            return None
        self.opened = None
        return backend

    def __str__(self) -> str:
        return str(backend.address) if (backend := self.opened) else "(not connected)"

    def link(self, backend: Backend, tx: object) -> Any:
        if tx is None:
            return backend.async_pool if self.is_async else backend.pool
        return backend.store.driver.async_caller_tx(tx) if self.is_async else backend.store.driver.caller_tx(tx)

    def run(self, backend: Backend, link: Any, work: Any, *, borrowed: bool) -> Op[Any]:
        if backend.schema is None:
            yield from self._check_schema(backend, link if borrowed else None)
        try:
            return (yield link, work)
        except SchemaError:
            backend.schema = None
            raise

    def read(
        self, tx: object, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        backend = self.backend
        work = transact(backend.store, op, *args, **kwargs)
        result: T = yield from self.run(backend, self.link(backend, tx), work, borrowed=tx is not None)
        return result

    def write(
        self, tx: object, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        backend = self.backend
        link = self.link(backend, tx)
        folding = op is blockers.apply_results  # this follows a write that is stored, so it is too late to refuse
        if tx is None and self.guard and not folding:
            self.guard()
        result: T
        result, changes = yield from self.run(
            backend, link, change_jobs(backend.store, op, *args, **kwargs), borrowed=tx is not None
        )
        if self.listeners:
            self.announce(changes.events(), provisional=tx is not None)
        if tx is None and changes.has_blocker_results and not folding:
            with suppress(StoreError):  # the change itself is stored, and any worker can do the rest
                for _ in range(_FOLDS):
                    if not (yield from self.write(None, blockers.apply_results)):
                        break
        if wake := changes.wake_up():
            if tx is None:
                backend.notifier.send(wake)
            elif not link.after_commit(lambda: backend.notifier.send(wake)):
                backend.notifier.send(wake | Wake.EARLY)
        return result

    def announce(self, events: Iterable[Event], *, provisional: bool = False) -> None:
        for event in events:
            deliver(self.listeners, replace(event, provisional=True) if provisional else event)

    def _check_schema(self, backend: Backend, borrowed: Any) -> Op[None]:
        store = backend.store
        if not (borrowed and store.single_writer):
            backend.schema = yield self.link(backend, None), transact(store, schema.check, store)
            return
        # The caller may hold the one lock, so our own connection must neither write nor wait.
        with suppress(Contended):
            found = yield backend.glance(self.is_async), transact(store, lambda db: db.schema())
            if found and found.oldest_reader <= store.version <= found.version:
                backend.schema = found
                return
        yield borrowed, transact(store, schema.check, store)  # tables made here go if its transaction does

    def migrate(self) -> Op[None]:
        backend = self.backend
        work = transact(backend.store, schema.check, backend.store, migrate=True)
        backend.schema = yield self.link(backend, None), work

    def enqueue(self, call: Call[T], tx: object, options: Mapping[str, Any]) -> Op[JobRef[T]]:
        call = check_call(call, "what is enqueued").using(**options)
        [(number, created)] = yield from self._add([arguments.sized(call._step, self.max_payload)], tx)
        return JobRef(number, created, call._task)

    def enqueue_many(self, calls: Iterable[Call[T]], tx: object) -> Op[list[JobRef[T]]]:
        if not isinstance(calls, Iterable):
            raise BadArguments("enqueue_many takes an iterable of calls; for one call, use enqueue")
        calls = [call if type(call) is Call else check_call(call, "what is enqueued") for call in calls]
        steps = [arguments.sized(call._step, self.max_payload) for call in calls]
        if not steps:
            return []
        refs = yield from self._add(steps, tx)
        return [JobRef(ref[0], ref[1], call._task) for ref, call in zip(refs, calls, strict=True)]

    def _add(self, steps: list[Step], tx: object) -> Op[list[Ref]]:
        meta = self.meta and self.meta()
        inline_notify = self.backend.notifier.inline_notify() if tx is None and len(steps) == 1 else None
        return self.write(tx, enqueue, steps, check_meta(meta) if meta else None, inline_notify)

    def get(self, job: JobLike, tx: object, lock: bool) -> Op[Job]:
        if lock and tx is None:
            raise TransactionError("a lock lasts until its transaction ends, so get(lock=True) needs tx=")
        return (yield from self.read(tx, views.get, job_id(job), lock))

    def jobs(self, match: Filter, contains: str | None, limit: int | None) -> Pager:
        left = math.inf if limit is None else arguments.count(limit, "limit", 0)
        if contains is not None and not isinstance(contains, str):
            raise BadArguments("contains must be a string")

        def fetch(cursor: int | None) -> Op[views.Page]:
            nonlocal left
            if not left or match.states == []:
                return views.Page([], None)
            size = views.PAGE if contains else int(min(views.PAGE, left))
            jobs, cursor = yield from self.read(None, views.page, match, contains, size, cursor)
            jobs = jobs[: int(min(left, len(jobs)))]
            left -= len(jobs)
            return views.Page(jobs, cursor if left else None)

        return fetch

    def blockers(self, job: JobLike, step: int | None = None) -> Pager:
        number = job_id(job)

        def fetch(cursor: int | None) -> Op[views.Page]:
            nonlocal step
            step = step or (yield from self.read(None, views.row, number, payloads=False)).step
            return (yield from self.read(None, views.blocker_page, number, step, cursor))

        return fetch

    def wait(self, job: JobLike, timeout: clock.Duration | None) -> Op[Any]:
        number = job_id(job)
        patience = math.inf if timeout is None else clock.seconds(timeout, "timeout")
        deadline, pause = time.monotonic() + patience, 0.002
        row = yield from self._look_at(number)
        while row.state != COMPLETED:
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(
                    f"job {number} is still {row.state} after {patience:g} s; `towline show {number}` says why"
                )
            yield min(pause, left)
            pause = min(pause * 1.3, 0.1 if row.state == RUNNING else 0.25)
            try:
                row = yield from self._look_at(number)
            except StoreError as error:  # the job outlasts an outage, so the wait for it should too
                if isinstance(error, SchemaError) or time.monotonic() >= deadline:
                    raise
        return output_of(row, job._task if isinstance(job, JobRef) else None)

    def _look_at(self, number: int) -> Op[Row]:
        """The job's row, with its output if it has completed. Raises `JobFailed` if it has ended otherwise."""
        row = yield from self.read(None, views.row, number, payloads=False)
        if row.state in FINISHED:  # it may be retried between the two reads, and the second is the one that counts
            row = yield from self.read(None, views.row, number)
        if row.state in FINISHED and row.state != COMPLETED:
            [failed] = yield from self.read(None, views.snapshots, [row])
            raise JobFailed(
                f"job {number} ({row.task}) is {row.state}" + (f": {failed.error}" if failed.error else ""), failed
            )
        return row

    def complete(self, job: JobLike, result: object, expect: TaskLike | None, tx: object) -> Op[None]:
        stored = arguments.result(result, self.max_payload, "the result")
        if isinstance(stored, Step) and expect is None:
            raise InvalidJob(
                "continuing a job needs expect=, the task that it should be at, so that it cannot happen twice"
            )
        names = None if expect is None else arguments.task_names(expect)
        yield from self.write(tx, control.complete, job_id(job), stored, names)

    def retry(self, jobs: Jobs, states: States, spread: clock.Duration, tx: object) -> Op[int]:
        wanted = set(arguments.states(states))
        if RUNNING in wanted:
            raise InvalidJob("a running job cannot be retried; cancel it first, then retry with states=['cancelled']")
        over = clock.micros(clock.seconds(spread, "spread", error=InvalidJob))
        return (yield from self.write(tx, control.retry, arguments.job_ids(jobs), wanted, over))

    def pause(self, queue: str, paused: bool) -> Op[None]:
        yield from self.write(None, control.pause, check_name(queue, "queue"), paused)
        self.announce([Event(name="queue.paused" if paused else "queue.resumed", at=datetime.now(UTC), queue=queue)])


def output_of(row: Row, task: Task[..., Any] | None) -> Any:
    """A completed job's output, decoded by the task that it was enqueued as, if that is known."""
    output = row.output or "null"
    if task:
        try:
            return task._decode_output(output)
        except InvalidJob:
            if row.step == 1:  # a later step, such as a fallback, may rightly end with something else
                raise
    return codec.plain(output)
