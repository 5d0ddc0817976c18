"""The fields of a batch's item, as its JSON has them. `per`, `cost` and `fair_by` are read from there."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from towline._common.errors import InvalidJob
from towline._tasks import codec, hints, pydantic_models


class Field(NamedTuple):
    #: Its key in the JSON object.
    stored_as: str
    #: As plain JSON, for a class that leaves defaults out. None if it has none.
    default: object = None


def of(annotation: Any) -> dict[str, Field] | None:
    """By name. None if the annotation does not say which there are."""
    if annotation is None:
        return None
    found: dict[str, Field] = {}
    for member in hints.alternatives(annotation):
        if (fields := _of_class(hints.class_of(hints.bare(member)))) is None:
            return None
        found |= fields
    return found


def _of_class(kind: Any) -> dict[str, Field] | None:
    if not isinstance(kind, type) or kind in (Any, object) or pydantic_models.is_root_model(kind):
        return None
    if pydantic_models.is_model(kind):
        return {
            name: Field(pydantic_models.stored_name(name, field), _plain(field.default))
            for name, field in kind.model_fields.items()  # type: ignore[attr-defined]
        }
    if issubclass(kind, msgspec.Struct):
        if kind.__struct_config__.array_like:
            return {}
        defaults = dict(zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False))
        names = zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True)
        return {name: Field(stored_as, _plain(defaults.get(name))) for name, stored_as in names}
    if dataclasses.is_dataclass(kind):
        return {field.name: Field(field.name, _plain(field.default)) for field in dataclasses.fields(kind)}
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: Field(field.name, _plain(field.default)) for field in kind.__attrs_attrs__}
    if hasattr(kind, "__required_keys__"):
        return {name: Field(name) for name in kind.__annotations__}
    return None if issubclass(kind, Mapping) else {}


def _plain(default: object) -> object:
    with suppress(InvalidJob):  # each library has a sentinel for "no default", which has no JSON form
        return codec.plain(codec.encode(default, "a default"))
    return None
