"""Annotations as users write them: as strings, ahead of their classes, in a function or under TYPE_CHECKING."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import FrameType, ModuleType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin

from towline._tasks import pydantic_models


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


def member_for(annotation: Any, value: object) -> Any:
    """The annotation, or the member of its union, that best describes `value`. None if none does."""
    inner = bare(annotation)
    if isinstance(inner, NewType):
        return member_for(inner.__supertype__, value)
    if len(members := alternatives(inner)) > 1:
        found = [each for member in members if Any not in members and (each := member_for(member, value)) is not None]
        return min(found, key=lambda each: class_of(each) is not type(value), default=None)
    kind = class_of(inner)
    if kind is Literal:
        return type(value) if any(type(each) is type(value) and each == value for each in get_args(inner)) else None
    with suppress(TypeError):  # a TypeVar or a protocol, which say nothing about how to decode
        if kind not in (Any, object) and isinstance(value, dict if hasattr(kind, "__required_keys__") else kind):
            return inner
    return None


def class_of(annotation: Any) -> Any:
    """`list` for `list[int]`."""
    return get_origin(annotation) or annotation


def union(*members: Any) -> Any:
    try:
        return Any if Any in members else Union[members]  # noqa: UP007
    except TypeError:  # an annotation need not be a type
        return Any


def written_name(annotation: object) -> str | None:
    """The last part of a name that was not evaluated: "Context" for "towline.Context"."""
    text = getattr(annotation, "__forward_arg__", annotation)
    return text.strip("'\"").rpartition(".")[2] if isinstance(text, str) else None


class Scope:
    """The names that a function's annotations can see. Make it while the function is being defined."""

    def __init__(self, fn: Callable[..., Any], last_resort: Mapping[str, object]) -> None:
        fn = inspect.unwrap(getattr(fn, "func", fn))
        self._globals: dict[str, Any] = getattr(fn, "__globals__", None) or _globals_of(fn)
        self._last_resort = last_resort  # names to use where the function's module has none
        self._field_types: dict[type, dict[str, Any]] = {}
        #: How often a name was not found. It may be defined later, so callers cache nothing that raised this count.
        self.failures = 0
        self._frames = _enclosing_frames(fn, self._globals)
        self._locals = {parameter.__name__: parameter for parameter in getattr(fn, "__type_params__", ())}
        self._read_frames()
        if self._frames:
            # Frames keep all their variables alive, so they are held only for a name that is still to come.
            found = signature(fn)
            written = [found.return_annotation, *(each.annotation for each in found.parameters.values())]
            if all(self.resolve(each) is not None for each in written):
                self._frames = []

    def resolve(self, annotation: object, owner: type | None = None, *, imports: bool = False) -> Any:
        """Evaluate one annotation of the function, or of the class `owner`. None if that fails.

        With `imports`, a name that its module imports under TYPE_CHECKING is imported now.
        """
        if annotation is inspect.Parameter.empty:
            return Any
        self._read_frames()
        outer = self._globals if owner is None else {owner.__name__: owner, **_globals_of(owner)}
        inner = {name: value for name, value in self._last_resort.items() if name not in outer}
        if owner is None or "<locals>" in owner.__qualname__:
            inner |= self._locals
        holder = SimpleNamespace(__annotations__={"it": annotation})
        while True:
            try:
                return typing.get_type_hints(holder, outer, inner, include_extras=True)["it"]
            except Exception as error:  # an annotation can be any expression
                name = error.name if imports and isinstance(error, NameError) else None
                if not name or name in inner or (found := _import_for_typing(name, outer)) is None:
                    self.failures += imports
                    return None
                inner[name] = found

    def field_types(self, annotation: Any) -> dict[str, Any]:
        """The annotations of a class's fields, by name."""
        kind = class_of(annotation)
        if pydantic_models.is_model(kind):
            return {name: field.annotation for name, field in kind.model_fields.items()}
        if not isinstance(kind, type):
            return {}
        if (types := self._field_types.get(kind)) is None:
            failures = self.failures
            types = {name: self.resolve(*each, imports=True) for name, each in written_fields(kind).items()}
            if failures == self.failures:
                self._field_types[kind] = types
        given = dict(zip(map(id, getattr(kind, "__parameters__", ())), get_args(annotation), strict=False))
        return {name: given.get(id(each), each) for name, each in types.items()} if given else types

    def _read_frames(self) -> None:
        for frame in reversed(self._frames):
            self._locals |= {name: value for name, value in frame.f_locals.items() if _is_type(value)}


def written_fields(kind: type) -> dict[str, tuple[object, type]]:
    """Each field's annotation as it was written, and the class that it was written in."""
    return {
        name: (written, base)
        for base in reversed(kind.__mro__)
        for name, written in getattr(base, "__annotations__", {}).items()
    }


def _import_for_typing(name: str, module: Mapping[str, Any]) -> object:
    """What `module` imports as `name` under TYPE_CHECKING, or None."""
    from pkgutil import resolve_name

    imports = _typing_imports(module.get("__file__") or "", module.get("__package__") or "")
    if name not in imports:
        return None
    source, target = imports[name]
    # Such an import usually closes a circle, which would break a module that is still being imported.
    if source not in sys.modules and any(frame.f_code.co_name == "_find_and_load" for frame in _stack()):
        return None
    try:
        resolve_name(source)
        return resolve_name(target)
    except Exception:
        if source not in sys.modules:
            imports.pop(name, None)  # do not run a broken module again for each job
        return None


@cache
def _typing_imports(file: str, package: str) -> dict[str, tuple[str, str]]:
    """For each name that the file imports under TYPE_CHECKING: the module to import, and the name's dotted path."""
    from importlib.util import resolve_name

    found: dict[str, tuple[str, str]] = {}
    with suppress(SyntaxError, ImportError):  # the file may have been edited since it was loaded
        for block in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
                for line in block.body:
                    if isinstance(line, ast.ImportFrom):
                        source = resolve_name("." * line.level + (line.module or ""), package)
                        found |= {each.asname or each.name: (source, f"{source}.{each.name}") for each in line.names}
                    elif isinstance(line, ast.Import):
                        for each in line.names:
                            top = each.name.partition(".")[0]
                            found[each.asname or top] = each.name, each.name if each.asname else top
    return found


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _globals_of(thing: object) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(thing, "__module__", "")), "__dict__", {})


def _enclosing_frames(fn: object, module: dict[str, Any]) -> list[FrameType]:
    """The running functions and class bodies that `fn` is written in, innermost first."""
    name = getattr(fn, "__qualname__", "")
    frames = _stack() if "." in name else ()
    return [each for each in frames if each.f_globals is module and name.startswith(each.f_code.co_qualname + ".")]


def _is_type(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, type | ModuleType) or kind.__module__ in ("types", "typing", "typing_extensions")
