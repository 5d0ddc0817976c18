"""A function that workers can run, known by a name."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, ParamSpec, TypeVar, get_args, get_origin

from towline._common import clock
from towline._common.errors import ConfigError, InvalidJob
from towline._common.text import no_attribute, suggest
from towline._tasks import codec, decoding, direct_call, graph, hints, round_trip, wrappers
from towline._tasks.call import BoundTask, Call
from towline._tasks.flow import Flow
from towline._tasks.parameters import Parameters
from towline._tasks.settings import Settings
from towline._tasks.step import Step

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

_CONTEXTS = ("Context", "AsyncContext", "BatchContext", "AsyncBatchContext")


class ContextBase:
    """Marks the classes that a task's first parameter is annotated with to receive the context."""

    __slots__ = ()

    _is_async: ClassVar[bool]
    _is_batch: ClassVar[bool] = False


#: For attributes that Celery, Dramatiq and Procrastinate have on a task: what to use here.
_INSTEAD = {
    **dict.fromkeys(("delay", "apply_async", "send", "defer", "defer_async"), "client.enqueue(task.bind(...))"),
    **dict.fromkeys(("s", "si", "signature", "message"), "task.bind(...)"),
}


class Task(Generic[P, R_co]):
    """A function that workers can run. Calling it calls the plain function; `bind` makes a call to enqueue."""

    __name__: str
    __qualname__: str

    #: The names of the contexts that it may take: as a plain def, and as an async one.
    _contexts: ClassVar[tuple[str, str]] = ("Context", "AsyncContext")
    #: Errors that fail an attempt, but that a sandbox does not raise and Sentry is not told of.
    _expected_errors: tuple[type[BaseException], ...] = ()
    #: Says whether an error ends an attempt as a crash would, and not as a failure.
    _counts_as_crash: Callable[[BaseException], bool] | None = None

    # For the tasks of other frameworks, in a child process.
    #: Gives a job's own timeout, from its stored arguments.
    _timeout_for: Callable[[str], float | None] | None = None
    #: Called in the worker with a job's queue and stored arguments, as the job is handed to the child.
    _on_handover: Callable[[str, str], None] | None = None
    #: Whether it must be able to receive signals.
    _needs_main_thread = False
    #: Asked after each attempt whether the process is to be replaced.
    _ends_child: Callable[[], bool] | None = None

    def __init__(
        self,
        fn: Callable[..., Any],
        registry: object,
        name: str,
        aliases: tuple[str, ...],
        options: dict[str, Any],
        strict: bool,
    ) -> None:
        described = wrappers.described_by(fn)
        update_wrapper(self, described, updated=())
        self._fn = fn
        self._registry = registry  # a child process finds the task through it
        self._name = name
        self._aliases = aliases
        self._run_options = dict(options)
        self._queue: str = self._run_options.pop("queue", "default")
        self._priority: int = self._run_options.pop("priority", 0)
        expires = self._run_options.pop("expires", None)
        self._expires_after = None if expires is None else max(clock.micros(expires), 1)
        self._output_warned = False

        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise ConfigError(f"the task {name} is a generator, so calling it would run nothing; return a list instead")
        signature = hints.signature(described)
        parameters = list(signature.parameters.values())
        self._returns = signature.return_annotation
        # `Call` and `towline` resolve in an annotation even if they were imported only under TYPE_CHECKING.
        self._scope = hints.Scope(described, {"Call": Call, "towline": sys.modules["towline"]})
        is_async = wrappers.is_async(fn)
        async_context = self._find_context(parameters, is_async)
        self._takes_context = async_context is not None
        # An async function behind a plain wrapper counts as async, unless it takes the plain `Context`.
        self._is_async = async_context is not False if is_async is None else is_async
        wrapped = self._is_async and not is_async
        self._handler = wrappers.PlainWrapper(fn, name, self._takes_context) if wrapped else fn
        context = parameters.pop(0).name if self._takes_context else None
        self._parameters = Parameters(name, self._stored_parameters(parameters), context, self._scope, strict)
        self._decode_args = self._parameters.decode
        self._check_flow()

    @property
    def name(self) -> str:
        """The name that its jobs are stored under."""
        return self._name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._takes_context and not (args and isinstance(args[0], ContextBase)):
            return direct_call.without_context(self._name, self._fn, args, kwargs)
        return self._fn(*args, **kwargs)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R_co]:
        """A call of this task with these arguments, which are checked and encoded now."""
        parameters, flow = self._parameters, self._own_flow
        values = parameters.collect(args, kwargs)
        text = parameters.encode(self._partition_defaults | values if self._partition_defaults else values)
        if flow is None and self._expires_after is None:
            return Call(Step(self._name, text, self._queue, self._priority), self)
        part, gate = flow.partition_for(text) if flow else ("", None)
        return Call(
            Step(self._name, text, self._queue, self._priority, part, gate, expires_after=self._expires_after), self
        )

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute(self, name, _INSTEAD)

    def __repr__(self) -> str:
        return f"<Task {self._name}>"

    def __reduce__(self) -> str:
        return self.__qualname__  # pickled and copied by reference, as a function is

    def _stored_parameters(self, parameters: Sequence[inspect.Parameter]) -> Sequence[inspect.Parameter]:
        """What `bind` takes, given the function's parameters after its context."""
        return parameters

    def _check_flow(self) -> None:
        self._own_flow = self._flow({})
        # These arguments decide a job's partition, so they are stored even when they were left to their defaults.
        named = self._own_flow.defaults if self._own_flow else {}
        self._partition_defaults = {name: value for name, value in self._parameters.defaults.items() if name in named}

    def _as_on_dead(self, what: str) -> Step:
        """It has no partition, which may depend on the id, so it is labelled like a call by name."""
        try:
            self._parameters.collect((), {"job_id": 0})
        except InvalidJob as error:
            raise ConfigError(f"{what} must be a task that takes one argument, job_id; {error}") from None
        return Step(self._name, "", self._queue, self._priority, expires_after=self._expires_after)

    def _call(self, ctx: object, kwargs: Mapping[str, Any]) -> Any:
        """The function's value, or its coroutine."""
        if names := self._parameters.positional_only:
            rest = {**self._parameters.defaults, **kwargs}
            args = [rest.pop(name) for name in names]
            return self._handler(ctx, *args, **rest) if self._takes_context else self._handler(*args, **rest)
        return self._handler(ctx, **kwargs) if self._takes_context else self._handler(**kwargs)

    def _encode_output(self, value: object, what: str) -> str:
        """The JSON to store. An output that would change on its way only warns, since its effects have happened."""
        try:
            if codec.fits((value,), self._output_decoder.shape, 0):
                return codec.dumps(value).decode()
        except Exception:  # a bad string or annotation is met again below, and explained
            pass
        text = codec.encode(value, what)
        try:
            text, change = round_trip.read_back(value, text, self._output_decoder, "output")
        except Exception as error:  # users' validators raise what they like
            change = f"the output does not fit its return annotation, so waiting for it will fail: {error}"
        if change and not self._output_warned:
            self._output_warned = True
            round_trip.warn_without_failing(f"from {self._name}, {change}")
        return text

    def _decode_output(self, text: str) -> Any:
        if text == "null":  # whatever the annotation says, a job can be completed from outside with no result
            return None
        try:
            return self._output_decoder.decode(text)
        except Exception as error:  # users' validators raise what they like
            raise InvalidJob(f"the output does not fit the return annotation of {self._name}: {error}") from error

    @cached_property
    def _output_decoder(self) -> decoding.Decoder:
        return decoding.Decoders(self._scope).written_as(self._returns, self._output_annotation)

    def _annotations(self) -> tuple[dict[str, Any], Any]:
        """Those of its arguments and its output. It imports nothing, so one may be `Any` that a worker can resolve."""
        return self._parameters.annotations(), self._output_annotation(self._scope.resolve(self._returns) or Any)

    def _output_annotation(self, returns: Any) -> Any:
        """What a job ends with, when the function's return annotation is `returns`."""
        annotation = hints.union(*_outputs(returns))
        return Any if annotation is type(None) else annotation

    def _settings(self, worker_defaults: Mapping[str, Any]) -> Settings:
        resolved = Settings(**{**worker_defaults, **self._run_options})
        known = self._parameters.named
        for what, name in (
            ("fair_by", resolved.fair_by),
            *(("limit", limit.per) for limit in resolved.limit),
            *(("rate", name) for rate in resolved.rate for name in (rate.per, rate.cost)),
        ):
            if name is not None and name not in known and not self._parameters.rest:
                raise ConfigError(
                    f"the {what} of the task {self._name} names the argument {name!r}, which it does not take."
                    + (suggest(name, known) or f" Add that parameter, or give the task {what}=None.")
                )
        return resolved

    def _flow(self, worker_defaults: Mapping[str, Any]) -> Flow | None:
        resolved = self._settings(worker_defaults)
        rules = resolved.limit, resolved.rate, resolved.fair_by
        if not any(rules):
            return None
        defaults = {}
        for name in self._parameters.defaults.keys() & Flow(self._name, *rules).arguments:
            with suppress(InvalidJob):  # a default with no JSON form, such as a sentinel, counts as null
                defaults[name] = codec.plain(codec.encode(self._parameters.defaults[name], name))
        return Flow(self._name, *rules, defaults, self._aliases)

    def _find_context(self, parameters: Sequence[inspect.Parameter], is_async: bool | None) -> bool | None:
        """Whether the context that it takes is the async one, or None if it takes none."""
        found = None
        for position, parameter in enumerate(parameters):
            if (context := self._context_name(parameter.annotation)) is None:
                continue
            async_context = context.startswith("Async")
            if position or parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
                raise ConfigError(f"the task {self._name} must take its context as its first, positional parameter")
            if context not in self._contexts:
                raise ConfigError(
                    f"the task {self._name} is not given a {context}, since a job and a batch have different contexts; "
                    f"annotate {parameter.name} as towline.{self._contexts[async_context]}"
                )
            if is_async not in (None, async_context):
                kind, fix = "an async def" if is_async else "a plain def", self._contexts[bool(is_async)]
                raise ConfigError(
                    f"the task {self._name} is called as {kind}, so annotate {parameter.name} as towline.{fix}"
                )
            found = async_context
        return found

    def _context_name(self, written: object) -> str | None:
        """None if the annotation is not a context."""
        annotation = hints.bare(self._scope.resolve(written))
        if annotation is None:
            return name if (name := hints.written_name(written)) in _CONTEXTS else None
        if ContextBase not in getattr(annotation, "__mro__", ()):
            return None
        return f"{'Async' * annotation._is_async}{'Batch' * annotation._is_batch}Context"


def _outputs(annotation: Any) -> Iterator[Any]:
    """What a job can end with, when a step's function returns `annotation`."""
    for member in hints.alternatives(annotation):
        inner = hints.bare(member)
        if get_origin(inner) is Call:
            yield from _outputs(get_args(inner)[0])
        else:
            yield Any if inner is Call else member


def stored_result(value: object, max_payload: int, what: str, task: BoundTask | None = None) -> str | Step:
    """What a step ends with, as it is stored: an output, or the next step."""
    if value is None:
        return "null"
    if not isinstance(value, Call):
        output = task._encode_output(value, what) if task else codec.encode(value, what)
        if len(output) * 4 > max_payload:  # a character is at most four bytes
            codec.check_size(output, max_payload, what)
        return output
    if value._step.key is not None:
        raise InvalidJob(f"the continuation {value.task} cannot have a key; a job keeps the one it was enqueued with")
    graph.check([value._step], max_payload)
    return value._step
