"""What `enqueue` takes and returns: a `Call`, checked and ready to be stored, and a `JobRef` to the job it became."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import chain
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
)

import msgspec
from msgspec.structs import replace

from towline._common import checks, clock, text
from towline._common.errors import InvalidJob, JobNotFound
from towline._common.text import brief, suggest
from towline._tasks import codec, graph
from towline._tasks.settings import check_priority
from towline._tasks.step import OnFailure, Step

R_co = TypeVar("R_co", covariant=True)

KEY_CHARACTERS = 1000
META_BYTES = 8192

#: The blockers that `after` has added to a call, as a linked list: those from earlier uses, and those from the last.
_Added: TypeAlias = "tuple[_Added | None, list[int | Step]]"


class BadArguments(InvalidJob, TypeError):
    """Wrong arguments. It is a TypeError too, as the same mistake in a plain function call would be."""


class HasId(Protocol):
    @property
    def id(self) -> int: ...


class BoundTask(Protocol):
    """What a call and its job need of the `Task` that made them."""

    _aliases: tuple[str, ...]

    def _encode_output(self, value: object, what: str) -> str: ...

    def _decode_output(self, stored: str) -> Any: ...


class CallOptions(TypedDict, total=False):
    """An option that is None counts as not given."""

    delay: clock.Duration | None
    run_at: datetime | None
    queue: str | None
    priority: int | None
    key: str | None
    key_until: Literal["finished", "started"] | clock.Duration | None
    replace: bool | None
    meta: Mapping[str, str] | None
    expires: clock.Duration | datetime | None
    inherit: bool | None


class Call(Generic[R_co]):
    """A task with arguments and options, not stored yet. Make one with `task.bind(...)` or `towline.call(...)`."""

    __slots__ = ("_added", "_base", "_built", "_task")

    if TYPE_CHECKING:
        # This lets the task decorator's overloads tell a function that may return a call from one that cannot.
        __sizeof__: None  # type: ignore[assignment]

    def __init__(self, step: Step, task: BoundTask | None = None, _added: _Added | None = None) -> None:
        self._base, self._task, self._added = step, task, _added
        self._built = None if _added else step

    @property
    def _step(self) -> Step:
        """The whole call. Its blockers are gathered only now, so that each `after` need not copy them."""
        if self._built is None:
            groups, earlier = [], self._added
            while earlier:
                earlier, blockers = earlier
                groups.append(blockers)
            every = enumerate(chain(self._base.blockers, *reversed(groups)))
            # A stored job counts once, but a call that is listed twice makes two jobs.
            distinct = {each if isinstance(each, int) else -index: each for index, each in every}
            self._built = replace(self._base, blockers=tuple(distinct.values()))
        return self._built

    @property
    def task(self) -> str:
        """The task's name."""
        return self._base.task

    @property
    def args(self) -> dict[str, Any]:
        """The arguments by name, as plain JSON."""
        args: dict[str, Any] = codec.plain(self._base.args)
        return args

    def using(self, **options: Unpack[CallOptions]) -> Call[R_co]:
        """A copy with these options. One that is None counts as not given.

        It runs no sooner than `delay` or `run_at`, in `queue`, and before jobs of a lower `priority` (-100 to 100).
        While a job of this task holds `key`, enqueueing gives that job instead: until it has "finished" or "started",
        or for a duration, as `key_until` says. With `replace`, that job takes the new arguments and time if it has not
        started. `meta` is a few strings that travel with the job. No attempt starts once it `expires`: at an instant,
        or a duration after it is first due. With `inherit`, its later steps and children keep its priority.
        """
        if not options:
            return self
        step = _with_options(self._base, options)
        if step.key is not None and self._task:
            step = replace(step, aliases=self._task._aliases)
        return Call(step, self._task, self._added)

    def after(self, *blockers: int | HasId | Call[Any], on_failure: OnFailure | None = None) -> Call[R_co]:
        """A copy that is blocked until these jobs complete too. A call among them is enqueued with this one.

        When a blocker is dead or cancelled, "wait" (the default) stays blocked, "cancel" cancels this job, and
        "run" counts the blocker as done.
        """
        if on_failure is not None and on_failure not in get_args(OnFailure):
            raise InvalidJob(f'on_failure must be "wait", "cancel" or "run", not {brief(on_failure)}')
        added: list[int | Step] = []
        for blocker in blockers:
            if isinstance(blocker, Call):
                added.append(blocker._step)
            elif not isinstance(getattr(blocker, "id", blocker), int):
                raise BadArguments(
                    f"a blocker is a job, its id or a call, not {brief(blocker)}; "
                    "write after(task.bind(...)) for a task, and after(*jobs) for several"
                )
            else:
                added.append(job_id(blocker))
        step = replace(self._base, on_failure=on_failure) if on_failure else self._base
        return Call(step, self._task, (self._added, added))

    def otherwise(self, fallback: Call[Any]) -> Call[R_co]:
        """A copy whose job continues with `fallback` when this step, and any earlier fallback, would die."""
        last = check_call(fallback, "a fallback")._step
        if last.key is not None:
            raise InvalidJob("a fallback continues its job, so it cannot have a key; put the key on the first call")
        return Call(graph.with_fallback(self._base, last), self._task, self._added)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call):
            return NotImplemented
        return graph.equal(self._step, other._step)

    def __hash__(self) -> int:
        return hash((self.task, frozenset(self.args)))

    def __repr__(self) -> str:
        return f"<Call {' otherwise '.join(map(_describe, graph.with_fallbacks(self._step)))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self._step, self._task)


