"""Annotations as users write them: as strings, ahead of their classes, or inside a function."""

from __future__ import annotations

import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin


def signature(fn: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def bare(annotation: Any) -> Any:
    """Look through `Annotated`, `Required` and aliases."""
    origin = get_origin(annotation)
    if origin in (Annotated, typing.Required, typing.NotRequired, typing.Final):
        return bare(get_args(annotation)[0])
    if type(annotation).__name__ == "TypeAliasType":
        return bare(annotation.__value__)
    return annotation


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the annotation alone."""
    inner = bare(annotation)
    return get_args(inner) if get_origin(inner) in (Union, UnionType) else (annotation,)


def union(*members: Any) -> Any:
    return Any if Any in members else Union[members]  # noqa: UP007


def written_name(annotation: object) -> str | None:
    """The last part of a name that was not evaluated: "Context" for "towline.Context"."""
    text = getattr(annotation, "__forward_arg__", annotation)
    return text.strip("'\"").rpartition(".")[2] if isinstance(text, str) else None


class Scope:
    """The names that a function's annotations can see. Make it while the function is being defined."""

    def __init__(self, fn: Callable[..., Any], last_resort: Mapping[str, object]) -> None:
        fn = inspect.unwrap(getattr(fn, "func", fn))
        self._globals: dict[str, Any] = getattr(fn, "__globals__", None) or _globals_of(fn)
        self._last_resort = last_resort
        self._frames = _enclosing_frames(fn, self._globals)
        self._locals = {parameter.__name__: parameter for parameter in getattr(fn, "__type_params__", ())}
        self._read_frames()
        if self._frames:
            # Frames keep all their variables alive, so they are held only for a name that is still to come.
            found = signature(fn)
            written = [found.return_annotation, *(each.annotation for each in found.parameters.values())]
            if all(self.resolve(each, missing=self) is not self for each in written):
                self._frames = []

    def resolve(self, annotation: object, *, owner: type | None = None, missing: object = Any) -> Any:
        """Evaluate one annotation of the function, or of the class `owner`. `missing` stands for one that fails."""
        if annotation is inspect.Parameter.empty:
            return Any
        self._read_frames()
        outer = self._globals if owner is None else {owner.__name__: owner, **_globals_of(owner)}
        inner = {name: value for name, value in self._last_resort.items() if name not in outer}
        if owner is None or "<locals>" in owner.__qualname__:
            inner |= self._locals
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, outer, inner, include_extras=True)["it"]
        except Exception:  # most often a name imported under TYPE_CHECKING, but an annotation can be any expression
            return missing

    def _read_frames(self) -> None:
        for frame in reversed(self._frames):
            self._locals |= {name: value for name, value in frame.f_locals.items() if _is_type(value)}


def _globals_of(thing: object) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(thing, "__module__", "")), "__dict__", {})


def _enclosing_frames(fn: object, module: dict[str, Any]) -> list[FrameType]:
    """The running functions and class bodies that `fn` is written in, innermost first."""
    name = getattr(fn, "__qualname__", "")
    frames = []
    frame = inspect.currentframe() if "." in name else None
    while frame is not None:
        if frame.f_globals is module and name.startswith(frame.f_code.co_qualname + "."):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _is_type(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, type | ModuleType) or kind.__module__ in ("types", "typing", "typing_extensions")
