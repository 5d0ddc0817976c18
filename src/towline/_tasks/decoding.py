"""JSON text back to values, by annotation.

msgspec decodes whatever it can. It refuses a union that it cannot tell apart by JSON type, such as two models or
`str | UUID`, and a class whose annotations it cannot resolve. Such an annotation is taken apart here until msgspec
accepts the pieces.
"""

from __future__ import annotations

import dataclasses
import os
from collections import abc, defaultdict, deque
from collections.abc import Callable
from datetime import date, time
from enum import Enum, EnumType
from functools import partial
from typing import Any, NamedTuple, TypeAlias, get_args

import msgspec
from msgspec import Raw

from towline._tasks import codec, hints, orm_objects, pydantic_models

Decode: TypeAlias = Callable[[str | Raw], Any]

split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_split_array = msgspec.json.Decoder(list[Raw]).decode


def native(annotation: Any) -> Decode | None:
    """msgspec's own decoder, if it can make one."""
    try:
        return msgspec.json.Decoder(annotation, dec_hook=_build).decode
    except (TypeError, NameError, AttributeError, RecursionError):
        return None


def _build(annotation: Any, value: Any) -> Any:
    """Make a value of a type that msgspec does not know from its plain JSON."""
    kind, inner = hints.class_of(annotation), get_args(annotation)
    if pydantic_models.is_model(kind):
        try:
            return pydantic_models.load(kind, msgspec.json.encode(value))
        except ValueError as error:
            raise ValueError(pydantic_models.describe(error)) from None
    if kind in (abc.Iterable, abc.Reversible, deque) and isinstance(value, list):
        items = msgspec.convert(value, _generic(list, *inner), dec_hook=_build)
        return deque(items) if kind is deque else items
    if issubclass(kind, dict) and isinstance(value, dict):
        pairs = msgspec.convert(value, _generic(dict, *(*inner, Any, Any)[:2]), dec_hook=_build, str_keys=True)
        return kind(None, pairs) if issubclass(kind, defaultdict) else kind(pairs)
    if isinstance(value, str):
        if issubclass(kind, date | time):
            return kind.fromisoformat(value)
        if issubclass(kind, os.PathLike):
            from pathlib import Path

            return Path(value) if kind is os.PathLike else annotation(value)
    if type(value) in (str, int, float, list) and issubclass(kind, type(value)):
        return kind(value)
    if orm_objects.is_column_annotation(kind):
        raise ValueError(orm_objects.CURE)
    return value  # msgspec reports it if it is not of that type


def _generic(origin: Any, *inner: Any) -> Any:
    return origin[inner] if inner else origin


class Decoder(NamedTuple):
    annotation: Any
    decode: Decode
    shape: codec.Shape  # the plain values that it leaves unchanged
    scope: hints.Scope


