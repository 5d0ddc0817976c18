"""One slice of an application: its tasks, resources, schedules and middleware."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import tzinfo
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, Unpack, cast

from towline._common import clock
from towline._common.checks import check_flag, check_name
from towline._common.errors import ConfigError
from towline._common.text import brief
from towline._tasks import hints, schedule, wrappers
from towline._tasks.batch import BatchTask, check_batching
from towline._tasks.call import Call
from towline._tasks.decorator import BatchDecorator, TaskDecorator
from towline._tasks.middleware import Middleware, check_middleware
from towline._tasks.schedule import Missed, Schedule
from towline._tasks.settings import TaskOptions, check_options
from towline._tasks.task import Task

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_BATCH_OPTIONS = ("size", "wait", "per")


class Resource(Generic[T_co]):
    """Something that a worker opens once per process. Handlers read it with `ctx.get(resource)`."""

    def __init__(self, fn: Callable[[], Any]) -> None:
        self._fn = fn
        self._is_async = inspect.isasyncgenfunction(fn)
        self._name: str = getattr(fn, "__name__", None) or brief(fn)
        if not (self._is_async or inspect.isgeneratorfunction(fn)):
            raise ConfigError(
                f"the resource {self._name} must be a generator function with no other decorator: "
                "open the thing, yield it, then close it"
            )
        try:
            hints.signature(fn).bind()
        except TypeError:
            raise ConfigError(f"the resource {self._name} cannot require arguments") from None

    def __repr__(self) -> str:
        return f"<Resource {self._name}>"


class Application:
    """Another framework's application, which a command line can name in place of a registry."""

    @cached_property
    def registry(self) -> Registry:
        raise NotImplementedError

    def _store_client(self) -> Any:
        """The `Client` that its worker uses, unless a flag names another store."""
        raise NotImplementedError

    def _worker_defaults(self) -> dict[str, Any]:
        """Keywords of `Worker`, which the command line's settings outrank."""
        return {}