#: For attributes that Celery and Dramatiq have on a result: what to use here.
_INSTEAD = {
    **dict.fromkeys(("get", "get_result", "result", "wait"), "client.wait(job)"),
    **dict.fromkeys(("state", "status", "ready"), "client.get(job).state"),
    "revoke": "client.cancel(job)",
}


class JobRef(Generic[R_co]):
    """A stored job, as `enqueue` returns it: its `id`, typed by its output so that `wait` can decode that.

    `created` is False when its key matched a job that was already there. Two with one id are equal.
    """

    __slots__ = ("_task", "created", "id")

    def __init__(self, id: int, created: bool = True, _task: BoundTask | None = None) -> None:
        self.id = id
        self.created = created
        self._task = _task

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRef) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"JobRef(id={self.id}, created={self.created})"

    def __reduce__(self) -> tuple[Any, ...]:
        return JobRef, (self.id, self.created)

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            raise text.no_attribute(self, name, _INSTEAD)


def call(name: str, args: Mapping[str, object] | None = None, **options: Unpack[CallOptions]) -> Call[Any]:
    """A call by the task's name, for a producer that does not import the task.

    `args` are keyed by parameter name, and only a worker can check them. The options are those of `Call.using`.
    """
    name = checks.check_name(name, "a task's name")
    if args is None:
        args = {}
    if not isinstance(args, Mapping) or not all(isinstance(key, str) for key in args):
        raise BadArguments(f"the arguments of {name} must be a dict keyed by parameter name, not {brief(args)}")
    return Call[Any](Step(name, codec.encode(args, f"{name}'s args"))).using(**options)


def check_call(value: object, what: str) -> Call[Any]:
    if not isinstance(value, Call):
        raise BadArguments(f"{what} must be a call, as in task.bind(...), not {brief(value)}")
    return value


def job_id(job: int | HasId) -> int:
    """The id of a job given as an id, a `JobRef` or a `Job`."""
    number = getattr(job, "id", job)
    if isinstance(number, bool) or not isinstance(number, int):
        raise BadArguments(f"a job is given as its id (an int), a JobRef or a Job, not {brief(job)}")
    if not 0 < number < 2**63:
        raise JobNotFound(number)
    return int(number)