class Decoders:
    """Makes the decoders of one task."""

    def __init__(self, scope: hints.Scope) -> None:
        self._scope = scope
        self._in_progress: list[Any] = []

    def written_as(
        self, written: object, adjust: Callable[[Any], Any] = hints.bare, owner: type | None = None
    ) -> Decoder:
        """The decoder for an annotation as it was written, once `adjust` has been applied to it."""
        found = self._scope.resolve(written, owner)
        annotation = adjust(found or self._scope.resolve(written, owner, imports=True) or Any)
        # A name that only type checkers import may be a protocol or an ORM model, for which callers pass plain data.
        decode = self._make(annotation) if found else _or_plain(self._make(annotation))
        return Decoder(annotation, decode, codec.shape_of(annotation), self._scope)

    def _make(self, annotation: Any) -> Decode:
        if decode := native(annotation):
            return decode
        if annotation in self._in_progress:  # it refers to itself, so the next level is made when a value reaches it
            return lambda text: Decoders(self._scope)._make(annotation)(text)
        self._in_progress.append(annotation)
        try:
            return self._by_parts(hints.bare(annotation))
        finally:
            self._in_progress.pop()

    def _by_parts(self, annotation: Any) -> Decode:
        kind, inner = hints.class_of(annotation), get_args(annotation)
        if len(members := hints.alternatives(annotation)) > 1:
            return self._union(members)
        if not isinstance(kind, type):
            return msgspec.json.decode
        if issubclass(kind, Enum):  # its values are not all strings, or all integers
            return _or_plain(lambda text: _member(kind, msgspec.json.decode(text)))
        if dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct) or hasattr(kind, "__required_keys__"):
            return self._record(kind)
        if hasattr(kind, "__attrs_attrs__"):
            return _or_plain(self._record(kind))
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            row = self._row([*self._fields(kind).values()])
            return lambda text: kind(*row(text))
        if kind is tuple and inner and inner[-1] is not ...:
            return self._row([self._make(each) for each in inner])
        if issubclass(kind, abc.Mapping) and len(inner) == 2:
            split, item = native(_generic(dict, inner[0], Raw)) or split_object, self._make(inner[1])
            return lambda text: {key: item(raw) for key, raw in split(text).items()}
        if issubclass(kind, abc.Iterable) and inner:
            item = self._make(inner[0])
            make = kind if kind in (tuple, frozenset) else set if issubclass(kind, abc.Set) else list
            return lambda text: make(item(raw) for raw in _split_array(text))
        return msgspec.json.decode

    def _union(self, members: tuple[Any, ...]) -> Decode:
        """Lenient members accept any JSON, so they are tried only if no other member would have written it."""
        ordinary = [self._make(each) for each in members if not _is_lenient(each)]
        lenient = [self._make(each) for each in members if _is_lenient(each)]
        return partial(_choose, ordinary, _or_plain(partial(_choose, lenient, None)) if lenient else None)

    def _row(self, columns: list[Decode]) -> Decode:
        return lambda text: tuple(decode(raw) for decode, raw in zip(columns, _split_array(text), strict=True))

    def _fields(self, kind: type) -> dict[str, Decode]:
        fields = hints.written_fields(kind).items()
        return {name: self.written_as(written, owner=base).decode for name, (written, base) in fields}

    def _record(self, kind: Any) -> Decode:
        fields = self._fields(kind)
        stored = {name: name for name in fields}
        late, keywords = set(), {}  # fields that __init__ does not take, and its names for those that it does
        if issubclass(kind, msgspec.Struct):
            stored = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
        elif dataclasses.is_dataclass(kind):
            late = {field.name for field in dataclasses.fields(kind) if not field.init}
        elif hasattr(kind, "__attrs_attrs__"):
            late = {field.name for field in kind.__attrs_attrs__ if not field.init}
            keywords = {field.name: field.alias for field in kind.__attrs_attrs__}

        def decode(text: str | Raw) -> Any:
            values = {stored[key]: fields[stored[key]](raw) for key, raw in split_object(text).items() if key in stored}
            record = kind(**{keywords.get(name, name): value for name, value in values.items() if name not in late})
            for name in late & values.keys():
                object.__setattr__(record, name, values[name])
            return record

        return decode


def _or_plain(decode: Decode) -> Decode:
    """Make a decoder lenient: a value that does not fit its annotation arrives as plain JSON."""

    def lenient(text: str | Raw) -> Any:
        try:
            return decode(text)
        except Exception:  # users' validators raise what they like
            return msgspec.json.decode(text)

    return lenient


def _is_lenient(annotation: Any) -> bool:
    kind = hints.bare(annotation)
    return (isinstance(kind, EnumType) or hasattr(kind, "__attrs_attrs__")) and not native(annotation)


def _member(kind: type[Enum], written: object) -> Enum:
    matches = [each for each in kind if codec.plain(codec.encode(each, "it")) == written]
    return matches[0] if matches else kind(written)


def _choose(choices: list[Decode], otherwise: Decode | None, text: str | Raw) -> Any:
    """The member of a union that would have been written as this text, or else `otherwise` or the first that fits."""
    readings, failures = [], []
    for decode in choices:
        try:
            readings.append(decode(text))
        except (ValueError, TypeError) as error:
            failures.append(str(error))
    if not readings and not otherwise:
        raise ValueError(f"it fits no member of the union ({'; '.join(failures)})")
    if len(readings) == 1 and not otherwise:
        return readings[0]
    written = msgspec.json.decode(text)
    exact = [each for each in readings if _is_written_as(each, written)]
    if otherwise and not exact:
        return otherwise(text)
    if not any(isinstance(each, bytes) for each in exact):  # ordinary words are often valid base64
        exact = [each for each in exact if type(each) is type(written) is int] or exact
        exact = [each for each in exact if type(each) not in (str, dict, list)] or exact[:1]
    for other in exact[1:]:
        if other != exact[0]:
            raise ValueError(
                f"its JSON could be {type(exact[0]).__name__} or {type(other).__name__}; "
                "use classes with a Literal field that tells them apart"
            )
    return (exact or readings)[0]


def _is_written_as(value: Any, written: Any) -> bool:
    # msgspec leaves the defaults of a dataclass that it has read on the class, and then does not write them.
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    complete = all(field.name in written for field in fields if field.init)
    return complete and bool(codec.plain(codec.encode(value, "it")) == written)
