"""A task with its arguments and options, checked and ready to be stored."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack, get_args

import msgspec
from msgspec.structs import replace

from towline._common import clock
from towline._common.errors import InvalidJob, JobNotFound
from towline._common.text import brief, check_name, check_text, printable, scrub, suggest
from towline._tasks import codec
from towline._tasks.settings import check_priority
from towline._tasks.step import OnFailure, Step

if TYPE_CHECKING:
    from towline._tasks.task import Task

R_co = TypeVar("R_co", covariant=True)

KEY_CHARACTERS = 1000
META_BYTES = 8192


class BadArguments(InvalidJob, TypeError):
    """An invalid job that Python, had it been a plain call, would have met with a TypeError."""


class HasId(Protocol):
    @property
    def id(self) -> int: ...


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


class Call(Generic[R_co]):
    """A task with arguments and options, not stored yet. Make one with `task.bind(...)` or `towline.call(...)`."""

    __slots__ = ("_step", "_task")

    if TYPE_CHECKING:
        # This lets the task decorator's overloads tell a function that may return a call from one that cannot.
        __sizeof__: None  # type: ignore[assignment]

    def __init__(self, step: Step, task: Task[..., Any] | None = None) -> None:
        self._step = step
        self._task = task

    @property
    def task(self) -> str:
        """The task's name."""
        return self._step.task

    @property
    def args(self) -> dict[str, Any]:
        """The arguments by name, as plain JSON."""
        args: dict[str, Any] = codec.plain(self._step.args)
        return args

    def using(self, **options: Unpack[CallOptions]) -> Call[R_co]:
        """A copy with these options. One that is None counts as not given.

        It runs no sooner than `delay` or `run_at`, in `queue`, and before jobs of a lower `priority` (-100 to 100).
        While a job of this task holds `key`, enqueueing gives that job instead: until it has "finished" or "started",
        or for a duration, as `key_until` says. With `replace`, that job takes the new arguments and time if it has not
        started. `meta` is a few strings that travel with the job.
        """
        return Call(_with_options(self._step, options), self._task) if options else self

    def after(self, *blockers: int | HasId | Call[Any], on_failure: OnFailure | None = None) -> Call[R_co]:
        """A copy that is blocked until these jobs complete too. A call among them is enqueued with this one.

        When a blocker is dead or cancelled, "wait" (the default) stays blocked, "cancel" cancels this job, and
        "run" counts the blocker as done.
        """
        step = self._step
        if on_failure is not None and on_failure not in get_args(OnFailure):
            raise InvalidJob(f'on_failure must be "wait", "cancel" or "run", not {brief(on_failure)}')
        merged = list(step.blockers)
        ids = {each for each in merged if isinstance(each, int)}
        for blocker in blockers:
            if isinstance(blocker, Call):
                merged.append(blocker._step)
            elif not isinstance(getattr(blocker, "id", blocker), int):
                raise BadArguments(
                    f"a blocker is a job, its id or a call, not {brief(blocker)}; "
                    "write after(task.bind(...)) for a task, and after(*jobs) for several"
                )
            elif (number := job_id(blocker)) not in ids:
                ids.add(number)
                merged.append(number)
        return Call(replace(step, blockers=tuple(merged), on_failure=on_failure or step.on_failure), self._task)

    def otherwise(self, fallback: Call[Any]) -> Call[R_co]:
        """A copy whose job continues with `fallback` when this step, and any earlier fallback, would die."""
        last = check_call(fallback, "a fallback")._step
        if last.key is not None:
            raise InvalidJob("a fallback continues its job, so it cannot have a key; put the key on the first call")
        return Call(_with_fallback(self._step, last), self._task)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call):
            return NotImplemented
        # The order in which keywords were given does not count.
        return replace(self._step, args="") == replace(other._step, args="") and self.args == other.args

    def __hash__(self) -> int:
        return hash((self.task, frozenset(self.args)))

    def __repr__(self) -> str:
        return f"<Call {_describe(self._step)}>"


def call(name: str, args: Mapping[str, object] | None = None, **options: Unpack[CallOptions]) -> Call[Any]:
    """A call by the task's name, for a producer that does not import the task.

    `args` are keyed by parameter name, and only a worker can check them. The options are those of `Call.using`.
    """
    name = check_name(name, "a task's name")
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
        name = check_text(key, "a key of meta", META_BYTES)
        checked[name] = check_text(value, f"meta[{name[:60]!r}]", META_BYTES)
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
                changes[name] = check_name(value, "queue")
            case "priority":
                changes[name] = check_priority(value, "priority", InvalidJob)
            case "key":
                changes[name] = check_text(value, "key", KEY_CHARACTERS)
            case "key_until":
                changes[name] = _key_until(value)
            case "replace":
                if not isinstance(value, bool):
                    raise InvalidJob(f"replace must be True or False, not {brief(value)}")
                changes[name] = value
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


def _key_until(value: object) -> str | int:
    if not isinstance(value, str):
        return max(clock.micros(clock.seconds(value, "key_until", zero=False, error=InvalidJob)), 1)
    if value not in ("finished", "started"):
        raise InvalidJob(f'key_until must be "finished", "started" or a duration, not {brief(value)}')
    return str.__str__(value)


def _with_fallback(step: Step, last: Step) -> Step:
    return replace(step, fallback=last if step.fallback is None else _with_fallback(step.fallback, last))


def _describe(step: Step) -> str:
    args = ", ".join(f"{name}={brief(value)}" for name, value in codec.plain(step.args).items())
    words = [f"{step.task}({scrub(printable(args), 200)})"]
    if step.delay:
        words.append("delay=inf" if step.delay >= clock.FOREVER else f"delay={step.delay / clock.SECOND:g}")
    if step.run_at is not None:
        words.append(f"run_at={clock.to_datetime(step.run_at).isoformat()}")
    usual = Step("", "")
    for name in ("queue", "priority", "key", "key_until", "replace", "meta", "on_failure"):
        if (value := getattr(step, name)) != getattr(usual, name):
            in_micros = name == "key_until" and isinstance(value, int)
            words.append(f"{name}={brief(value / clock.SECOND if in_micros else value)}")
    if step.blockers:
        words.append(f"blockers={len(step.blockers)}")
    if step.fallback:
        words.append(f"otherwise {_describe(step.fallback)}")
    return " ".join(words)
