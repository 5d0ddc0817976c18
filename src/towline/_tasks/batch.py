"""A task whose handler takes the items of many jobs at once. Each job stores its own, as the argument `item`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Mapping, MutableSequence, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from inspect import Parameter
from typing import Any, Final, ParamSpec, TypeVar, get_args

from towline._common import clock
from towline._common.checks import check_count, check_name
from towline._common.errors import ConfigError, InvalidJob
from towline._common.text import suggest
from towline._tasks import hints, item_fields
from towline._tasks.call import Call
from towline._tasks.flow import ITEM, Batching, Flow
from towline._tasks.settings import Settings
from towline._tasks.task import Task

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

_LARGEST: Final = 10_000
_LISTS: Final = (list, Sequence, MutableSequence, Collection, Iterable)
#: A partition's name has a word for each `per`, and must fit its column.
_MOST_PERS: Final = 12


def check_batching(task: str, size: Any = 100, wait: object = 0.05, per: object = None) -> Batching:
    check_count(size, f"the size of the batch task {task}")
    if size > _LARGEST:
        raise ConfigError(f"the size of the batch task {task} may be at most {_LARGEST:,}, not {size:,}")
    micros = clock.micros(clock.seconds(wait, f"the wait of the batch task {task}"))
    if micros >= clock.FOREVER:
        raise ConfigError(f"the wait of the batch task {task} must be finite, or its last few jobs would never run")
    field = None if per is None else check_name(per, f"the per option of the batch task {task}", ConfigError)
    return Batching(size, micros, field)


class BatchTask(Task[P, R_co]):
    _contexts = ("BatchContext", "AsyncBatchContext")
    #: False while the decorator runs, when the item's class may not exist yet.
    _is_defined = False

    def __init__(self, fn: Callable[..., Any], *details: Any, batching: Batching) -> None:
        self._batching = batching
        super().__init__(fn, *details)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R_co]:
        """A call for one item, although the function takes a list of them."""
        try:
            return super().bind(*args, **kwargs)
        except InvalidJob as error:
            if len(args) == 1 and isinstance(args[0], list) and not kwargs:
                advice = "bind one item for each job, as in client.enqueue_many(task.bind(item) for item in items)"
                raise InvalidJob(f"{error}; {advice}") from error.__cause__
            raise

    def _call_with(self, ctx: object, items: list[Any]) -> Any:
        """The function's value, or its coroutine."""
        return self._handler(ctx, items) if self._takes_context else self._handler(items)

    def _stored_parameters(self, parameters: Sequence[Parameter]) -> Sequence[Parameter]:
        if len(parameters) != 1 or parameters[0].kind > Parameter.POSITIONAL_OR_KEYWORD:
            raise ConfigError(
                f"the batch task {self._name} must take one list of items, as in (docs: list[Doc]) or "
                "(ctx: towline.BatchContext, docs: list[Doc]); put any other argument in the item"
            )
        return [Parameter(ITEM, Parameter.POSITIONAL_OR_KEYWORD, annotation=self._item_annotation(parameters[0]))]

    def _item_annotation(self, items: Parameter) -> object:
        annotation = hints.bare(self._scope.resolve(items.annotation))
        if annotation is None:  # the item's class is defined later, or imported only for type checkers
            if not isinstance(written := getattr(items.annotation, "__forward_arg__", items.annotation), str):
                return _element(written)
            with suppress(SyntaxError):
                if isinstance(node := ast.parse(written.strip("'\""), mode="eval").body, ast.Subscript):
                    return ast.unparse(node.slice)
            return Any
        if annotation is not Any and hints.class_of(annotation) not in _LISTS:
            raise ConfigError(f"the batch task {self._name} is given a list, so annotate {items.name} as list[...]")
        return _element(annotation)

    def _output_annotation(self, returns: Any) -> Any:
        lists = [hints.bare(each) for each in hints.alternatives(returns) if each not in (None, type(None))]
        results = [member for each in lists for member in hints.alternatives(_element(each))]
        values = [each for each in results if not (isinstance(each, type) and issubclass(each, BaseException))]
        return super()._output_annotation(hints.union(*values)) if values else Any

    def _settings(self, worker_defaults: Mapping[str, Any]) -> Settings:
        settings = Settings(**{**worker_defaults, **self._run_options}, batch=self._batching)
        if settings.at_most_once:
            raise ConfigError(
                f"the batch task {self._name} cannot run at most once, since its items run again when another one "
                "fails; give it at_most_once=False, or make it an ordinary task"
            )
        if any(limit.ordered for limit in settings.limit):
            raise ConfigError(
                f"the batch task {self._name} cannot have an ordered limit, since its items complete while an earlier "
                "one waits for its retry; drop ordered=True, or make it an ordinary task"
            )
        if self._batching.per and settings.fair_by and len(settings.limit + settings.rate) >= _MOST_PERS:
            raise ConfigError(f"with per and fair_by, the batch task {self._name} may have {_MOST_PERS - 1} rules")
        return settings

    def _flow(self, worker_defaults: Mapping[str, Any]) -> Flow:
        settings = self._settings(worker_defaults)
        flow = Flow(self._name, settings.limit, settings.rate, settings.fair_by, {}, self._aliases, self._batching)
        flow = replace(flow, keep=clock.micros(settings.keep))
        if not flow.arguments:
            return flow
        annotation = self._scope.resolve(self._parameters.named[ITEM].annotation, imports=self._is_defined)
        if (fields := item_fields.of(annotation)) is None:
            return flow
        for name in sorted(flow.arguments - fields.keys()):
            raise ConfigError(
                f"the batch task {self._name} names the field {name!r}, which its item does not have."
                + (suggest(name, fields) or " Its per, cost and fair_by name fields of a dataclass, a model or a dict.")
            )
        named = {name: fields[name] for name in flow.arguments}
        return replace(
            flow,
            defaults={name: field.default for name, field in named.items()},
            stored_as={name: field.stored_as for name, field in named.items()},
        )

    def _check_flow(self) -> None:
        """Its own flow is made at the first `bind`, by when the item's fields can be known."""
        self._flow({})
        self._partition_defaults, self._is_defined = {}, True

    @cached_property
    def _own_flow(self) -> Flow:  # type: ignore[override]
        return self._flow({})


def _element(annotation: Any) -> Any:
    return next(iter(get_args(annotation)), Any)