def check_meta(meta: object) -> dict[str, str]:
    if not isinstance(meta, Mapping):
        raise InvalidJob(f"meta must be a dict of strings, not {brief(meta)}")
    checked = {}
    for key, value in meta.items():
        name = checks.check_text(key, "a key of meta", META_BYTES)
        checked[name] = checks.check_text(value, f"meta[{name[:60]!r}]", META_BYTES)
    if (size := len(msgspec.json.encode(checked))) > META_BYTES:
        raise InvalidJob(f"meta takes {size:,} bytes; the limit is {META_BYTES:,}. Pass large values as arguments.")
    return checked


def _with_options(step: Step, options: Mapping[str, Any]) -> Step:
    changes: dict[str, Any] = {}
    for name, value in options.items():
        if name not in CallOptions.__optional_keys__:
            known = sorted(CallOptions.__optional_keys__)
            hint = suggest(name, known) or f" Its options are {', '.join(known)}; a task's arguments go in bind(...)."
            raise BadArguments(f"a call has no option {name!r}.{hint}")
        if value is None:
            continue
        match name:
            case "delay" | "run_at":
                changes["delay"], changes["run_at"] = clock.due(options.get("delay"), options.get("run_at"))
            case "queue":
                changes[name] = checks.check_queue(value, "queue")
            case "priority":
                changes[name], changes["own_priority"] = check_priority(value, "priority", InvalidJob), True
            case "key":
                changes[name] = checks.check_text(value, "key", KEY_CHARACTERS)
            case "key_until":
                changes[name] = _key_until(value)
            case "replace" | "inherit":
                changes[name] = checks.check_flag(value, name, InvalidJob)
            case "expires":
                changes["expires_at"], changes["expires_after"] = _expires(value)
            case "meta":
                added = check_meta(value)
                changes[name] = (check_meta(step.meta | added) if step.meta else added) or None
    if changes.get("replace") and step.key_until == "finished":
        changes.setdefault("key_until", "started")
    step = replace(step, **changes)
    if step.key is None and (step.replace or step.key_until != "finished"):
        raise InvalidJob(f"{'replace' if step.replace else 'key_until'} needs a key; add key=...")
    if step.replace and step.key_until != "started":
        raise InvalidJob('replace holds the key until the job starts; leave key_until out, or make it "started"')
    return step


def _expires(value: object) -> tuple[int | None, int | None]:
    if isinstance(value, datetime):
        return clock.instant(value, "expires"), None
    if isinstance(value, bool) or not isinstance(value, int | float | timedelta):
        raise InvalidJob(f"expires must be a number of seconds, a timedelta or a datetime, not {brief(value)}")
    after = max(clock.micros(clock.seconds(value, "expires", zero=False, error=InvalidJob)), 1)
    return None, after if after < clock.FOREVER else None


def _key_until(value: object) -> str | int:
    if not isinstance(value, str):
        return max(clock.micros(clock.seconds(value, "key_until", zero=False, error=InvalidJob)), 1)
    if value not in ("finished", "started"):
        raise InvalidJob(f'key_until must be "finished", "started" or a duration, not {brief(value)}')
    return str.__str__(value)


def _describe(step: Step) -> str:
    args = ", ".join(f"{name}={brief(value)}" for name, value in codec.plain(step.args).items())
    words = [f"{step.task}({text.scrub(text.printable(args), 200)})"]
    if step.delay:
        words.append("delay=inf" if step.delay >= clock.FOREVER else f"delay={step.delay / clock.SECOND:g}")
    if step.run_at is not None:
        words.append(f"run_at={clock.to_datetime(step.run_at).isoformat()}")
    if step.expires_at is not None:
        words.append(f"expires={clock.to_datetime(step.expires_at).isoformat()}")
    if step.expires_after is not None:
        words.append(f"expires={step.expires_after / clock.SECOND:g}")
    usual = Step("", "")
    for name in ("queue", "priority", "inherit", "key", "key_until", "replace", "meta", "on_failure"):
        if (value := getattr(step, name)) != getattr(usual, name):
            in_micros = name == "key_until" and isinstance(value, int)
            words.append(f"{name}={brief(value / clock.SECOND if in_micros else value)}")
    if step.blockers:
        words.append(f"blockers={len(step.blockers)}")
    return " ".join(words)
