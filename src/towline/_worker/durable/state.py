"""One attempt's view of its checkpoints: which exist, which calls are in progress, and how the attempt must end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Final, TypeVar

from msgspec.structs import replace

from towline._common.errors import Aborted, Contended, InvalidJob, Parked, TowlineError, TransactionError
from towline._common.stored import digest
from towline._common.text import brief, printable
from towline._db.contract import Op, Unavailable, Work
from towline._db.runner import Steps
from towline._jobs import extra
from towline._jobs.checkpoint import CHECKPOINT, Checkpoint, Key, Parking
from towline._jobs.job import JobFailed
from towline._jobs.outcome import Ending
from towline._ops import settle
from towline._ops.durable import checkpoints, messages
from towline._ops.transactions import LockedJobs, change_jobs, transact
from towline._store.contract import StoreTransaction
from towline._store.values import ClaimedEntry, JournalEntry, JournalWrite
from towline._worker import ambient, failures
from towline._worker.attempt import Result
from towline._worker.transactions import Scope

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

MOST_CHECKPOINTS: Final = 100_000
MOST_CHARACTERS: Final = 256 * 2**20
_NAME_BYTES: Final = 200
_RETRY_EVERY: Final = 0.2
#: Not for ever, since on SQLite it may be the handler itself that holds the lock, on a connection of its own.
_WAIT_FOR_LOCKS: Final = 60.0
_START_AFRESH: Final = "return a call of the task to start a new step, which drops them"
_CAUGHT: Final = (
    "An exception from ctx.once fails the attempt even if the handler catches it. To branch on it, catch it inside "
    "the function and return a value, or make the function a task for ctx.run."
)

#: The scope of the `ctx.once` whose function is running.
current_once: ContextVar[Scope | None] = ContextVar("towline_once", default=None)


class Durable:
    """Calls of `once` may overlap, in tasks or in threads."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.attempt, self.claim = scope, scope.attempt, scope.attempt.claims[0]
        self.extra = extra.read(self.claim.extra, self.claim.step)
        self.is_async = self.attempt.handler.task._is_async
        #: The JSON of each checkpoint, and of each page of children's results.
        self.saved: dict[Key, str] = {}
        #: By topic, the oldest message if it was read along with the checkpoints, and the number to read on from.
        self.first_message: dict[str, JournalEntry] = {}
        self.next_message: dict[str, int] = {}
        #: The wait that is in progress.
        self.waiting: Key | None = None
        #: Each `JobFailed` that a wait gave, by its id: the wait, and the positions to forget if it is not caught.
        self.failed_children: dict[int, tuple[JobFailed, Key, Sequence[int]]] = {}
        self._size = self._latest = 0
        self._has_saved = False
        #: For each kind and name, the task or thread that uses it and how many times it has come up.
        self._names: dict[tuple[str, str], tuple[object, int]] = {}
        #: The calls that have been made and not started, since an `async def` handler has yet to await them.
        self._unawaited: set[Key] = set()
        #: What went wrong in a call. It fails the attempt even if the handler catches it.
        self._failure: BaseException | None = None
        self._fatal: list[BaseException] = []
        self._parking: Parking | None = None
        self._lock = threading.Lock()
        self._in_progress = 0
        self._when_idle: list[Any] = []

    def load(self) -> Steps[None]:
        """Read the checkpoints, and with them the message that most likely woke the job."""
        claim, topic = self.claim, self.extra.parked and self.extra.parked.topic

        def read(db: StoreTransaction) -> Op[list[Any]]:
            inbox = [messages.oldest(db, claim.id, topic)] if topic else []
            return db.together(checkpoints.read(db, claim.id, claim.step), *inbox)

        self.saved, *first = yield from self.run(transact(self.attempt.host.store, read))
        self.first_message = {each.name: each for each in first if each}
        self._size = sum(map(len, self.saved.values()))

    def identify(self, kind: str, name: object, aliases: Sequence[str] = ()) -> Key:
        """Count a call. It takes the checkpoint that was saved under one of `aliases`, if only that exists."""
        if not isinstance(name, str) or not name:
            raise self.mistake(InvalidJob(f"ctx.{kind} needs a name that is a non-empty string, not {brief(name)}"))
        name, user = _storable(name), self._task_or_thread()
        with self._lock:
            first_user, repeat = self._names.get((kind, name), (user, 0))
            self._names[kind, name] = first_user, repeat + 1
        key = Key(kind, name, repeat)
        self._check(key)
        if first_user is not user:
            raise self.mistake(
                InvalidJob(
                    f"{key._replace(repeat=0)} came up in two {'tasks' if self.is_async else 'threads'}, whose order "
                    "may differ in the next run; give each its own name, such as one with its item's id"
                )
            )
        if key not in self.saved:
            key = next((old for each in aliases if (old := Key(kind, each, repeat)) in self.saved), key)
        if self.is_async:
            self._unawaited.add(key)
        return key

    def awaited(self, key: Key) -> None:
        """The call is starting. Much may have happened since it was counted, so it is checked again."""
        self._unawaited.discard(key)
        self._check(key)

    def _check(self, key: Key) -> None:
        """Raise unless this call may go ahead here and now."""
        scope = self.scope
        scope.check_abort()
        self._check_no_failure()
        if self.attempt.control.phase != "running":
            raise TransactionError(f"{key} came after its step had ended; await it before the handler returns")
        if (once := current_once.get()) and once.attempt is self.attempt:
            cure = "call it from the handler itself, or make the outer function a task for ctx.run"
            raise self.mistake(InvalidJob(f"{key} is inside the function of a ctx.once; {cure}"))
        if scope.transaction:
            inside, cure = "inside ctx.prepare()", "leave that block first"
            if scope.transaction.final:
                inside, cure = "after ctx.begin()", "begin after the last one, or inside the function of a ctx.once"
            raise self.mistake(TransactionError(f"{key} comes {inside}, and would commit without it; {cure}"))
        if not self.is_async and ambient.open_block and (block := ambient.open_block()):
            cure = "leave that block first, and write through ctx.begin() inside the function of a ctx.once"
            raise self.mistake(TransactionError(f"{key} comes inside {block}, which may roll back without it; {cure}"))

    def find(self, key: Key) -> Checkpoint | None:
        """The saved checkpoint. If there is none, it raises unless there is room for one."""
        if (text := self.saved.get(key)) is not None:
            found = checkpoints.decode(text)
            self._latest = max(self._latest, found.at)
            return found
        if len(self.saved) >= MOST_CHECKPOINTS:
            raise self.mistake(InvalidJob(f"a step may have {MOST_CHECKPOINTS:,} checkpoints; {_START_AFRESH}"))
        self.check_room(0)
        return None

    def stamp(self) -> int:
        """The time for a new checkpoint. It is after those before it, even on a clock that stands still."""
        self._latest = max(self.attempt.now(), self._latest + 1)
        return self._latest

    def check_room(self, characters: int) -> None:
        if self._size + characters > MOST_CHARACTERS:
            raise self.mistake(
                InvalidJob(
                    f"a step's checkpoints may take {MOST_CHARACTERS // 2**20} MiB; keep large results elsewhere and "
                    f"return references to them, or {_START_AFRESH}"
                )
            )

    def save(self, change: JournalWrite, scope: Scope | None = None) -> Steps[None]:
        """Every write that a function makes while it runs. It commits the transaction of `scope`, if that has one."""
        host, control = self.attempt.host, self.attempt.control
        work = change_jobs(host.store, self._write, change, scope, not self._has_saved)
        if scope and scope.transaction:
            yield from scope.end_prepare(None, work)
        elif not host.dry_run:
            try:
                yield from self._save_in_group(change, work) if self.is_async else self.run(work)
            except Aborted as lost:
                control.abort(lost.reason, interrupt=False)  # type: ignore[arg-type]
                raise
        self._has_saved = True
        if self.scope.emissions:
            self.scope.emissions.saved(scope)
        for each in change.put:
            if each.kind == CHECKPOINT:
                key = checkpoints.key_of(each)
                self._size += len(each.value) - len(self.saved.get(key, ""))
                self.saved[key] = each.value

    def _save_in_group(self, change: JournalWrite, alone: Work[Any]) -> Steps[None]:
        host, emissions = self.attempt.host, self.scope.emissions
        simple = len(change.put) == 1 and not change.trim and not (emissions and emissions.has_unkept())
        host.group_commit.saving += 1
        try:
            if simple and host.store.combines:
                self.scope.check_abort()
                changed = None if self._has_saved else checkpoints.first_change(self.claim)
                stored = host.group_commit.join(host.backend, ClaimedEntry(self.claim, change.put[0], changed))
                if stored and (yield stored):
                    return
            yield from self.run(alone)
        finally:
            host.group_commit.saving -= 1

    def _write(self, jobs: LockedJobs, change: JournalWrite, once: Scope | None, first: bool) -> Op[None]:
        if (emissions := self.scope.emissions) and emissions.has_unkept():
            yield from emissions.keep(jobs.db, (yield from settle.hold(jobs, self.claim)), once)
        yield from settle.save_checkpoint(jobs, self.claim, change, first)

    def run(self, work: Work[T]) -> Steps[T]:
        """Work that is safe to repeat. It outlasts an outage, since failing now would repeat the call just made."""
        backend, began = self.attempt.host.backend, time.monotonic()
        while True:
            self.scope.check_abort()
            try:
                result: T = yield (backend.async_pool if self.is_async else backend.pool).run(work)
            except (Unavailable, Contended) as error:
                if isinstance(error, Contended) and time.monotonic() - began > _WAIT_FOR_LOCKS:
                    raise
                yield self.pause(_RETRY_EVERY)
            else:
                return result

    def pause(self, seconds: float) -> Any:
        if not self.is_async:
            return time.sleep(seconds)
        import asyncio

        return asyncio.sleep(seconds)

    def decoded(self, decode: Callable[..., T], *args: object) -> T:
        """A saved value that no longer fits its type would not fit in the next attempt either."""
        try:
            return decode(*args)
        except InvalidJob as error:
            cure = "it stays saved, so deploy a type that it fits and retry the job"
            raise self.mistake(InvalidJob(f"{error}; {cure}")) from error.__cause__

    def fail(self, error: BaseException) -> None:
        if not (self._failure or isinstance(error, Parked) or id(error) in self.failed_children):
            self._failure = error

    def _check_no_failure(self) -> None:
        """The handler is going on after a call that failed, so its author will wonder why the error came back."""
        if error := self._failure:
            if isinstance(error, Exception) and not self._fatal and _CAUGHT not in getattr(error, "__notes__", ()):
                with suppress(AttributeError):  # a frozen dataclass takes no notes
                    error.add_note(_CAUGHT)
            raise error

    def mistake(self, error: E) -> E:
        """Make an error one that kills the job, since a retry would only repeat it."""
        self._fatal.append(error)
        self.fail(error)
        return error

    def start_call(self) -> None:
        with self._lock:
            self.scope.check_abort()
            self._in_progress += 1

    def end_call(self) -> None:
        with self._lock:
            self._in_progress -= 1
            while self._when_idle and not self._in_progress:
                self._when_idle.pop().set()

    @property
    def has_calls(self) -> bool:
        return bool(self._in_progress)

    def check_no_calls(self) -> None:
        if self._in_progress:
            raise TransactionError("ctx.begin() was called while a ctx.once is in progress; wait for that first")

    def park(self, parking: Parking | None) -> Steps[Any]:
        """Always raises. With no `parking`, the function is only to start again."""
        if self.is_async:
            yield self.pause(0)  # for the calls that were gathered with this one to start
        while True:
            yield from self._until_idle()
            with self._lock:
                self.scope.check_abort()
                self._check_no_failure()
                if not self._in_progress:
                    self._parking, self.scope.parking = parking, True
                    raise Parked

    def after_new_checkpoint(self) -> Steps[None]:
        if self.attempt.host.replay:
            yield from self.park(None)

    def returned(self) -> Steps[None]:
        """The handler has returned. Raise whatever it swallowed on the way."""
        yield from self._until_idle()
        self._check_no_failure()
        if self.scope.parking:
            raise Parked
        if self._unawaited:
            raise self.mistake(InvalidJob(f"{min(self._unawaited)} was never awaited, so it did nothing; await it"))

    def raised(self) -> Steps[None]:
        """The handler has raised. Calls that are still in progress may yet save what they have done."""
        if not self.scope.transaction:  # on SQLite they would wait for its lock
            with suppress(BaseException):  # an abort has cancelled the wait, and decides how the attempt ends
                yield from self._until_idle()

    @property
    def restarting(self) -> bool:
        return self.scope.parking and not self._parking

    def result(self, error: BaseException, no_retry: bool) -> Result:
        """How the attempt ends, given what it raised. Any other exception in a group outranks `Parked`."""
        attempt = self.attempt
        others = [each for each in failures.members(error) if not isinstance(each, Parked)]
        if not others and not self._failure:
            ending = Ending.PARKED if self._parking else Ending.RELEASED
            emitted = self.scope.emissions.close() if self.scope.emissions and self._parking else ()
            outcomes = attempt.outcomes(ending, parking=self._parking, emitted=emitted)
            return Result(outcomes, aborted=attempt.control.reason)
        if not others:
            assert self._failure
            error, others = self._failure, [self._failure]
        elif isinstance(error, BaseExceptionGroup) and error.subgroup(Parked):
            error = BaseExceptionGroup(error.message, others).with_traceback(error.__traceback__)
        if error is self._failure and type(error).__name__ == "CancelledError" and not attempt.control.reason:
            error = _cancelled(error)
        reopened = self.reopened_by(others)
        fatal = bool(reopened) or any(each is known for each in others for known in self._fatal)
        result = failures.failure(attempt, error, no_retry=no_retry or fatal)
        for outcome in result.outcomes:
            outcome.checkpoints = reopened
        return result

    def reopened_by(self, uncaught: Iterable[BaseException]) -> tuple[tuple[Key, Checkpoint], ...]:
        """The checkpoints of the waits that gave any of these, with those children's failures forgotten."""
        forget: dict[Key, set[int]] = {}
        for _, wait, positions in filter(None, (self.failed_children.get(id(each)) for each in uncaught)):
            forget.setdefault(wait, set()).update(positions)
        return tuple(
            (wait, replace(checkpoints.decode(self.saved[wait]), open=True, forgotten=tuple(sorted(positions))))
            for wait, positions in forget.items()
        )

    def _until_idle(self) -> Steps[None]:
        while True:
            with self._lock:
                if not self._in_progress or self.attempt.control.reason:
                    return
                self._when_idle.append(idle := self._event())
            yield idle.wait()

    def _event(self) -> Any:
        if not self.is_async:
            return threading.Event()
        import asyncio

        return asyncio.Event()

    def _task_or_thread(self) -> object:
        if not self.is_async:
            return threading.current_thread()
        import asyncio

        return asyncio.current_task()


def _storable(name: str) -> str:
    """A name may hold an item's id or URL. One that is long or odd is cut, and told from others by its hash."""
    if len(name) <= _NAME_BYTES and name.isascii() and name.isprintable():
        return str.__str__(name)
    data, shown = name.encode(errors="surrogatepass"), printable(name).encode()
    if len(data) <= _NAME_BYTES and data == shown:
        return str.__str__(name)
    return f"{shown[: _NAME_BYTES - 36].decode(errors='ignore')}... {digest(data, 16)}"


def _cancelled(cause: BaseException) -> TowlineError:
    error = TowlineError(
        "a ctx.once or a wait was cancelled, and a later run might not be; put the timeout inside the function that "
        "ctx.once calls, or use ctx.receive(timeout=...)"
    )
    error.__cause__ = cause
    return error