class Registry:
    """One slice of an application: its tasks, with their resources and schedules.

    Its `name` prefixes those of its tasks, and its `middleware` wraps their attempts, the first outermost. With
    `strict`, an argument that would change on its way is an `InvalidJob` rather than a `LossyValueWarning`. Any other
    keyword is an option of `@tasks.task`, and the default for them all.
    """

    #: The one whose tasks these are, if any.
    _application: Application | None = None

    def __init__(
        self,
        name: str | None = None,
        *,
        middleware: Iterable[Middleware[Any]] = (),
        strict: bool = False,
        **task_defaults: Unpack[TaskOptions],
    ) -> None:
        self._name = None if name is None else check_name(name, "a registry's name", ConfigError)
        self._middleware = check_middleware(middleware, "middleware")
        self._strict = check_flag(strict, "strict")
        self._defaults = check_options(task_defaults, "a Registry", also=("name", "middleware", "strict"))
        self._tasks: list[Task[..., Any]] = []
        self._resources: list[Resource[Any]] = []
        self._schedules: list[Schedule] = []
        #: The workers that are running it, each by its `holder`.
        self._workers: set[int] = set()
        self._by_name: dict[str, Task[..., Any]] = {}

    @property
    def name(self) -> str | None:
        """The prefix of its tasks' names, if it has one."""
        return self._name

    @property
    def task(self) -> TaskDecorator:
        """Make a function a task: `@tasks.task`, or `@tasks.task(name=..., aliases=[...], **options)`.

        `aliases` keep jobs running that were stored under older names. `queue`, `priority` and `expires` are fixed as
        each step is stored. The other options, such as `retry`, `timeout` and `limit`, are read by the worker.
        """
        return cast(TaskDecorator, self._define)

    @property
    def batch(self) -> BatchDecorator:
        """Make a function that takes a list of items a task: `@tasks.batch(size=100, wait=0.05, per=None, **options)`.

        Each item is a job of its own. They wait until `size` of them are due, or the oldest has waited `wait` seconds.
        `per` names a field of the item that a batch's members share. The function returns a result for each, or None.
        """
        return cast(BatchDecorator, self._define_batch)

    def resource(self, fn: Callable[[], Iterator[T] | AsyncIterator[T]], /) -> Resource[T]:
        """Make a generator a resource: it runs to its `yield` once per process, and on from there after the drain."""
        resource = Resource[T](fn)
        self._resources.append(resource)
        return resource

    def cron(
        self,
        expression: str,
        call: Call[object],
        *,
        tz: str | tzinfo = "UTC",
        name: str | None = None,
        missed: Missed = "latest",
        overlap: bool = False,
    ) -> None:
        """Enqueue `call` once at each tick of a cron expression in the zone `tz`, however many workers run.

        Of the ticks that were missed, `missed` makes up for none ("skip"), the "latest" or "all". Without `overlap`, a
        tick counts as missed while the last one's job is unfinished. `name` tells apart two schedules of one call.
        """
        self._add_schedule(schedule.cron(expression, call, tz, name, missed, overlap))

    def every(
        self,
        seconds: clock.Duration,
        call: Call[object],
        *,
        name: str | None = None,
        missed: Missed = "latest",
        overlap: bool = False,
    ) -> None:
        """Like `cron`, with a tick at each multiple of `seconds` since the Unix epoch."""
        self._add_schedule(schedule.every(seconds, call, name, missed, overlap))

    def __repr__(self) -> str:
        return f"<Registry {self._name or '(unnamed)'}, tasks: {len(self._tasks)}>"

    def _define(self, fn: object = None, /, **options: Any) -> object:
        if fn is None:
            return partial(self._define, **options)
        return self._add_task(fn, options, None)

    def _define_batch(self, fn: object = None, /, **options: Any) -> object:
        if fn is None:
            return partial(self._define_batch, **options)
        return self._add_task(fn, options, {name: options.pop(name) for name in _BATCH_OPTIONS if name in options})

    def _add_task(self, fn: object, options: dict[str, Any], batch_options: dict[str, Any] | None) -> Task[..., Any]:
        if isinstance(fn, Task):
            raise ConfigError(f"{fn.name} is already a task; to give it another name, use aliases=[...]")
        if not callable(fn) or isinstance(fn, type):
            raise ConfigError(f"a task must be a function, not {brief(fn)}; give options by keyword, as in name=...")
        name, aliases = options.pop("name", None), options.pop("aliases", ())
        name = check_name(self._default_name(fn) if name is None else name, "a task's name", ConfigError)
        if isinstance(aliases, str) or not isinstance(aliases, Iterable):
            raise ConfigError(f"the aliases of the task {name} must be a list of names, not {brief(aliases)}")
        names = dict.fromkeys([name, *(check_name(each, "an alias", ConfigError) for each in aliases)])
        for each in names:
            if each in self._by_name:
                raise ConfigError(f"two tasks are called {each!r}; give one of them another name=")
        also = ("name", "aliases", *(() if batch_options is None else _BATCH_OPTIONS))
        options = self._defaults | check_options(options, f"the task {name}", also=also)
        details = self, name, tuple(names)[1:], options, self._strict
        if batch_options is None:
            task: Task[..., Any] = Task(fn, *details)
        else:
            task = BatchTask(fn, *details, batching=check_batching(name, **batch_options))
        self._tasks.append(task)
        self._by_name |= dict.fromkeys(names, task)
        return task

    def _default_name(self, fn: object) -> str:
        name = getattr(wrappers.described_by(fn), "__name__", None)
        if name in (None, "<lambda>"):
            raise ConfigError(f"{brief(fn)} has no name of its own; give the task a name=")
        return f"{self._name}.{name}" if self._name else str(name)

    def _add_schedule(self, new: Schedule) -> None:
        for other in self._schedules:
            if other.name == new.name:
                raise ConfigError(
                    f"two schedules ({other.spec}, and {new.spec}) would both be called {new.name!r}; "
                    "give each its own name="
                )
        self._schedules.append(new)
        if self._workers:
            import logging

            logging.getLogger("towline").warning(
                "the schedule %r was added to a registry that a worker is already running, so that worker will not "
                "tick it; to make a schedule at run time, use client.schedule(name, call, ...)",
                new.name,
            )
