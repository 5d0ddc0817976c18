"""pydantic 2 models, which write and read their own JSON. pydantic is never imported here: its users have done that."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec


def is_model(kind: object) -> bool:
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(kind, type) and module.BaseModel in kind.__mro__


def is_root_model(kind: object) -> bool:
    return is_model(kind) and getattr(kind, "__pydantic_root_model__", False)


def generic_origin(kind: type) -> object:
    """`Page` for `Page[Item]`, which pydantic makes a subclass of it."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin")


def fields(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name, None) for name in type(model).model_fields} | (model.model_extra or {})


def field_names(model: Any, keys: Collection[Any]) -> dict[Any, str | None]:
    """Its fields by their aliases. Validators can take keys of any name, so all count as used if as many were set."""
    used = dict.fromkeys(keys if is_root_model(type(model)) or len(keys) <= len(model.model_fields_set) else ())
    return used | {field.alias: name for name, field in type(model).model_fields.items()}


def stored_name(name: str, field: Any) -> str:
    """The key that `dump` writes a field under."""
    return name if _reads_names() else field.serialization_alias or name


def unstored(model: Any) -> dict[str, Any]:
    """Its private attributes, and those relationships of an SQLModel table that hold something."""
    related = {name: True for name in getattr(model, "__sqlmodel_relationships__", ()) if vars(model).get(name)}
    return related | (getattr(model, "__pydantic_private__", None) or {})


def unset_fields(model: Any) -> set[str]:
    """The fields that were never set, and that a reader would fill with the same values if they were left out."""
    return {
        name
        for name, field in ({} if is_root_model(type(model)) else type(model).model_fields).items()
        if name not in model.model_fields_set and _is_default(getattr(model, name, None), field)
    }


def _is_default(value: Any, field: Any) -> bool:
    if get_origin(field.annotation) is Literal and len(get_args(field.annotation)) == 1:
        return False  # a tag, by which a reader tells the members of a union apart
    factory = field.default_factory
    if factory is None:
        return type(value) is type(field.default) and (value == field.default) is True
    if type(value) is not factory:
        return False  # such as uuid4, which would give the reader another value
    if is_model(factory):
        return unset_fields(value) == fields(value).keys()
    return factory in (list, dict, set) and not value


def dump(model: Any, exclude: dict[Any, Any] | None = None) -> str:
    # Its warnings about fields of the wrong type could be filtered into errors, and we read the result back anyway.
    text: str = model.model_dump_json(by_alias=not _reads_names(), round_trip=True, exclude=exclude, warnings=False)
    return text


def load(kind: Any, text: str | bytes) -> Any:
    model = kind.model_validate_json(text, **({"by_name": True} if _reads_names() else {}))
    if "sqlmodel" in sys.modules:
        _convert_tables(model)
    return model


def _convert_tables(value: Any) -> None:
    """An SQLModel table skips validation, which leaves its fields as plain JSON. Give them their declared types."""
    if is_model(type(value)):
        for name in value.model_fields_set if value.model_config.get("table") else ():
            with suppress(Exception):  # as in its constructor, what does not fit is kept as it is
                vars(value)[name] = _adapter(value.__class__, name).validate_json(
                    msgspec.json.encode(vars(value)[name])
                )
        value = fields(value)
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ():
        _convert_tables(item)


@cache
def _adapter(kind: Any, name: str) -> Any:
    return sys.modules["pydantic"].TypeAdapter(kind.model_fields[name].annotation)


def describe(error: Exception) -> str:
    """An error in one line, and without the values that pydantic quotes."""
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        return "; ".join(
            f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in error.errors()[:5]
        )
    return str(error)


@cache
def _reads_names() -> bool:
    """From 2.11 any model can be read by its fields' names, which is safer: its aliases may differ in and out."""
    return "by_name" in sys.modules["pydantic.main"].BaseModel.model_validate_json.__code__.co_varnames
