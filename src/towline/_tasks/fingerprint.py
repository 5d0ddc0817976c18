"""Telling whether two processes have the same version of a task, as far as its stored jobs are concerned."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, ClassVar, Literal, NewType, get_args, get_origin

from towline._common.stored import digest
from towline._tasks import hints
from towline._tasks.task import Task


def fingerprint(task: Task[..., Any]) -> str:
    """A digest of its parameters and its output, and of the fields of every class that those lead to.

    It leaves out whatever can differ between two runs of the same code, such as the values of defaults.
    """
    return digest("\n".join(sorted(_facts(task))).encode(errors="backslashreplace"), 8)


def difference(expected: Mapping[str, str], found: Mapping[str, str]) -> str | None:
    """How the fingerprints that were `found` fall short, by task name. A task that is new harms no job."""
    for name in sorted(expected):
        if name not in found:
            return f"the task {name} is gone"
        if found[name] != expected[name]:
            return f"the task {name} has other parameters or another output"
    return None


def _facts(task: Task[..., Any]) -> Iterator[str]:
    classes: list[type] = []

    def written(annotation: object, owner: type | None = None) -> str:
        resolved = task._scope.resolve(annotation, owner)
        return hints.written_name(annotation) or "?" if resolved is None else _name(resolved, classes, ())

    for each in filter(None, [*task._parameters.named.values(), task._parameters.rest]):
        yield f"{each.name} {each.kind.name} {each.default is each.empty} {written(each.annotation)}"
    yield f"-> {written(task._returns)}"
    for kind in classes:  # it grows as fields lead to more
        if issubclass(kind, Enum):
            yield from (f"{kind.__name__}.{name}" for name in kind.__members__)
        elif kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
            with suppress(Exception):  # from Python 3.14, reading annotations evaluates them
                for name, field in hints.written_fields(kind).items():
                    if not name.startswith("__"):
                        yield f"{kind.__name__}.{name} {written(*field)}"


def _name(annotation: Any, classes: list[type], within: tuple[object, ...]) -> str:
    """It adds to `classes` those that it meets. `within` stops an alias that refers to itself."""
    if any(annotation is each for each in within):
        return "..."
    within = (*within, annotation)
    try:
        inner = hints.bare(annotation)
    except Exception:  # an alias is evaluated only now
        return "?"
    kind, members = hints.class_of(inner), hints.alternatives(inner)
    if isinstance(inner, NewType):
        return _name(inner.__supertype__, classes, within)
    if len(members) > 1:  # typing caches unions, whatever their order
        return "|".join(sorted(_name(each, classes, within) for each in members))
    if kind is Literal:
        return "|".join(sorted(repr(getattr(each, "name", each)) for each in get_args(inner)))
    if get_origin(inner) is ClassVar or not isinstance(kind, type):
        return type(inner).__name__
    if kind not in classes:
        classes.append(kind)
    return f"{kind.__name__}[{','.join(_name(each, classes, within) for each in get_args(inner))}]"
