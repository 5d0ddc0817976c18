"""What a client does, written once for `Client` and `AsyncClient`.

Each method is a generator that yields `Run` and `Sleep` requests. `Client` performs them blocking, and `AsyncClient`
awaiting.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, NamedTuple, ParamSpec, Self, TypeAlias, TypeVar

from towline._client import arguments
from towline._client.arguments import JobLike, Jobs, States, TaskLike
from towline._common import clock
from towline._common.errors import (
    ConfigError,
    Contended,
    InvalidJob,
    SchemaError,
    StoreError,
    TransactionError,
    WaitTimeout,
    warn,
)
from towline._common.text import brief, check_count, check_queue, check_text
from towline._db.contract import Op, Work
from towline._jobs.checkpoint import ChildResult
from towline._jobs.contents import Contents
from towline._jobs.events import Event, Listener, check_listeners, deliver, must_await
from towline._jobs.job import Job, failure_of
from towline._jobs.row import Row
from towline._jobs.seen import Condition, Seen
from towline._jobs.states import BLOCKED, COMPLETED, FINISHED, PENDING, RUNNING
from towline._notify.contract import Wake
from towline._ops import blockers, control, repair, schema, views
from towline._ops.control import Selection
from towline._ops.durable import messages
from towline._ops.enqueue import Ref, enqueue
from towline._ops.flow import overrides
from towline._ops.transactions import LockedJobs, change_jobs, transact
from towline._store.contract import StoreTransaction
from towline._store.values import Filter
from towline._tasks import codec, graph
from towline._tasks.call import KEY_CHARACTERS, BadArguments, BoundTask, Call, JobRef, check_call, check_meta, job_id
from towline._tasks.step import Step
from towline._tasks.topic import Topic, encode_for, topic_name

if TYPE_CHECKING:
    from towline._client.awaited import AwaitedListeners
    from towline._client.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")

MetaSource: TypeAlias = Callable[[], Mapping[str, str] | None]
#: Told how many jobs each piece of a large change has changed.
OnProgress: TypeAlias = Callable[[int], object]
#: Fetches the page at a cursor (None at first).
Pager: TypeAlias = Callable[[int | None], Op[views.Page]]

#: A client unblocks this many batches of dependants in its caller's time, and leaves any more to the workers.
_UNBLOCK_BATCHES = 20


class Run(NamedTuple):
    """A request to call `run(work)`. For an `AsyncClient`, `run` returns an awaitable."""

    run: Callable[[Work[Any]], Any]
    work: Work[Any]


class Sleep(NamedTuple):
    seconds: float


class Core:
    """`backend` is a worker's, to use and not to close. `guard` may raise to refuse a write outside a `tx`."""

    #: The store of the pytest fixture's sandbox, which every client uses in place of its own.
    redirect_all: ClassVar[Backend | None] = None

    def __init__(
        self,
        url: str | None,
        notify: str | bool | None,
        listeners: Iterable[Listener],
        meta: MetaSource | None,
        max_payload: int,
        *,
        is_async: bool,
        backend: Backend | None = None,
        guard: Callable[[], object] | None = None,
        password: str | None = None,
    ) -> None:
        if meta is not None and not callable(meta):
            raise ConfigError(
                "a client's meta must be a function that returns a dict; to give a dict, use enqueue(meta=)"
            )
        if isinstance(max_payload, bool) or not isinstance(max_payload, int) or max_payload < 4:
            raise ConfigError(f"max_payload must be a number of bytes, not {max_payload!r}")
        self.url, self.notify, self.meta, self.max_payload, self.is_async = url, notify, meta, max_payload, is_async
        self.listeners = check_listeners(listeners)
        #: The password function, as `module:name`.
        self.password = password
        self._guard = guard
        self.awaited: AwaitedListeners | None = None
        self._shared = backend
        self._own: Backend | None = None

    @property
    def backend(self) -> Backend:
        """An operation reads this once, since another thread may close the client meanwhile."""
        return self._shared or self.redirect_all or self.own_backend()

    @property
    def names_a_store(self) -> bool:
        """False while it would fall back on `TOWLINE_URL`."""
        return bool(self.url or self._shared or self._own)

    def own_backend(self) -> Backend:
        backend = self._own
        if backend is None:
            from towline._client.backend import backend_for  # here, to keep `import towline` fast

            backend = backend_for(self.url, self.notify, password=self.password)
            backend = self._own = self._own or backend  # another thread may have been quicker
        return backend

    def detach(self) -> Backend | None:
        """Give up the backend that this client opened, if any, for the caller to close."""
        backend, self._own = self._own, None
        return backend

    @contextmanager
    def redirected(self, backend: Backend) -> Iterator[None]:
        """Use a sandbox's store for the length of the block."""
        before, self._shared = self._shared, backend
        try:
            yield
        finally:
            self._shared = before

    def with_settings(self, notify: str | bool | None, max_payload: int) -> Self:
        """A copy on the same store, which opens connections of its own."""
        other = copy(self)
        Core.__init__(
            other,
            self.url,
            notify,
            self.listeners,
            self.meta,
            max_payload,
            is_async=self.is_async,
            password=self.password,
        )
        return other

    def __str__(self) -> str:
        return str(backend.address) if (backend := self._shared or self._own) else "(not connected)"

    def open_transaction(self) -> object:
        """The transaction that a write joins when it is given no `tx`. Only a framework's client has one."""
        return None

    def pool(self, backend: Backend, *, writes: bool) -> Any:
        """Where work runs outside a `tx`. A framework's client may run reads and writes differently."""
        return backend.async_pool if self.is_async else backend.pool

    def read(
        self, tx: object, op: Callable[Concatenate[StoreTransaction, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        backend = self.backend
        caller_tx = self._caller_tx(backend, tx)
        if not backend.schema_checked:
            yield from self._check_schema(backend, caller_tx)
        return (yield from self._run(backend, caller_tx, transact(backend.store, op, *args, **kwargs), writes=False))

    def write(
        self, tx: object, op: Callable[Concatenate[LockedJobs, P], Op[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Op[T]:
        """Change jobs, then tell the listeners, the jobs' dependants and the workers."""
        backend = self.backend
        caller_tx = self._caller_tx(backend, self.open_transaction() if tx is None else tx)
        if self._guard and not caller_tx:
            self._guard()
        if not backend.schema_checked:
            yield from self._check_schema(backend, caller_tx)
        work = change_jobs(backend.store, op, *args, **kwargs)
        result, jobs = yield from self._run(backend, caller_tx, work, writes=True)
        if self.listeners:
            self._announce(jobs, provisional=bool(caller_tx))
        wake = jobs.wake_up()
        if jobs.has_blocker_results and not caller_tx:
            yield from self._unblock(backend)
        if wake and not caller_tx:
            backend.notifier.send(wake)
        elif wake and not caller_tx.after_commit(lambda: backend.notifier.send(wake)):
            backend.notifier.send(wake | Wake.EARLY)
        if backend.eager and (wake or jobs.added):
            yield from backend.eager(caller_tx, self.is_async)
        return result

    def _unblock(self, backend: Backend) -> Op[None]:
        with suppress(StoreError):  # the caller's change is stored, and any worker can do the rest
            for batch in range(_UNBLOCK_BATCHES):
                work = change_jobs(backend.store, blockers.apply_results, batch == 0)
                found, jobs = yield from self._run(backend, None, work, writes=True)
                if not found:
                    return
                self._announce(jobs, provisional=False)

    def _announce(self, jobs: LockedJobs, *, provisional: bool) -> None:
        for event in jobs.events():
            self._deliver(replace(event, provisional=True) if provisional else event)

    def _deliver(self, event: Event) -> None:
        for listener in self.listeners:
            if must_await(listener):
                from towline._client.awaited import AwaitedListeners  # here, since it needs asyncio

                self.awaited = self.awaited or AwaitedListeners(on_callers_loop=self.is_async)
                listener = partial(self.awaited.tell, listener)
            deliver([listener], event)

    def _caller_tx(self, backend: Backend, tx: object) -> Any:
        if tx is None:
            return None
        return backend.store.driver.caller_tx(tx, is_async=self.is_async)

    def _run(self, backend: Backend, caller_tx: Any, work: Work[T], *, writes: bool) -> Op[T]:
        try:
            result: T = yield Run((caller_tx or self.pool(backend, writes=writes)).run, work)
        except SchemaError:
            backend.schema = None
            raise
        return result

    def _check_schema(self, backend: Backend, caller_tx: Any) -> Op[None]:
        store = backend.store
        if not (caller_tx and store.single_writer):
            backend.schema = yield Run(self.pool(backend, writes=False).run, transact(store, schema.check, store))
            return
        # The caller may hold SQLite's write lock, so a connection of ours must neither migrate nor wait for it.
        run: Any = backend.run_without_waiting
        if self.is_async:
            import asyncio

            run = partial(asyncio.to_thread, run)
        with suppress(Contended):
            found = yield Run(run, transact(store, lambda db: db.schema()))
            if found and found.oldest_reader <= store.version <= found.version:
                backend.schema = found
                return
        # The result is not remembered, since tables made in the caller's transaction vanish if it rolls back.
        yield Run(caller_tx.run, transact(store, schema.check, store))

    def migrate(self) -> Op[None]:
        backend = self.backend
        work = transact(backend.store, schema.check, backend.store, migrate=True)
        backend.schema = yield Run(self.pool(backend, writes=True).run, work)

    def enqueue(self, call: Call[T], tx: object, options: Mapping[str, Any]) -> Op[JobRef[T]]:
        call = check_call(call, "what is enqueued").using(**options)
        [(number, created)] = yield from self._add([call._step], tx)
        return JobRef(number, created, call._task)

    def enqueue_many(self, calls: Iterable[Call[T]], tx: object) -> Op[list[JobRef[T]]]:
        if not isinstance(calls, Iterable):
            raise BadArguments("enqueue_many takes an iterable of calls; for one call, use enqueue")
        calls = [call if type(call) is Call else check_call(call, "what is enqueued") for call in calls]
        refs = (yield from self._add([call._built or call._step for call in calls], tx)) if calls else []
        return [JobRef(ref[0], ref[1], call._task) for ref, call in zip(refs, calls, strict=True)]

    def _add(self, steps: list[Step], tx: object) -> Op[list[Ref]]:
        if to_check := [s for s in steps if s.blockers or s.fallback or len(s.args) * 4 > self.max_payload]:
            graph.check(to_check, self.max_payload)
        meta = self.current_meta()
        inline_notify = self.backend.notifier.inline_notify() if tx is None and len(steps) == 1 else None
        return self.write(tx, enqueue, steps, meta, inline_notify)

    def current_meta(self) -> dict[str, str] | None:
        """What the client's `meta` function adds to the jobs that are enqueued now."""
        meta = self.meta and self.meta()
        return check_meta(meta) if meta else None

    def get(self, job: JobLike, tx: object, lock: bool) -> Op[Job]:
        if lock and tx is None and (tx := self.open_transaction()) is None:
            raise TransactionError("a lock lasts until its transaction ends, so get(lock=True) needs tx=")
        return (yield from self.read(tx, views.get, job_id(job), lock))

    def jobs(self, match: Filter, contents: Contents, limit: int | None) -> Pager:
        left = math.inf if limit is None else check_count(limit, "limit", 0, BadArguments)

        def fetch(cursor: int | None) -> Op[views.Page]:
            nonlocal left
            if not left or match.states == []:
                return views.Page([], None)
            size = views.PAGE if any(contents) else int(min(views.PAGE, left))
            jobs, cursor = yield from self.read(None, views.page, match, contents, size, cursor)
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
        seconds = math.inf if timeout is None else clock.seconds(timeout, "timeout")
        deadline, pause = time.monotonic() + seconds, 0.002
        row = yield from self._poll(number)
        while row.state != COMPLETED:
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(
                    f"job {number} is still {row.state} after {seconds:g} s; `towline show {number}` says why"
                )
            yield Sleep(min(pause, left))
            pause = min(pause * 1.3, 0.1 if row.state == RUNNING else 0.25)
            try:
                row = yield from self._poll(number)
            except StoreError as error:  # the job outlasts an outage, so the wait for it should too
                if isinstance(error, SchemaError) or time.monotonic() >= deadline:
                    raise
        return output_of(row, job._task if isinstance(job, JobRef) else None)

    def _poll(self, number: int) -> Op[Row]:
        """The job's row, with its output if it has completed. Raises `JobFailed` if it has ended otherwise."""
        row = yield from self.read(None, views.row, number, payloads=False)
        if row.state in FINISHED:  # it may be retried between the two reads, and the second is the one that counts
            row = yield from self.read(None, views.row, number)
        if row.state in FINISHED and row.state != COMPLETED:
            [failed] = yield from self.read(None, views.snapshots, [row])
            raise failure_of(failed)
        return row

    def complete(self, job: JobLike, result: object, expect: TaskLike | None, tx: object, seen: Seen) -> Op[None]:
        task = (job._task if isinstance(job, JobRef) else None) or (None if isinstance(expect, str) else expect)
        stored = arguments.result(result, self.max_payload, "the result", task)
        if isinstance(stored, Step) and expect is None:
            raise InvalidJob(
                "continuing a job needs expect=, the task that it should be at, so that it cannot happen twice"
            )
        names = None if expect is None else arguments.task_names(expect)
        yield from self.write(tx, control.complete, job_id(job), stored, names, seen)

    def send(self, job: JobLike, topic: Topic[Any] | str, value: object, key: str | None, tx: object) -> Op[bool]:
        name, text = topic_name(topic), encode_for(topic, value)
        codec.check_size(text, self.max_payload, f"a message on the topic {name}")
        key = None if key is None else check_text(key, "a message's key", KEY_CHARACTERS)
        return self.write(tx, messages.send, job_id(job), name, text, key)

    def cancel(
        self,
        jobs: Jobs,
        cascade: bool,
        tx: object,
        *,
        only: Condition | None = None,
        progress: OnProgress | None = None,
    ) -> Op[int]:
        """With `only`, the jobs named are left alone unless they meet it."""
        return self._in_pieces(control.cancel, Selection(arguments.job_ids(jobs), cascade, only), tx, progress)

    def delete(
        self,
        jobs: Jobs,
        cascade: bool,
        tx: object,
        *,
        only: Condition | None = None,
        progress: OnProgress | None = None,
    ) -> Op[int]:
        return self._in_pieces(control.delete, Selection(arguments.job_ids(jobs), cascade, only), tx, progress)

    def _in_pieces(
        self, op: Callable[[LockedJobs, Selection], Op[int]], chosen: Selection, tx: object, progress: OnProgress | None
    ) -> Op[int]:
        pieces = [chosen]
        if (chosen.cascade or len(chosen.ids) > control.PIECE) and not self._in_transaction(tx):
            pieces = yield from self.read(None, control.plan, chosen, deleting=op is control.delete)
        return (yield from self._write_each(op, pieces, tx, progress))

    def retry(
        self,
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
            pieces = [pieces[0]._replace(args=arguments.new_args(args, ids, self.max_payload))]
        if len(pieces[0].ids) > control.PIECE and not self._in_transaction(tx):
            pieces = yield from self.read(None, control.plan_retry, pieces[0])
        return (yield from self._write_each(control.retry, pieces, tx, progress))

    def skip(
        self, jobs: Jobs, tx: object, *, only: Condition | None = None, progress: OnProgress | None = None
    ) -> Op[int]:
        pieces = list(control.pieces(arguments.job_ids(jobs)))
        return self._write_each(partial(repair.skip, only=only), pieces, tx, progress)

    def _in_transaction(self, tx: object) -> bool:
        return tx is not None or self.open_transaction() is not None

    def _write_each(
        self, op: Callable[[LockedJobs, T], Op[int]], pieces: list[T], tx: object, progress: OnProgress | None
    ) -> Op[int]:
        total = 0
        for piece in pieces:
            changed = yield from self.write(tx, op, piece)
            total += changed
            if progress:
                progress(changed)
        return total

    def override(
        self, name: TaskLike, count: int | None, value: object, until: datetime | None, tx: object
    ) -> Op[None]:
        name = getattr(name, "name", name)
        if not (isinstance(name, str) and name and name.isprintable()):
            raise ConfigError(f"an override needs a rule's group, or a task, not {brief(name)}")
        if count is not None:
            check_count(count, "an override's count", 0)
        plain = codec.plain(codec.encode(value, "an override's value"))
        ends = None if until is None else clock.instant(until, "until")
        return self.write(tx, overrides.put, name, count, plain, ends)

    def pause(self, queue: str, paused: bool) -> Op[None]:
        yield from self.write(None, control.pause, check_queue(queue, "queue"), paused)
        event = Event(name="queue.paused" if paused else "queue.resumed", at=datetime.now(UTC), queue=queue)
        self._deliver(event)


def output_of(row: Row | ChildResult, task: BoundTask | None) -> Any:
    """A completed job's output, decoded by the task that it was enqueued as, if that is known."""
    output = row.output or "null"
    if task:
        try:
            return task._decode_output(output)
        except InvalidJob as error:
            if row.step == 1:  # a later step, such as a fallback, may rightly end with something else
                raise InvalidJob(f"job {row.id} has completed, but {error}") from error.__cause__
    return codec.plain(output)
