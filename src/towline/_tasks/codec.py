"""Values to JSON text.

msgspec writes the JSON, but it would turn NaN into null and let two keys collapse into one. So every value is
walked first: by `fits` if it is plain JSON, or else by `_check`, which refuses what JSON cannot hold.
"""

from __future__ import annotations

import dataclasses
import math
import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from types import NoneType
from typing import Any, Literal, TypeAlias, get_args
from uuid import UUID

import msgspec

from towline._common.errors import InvalidJob
from towline._common.text import brief, printable
from towline._tasks import hints, orm_objects, pydantic_models

MAX_DEPTH = 100
MAX_DIGITS = 4000  # Python refuses to parse an int of more than 4,300

SCALARS = (str, int, float, bool, NoneType)
Items = list | tuple | set | frozenset | deque  # type: ignore[type-arg]

_HUGE: int = 10**MAX_DIGITS
_LOWEST = -_HUGE

#: Describes a set of plain values, which are those made only of JSON's own types and none of their subclasses. Its keys
#: are the types, and the `Literal` values, that it admits. `list` and `dict` map to the shape of their items, and `int`
#: to its bound. So `list[str] | None` has the shape `{list: {str: None}, NoneType: None}`.
Shape: TypeAlias = dict[Any, Any]
PLAIN: Shape = dict.fromkeys(SCALARS) | {int: _HUGE}
PLAIN |= {list: PLAIN, dict: PLAIN}

_MINUTE = timedelta(minutes=1)
_ATOMS = (bytes, bytearray, memoryview, date, time, timedelta, UUID, Decimal, msgspec.UnsetType)
_KEYS = (str, int, float, Enum, bytes, date, time, timedelta, UUID, Decimal)
_BASES: dict[type, type] = {int: int, float: float, bytes: bytes, Mapping: dict, deque: list}


def encode(value: object, path: str) -> str:
    """The JSON text of `value`, which an error calls `path`."""
    try:
        if fits((value,), PLAIN, 0):
            with suppress(UnicodeEncodeError):  # a lone surrogate, which `_check` will locate
                return dumps(value).decode()
        _check(value, 0, False)
        return dumps(value).decode()
    except _Refused as refused:
        raise InvalidJob(refused.explain(path)) from None
    except Exception as error:  # from users' own serializers and properties too
        raise InvalidJob(f"cannot store {path}: {error}") from error


def shape_of(annotation: Any, depth: int = 0) -> Shape:
    """Which plain values decode as themselves under this annotation."""
    shape: Shape = {}
    members = hints.alternatives(annotation) if depth < 5 else ()  # an alias may refer to itself
    for member in members:
        kind, inner = hints.class_of(member), get_args(member)
        if kind in (Any, object):
            return PLAIN
        if kind is Literal and all(type(each) in (str, int) for each in inner):
            shape |= dict.fromkeys(inner)
        elif kind is float:
            shape = {float: None, int: 2**53} | shape  # a larger integer would be rounded
        elif kind in SCALARS:
            shape[kind] = PLAIN[kind]
        elif kind in (list, Sequence):
            shape[list] = shape_of(inner[0], depth + 1) if inner else PLAIN
        elif kind in (dict, Mapping) and (not inner or inner[:-1] == (str,)):
            shape[dict] = shape_of(inner[1], depth + 1) if inner else PLAIN
        else:  # a member such as UUID could decode another member's JSON, so only None is certain
            return {NoneType: None} if NoneType in members else {}
    return shape


def fits(items: Iterable[Any], shape: Shape, depth: int) -> bool:
    """Whether each item has that shape, and so needs no other check. Every `bind` runs this."""
    for item in items:
        kind = type(item)
        if kind not in shape:
            if (kind is not str and kind is not int) or item not in shape:
                return False
        elif kind is str:
            continue
        elif kind is int:
            if (item > 999_999_999 or item < -999_999_999) and abs(item) >= shape[int]:  # small ones compare faster
                return False
        elif kind is list or kind is dict:
            for key in item if kind is dict else ():
                if type(key) is not str:
                    return False
            if depth >= MAX_DEPTH or not fits(item if kind is list else item.values(), shape[kind], depth + 1):
                return False
        elif kind is float and not math.isfinite(item):
            return False
    return True


def without_unset(value: object) -> str:
    """The JSON text of a value that `encode` accepts, less the fields of its models that were never set."""
    return _encode_set_fields(value).decode()


def is_lazy_text(value: object) -> bool:
    """Whether it stands for a string without being one, as what `gettext_lazy` returns does."""
    return not issubclass(type(value), str) and hasattr(value, "casefold") and value == str(value)


def fields(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or of an attrs, msgspec or pydantic object, or None for anything else."""
    kind = type(value)
    if pydantic_models.is_model(kind):
        return pydantic_models.fields(value)
    if isinstance(value, msgspec.Struct):
        names: Iterable[str] = value.__struct_fields__
    elif dataclasses.is_dataclass(kind) and not isinstance(value, Enum):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def field_names(record: Any, keys: Mapping[Any, Any]) -> dict[Any, str | None]:
    """The field that each key was read into, or None if it was used otherwise. A key that was ignored is left out."""
    names: dict[Any, str | None] = {name: name for name in fields(record) or ()}
    if isinstance(record, msgspec.Struct):
        names = dict(zip(record.__struct_encode_fields__, record.__struct_fields__, strict=True))
        names[record.__struct_config__.tag_field] = None
    elif pydantic_models.is_model(type(record)):
        names = pydantic_models.field_names(record, keys) | names
    return names


def path_part(key: object) -> str:
    return printable(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{brief(key)}]")


def check_size(text: str, limit: int, what: str) -> None:
    size = len(text) if text.isascii() else len(text.encode())
    if size > limit:
        raise InvalidJob(
            f"cannot store {what}: {size:,} bytes is more than max_payload ({limit:,}). "
            "Keep the data elsewhere and pass a reference to it, or raise max_payload."
        )


def plain(text: str | bytes) -> Any:
    """Decode with no annotation to go by."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidJob(f"not valid JSON: {error}") from None


_USUALLY = "pass an id, plain data, a dataclass, or a msgspec or pydantic model instead"
_INSTEAD = {
    "Task": "to continue with it, return task.bind(...)",
    "Call": "a step returns one call, so to fan out, return last.bind().after(*calls)",
    "JobRef": "pass its id instead",
}


class _Refused(Exception):
    """Gathers its path on the way out, so that a walk that succeeds pays nothing for paths."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.trail: list[tuple[object, object]] = []  # (container, key), innermost first

    def explain(self, path: str) -> str:
        reason, seen, parts = self.reason, set(), []
        has_cycle = len({id(container) for container, _ in self.trail}) < len(self.trail)
        for container, key in reversed(self.trail):
            if has_cycle and orm_objects.is_mapped(container):  # by a relationship that leads back to it
                reason = orm_objects.CURE
                break
            if id(container) in seen:
                reason = "it contains itself"
                break
            seen.add(id(container))
            parts.append(path_part(key))
        if len(parts) > 12:
            parts[10:] = ["..."]
        return f"cannot store {path}{''.join(parts)}: {reason}"


def _check(value: Any, depth: int, in_model: bool) -> None:
    """`in_model` is true inside a pydantic model, which knows types of its own."""
    if _is_scalar(value):
        return
    is_model = pydantic_models.is_model(type(value))
    members = _members(value, in_model or is_model)
    if depth >= MAX_DEPTH:
        raise _Refused(f"it is nested more than {MAX_DEPTH} deep")
    for key, item in members:
        kind = type(item)
        if (kind is int and _LOWEST < item < _HUGE) or (kind is str and item.isascii()) or item is None:
            continue
        try:
            _check(item, depth + 1, in_model or is_model)
        except _Refused as refused:
            refused.trail.append((value, key))
            raise
    if is_model:
        try:
            pydantic_models.load(type(value), pydantic_models.dump(value))
        except (ValueError, TypeError) as error:  # as when a required field is excluded from the dump
            raise _Refused(f"pydantic cannot write it and read it back: {pydantic_models.describe(error)}") from None


def _is_scalar(value: object) -> bool:
    """Whether it has no members. A scalar that cannot be stored is refused."""
    if isinstance(value, str) or is_lazy_text(value):
        try:
            value.encode()  # type: ignore[attr-defined]
        except UnicodeEncodeError as error:
            raise _Refused(f"it has a lone surrogate at position {error.start}; pass bytes instead") from None
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _Refused(f"JSON has no {float(value)}; pass None or a string instead")
    elif isinstance(value, int):
        if not _LOWEST < value < _HUGE:
            raise _Refused(f"it has more than {MAX_DIGITS:,} digits; pass a string instead")
    elif isinstance(value, datetime | time):
        if (offset := value.utcoffset()) and offset % _MINUTE:
            raise _Refused("its offset from UTC is not in whole minutes; convert it to UTC")
    else:
        return value is None or isinstance(value, _ATOMS) or _is_path(value)
    return True


def _is_path(value: object) -> bool:
    if not isinstance(value, os.PathLike):
        return False
    from pathlib import PurePath

    return isinstance(value, PurePath) and _is_scalar(str(value))


def _members(value: Any, in_model: bool) -> Iterable[tuple[object, Any]]:
    kind = type(value)
    if isinstance(value, Enum):
        return [("value", value.value)]
    if isinstance(value, Items):
        return enumerate(value)
    if isinstance(value, Mapping):
        if not all(type(key) is str and key.isascii() for key in value):
            _check_keys(value, in_model)
        return value.items()
    if (found := fields(value)) is not None:
        return found.items()
    if hasattr(kind, "get_secret_value"):
        raise _Refused(f"a {kind.__name__} would be stored as asterisks; let the task look the secret up")
    if in_model:
        return ()
    fix = _INSTEAD.get(kind.__name__) if kind.__module__.startswith("towline.") else None
    raise _Refused(f"{kind.__qualname__} objects have no JSON form; {fix or _USUALLY}")


def _check_keys(mapping: Mapping[Any, Any], in_model: bool) -> None:
    seen: dict[bytes, object] = {}
    for key in mapping:
        if isinstance(key, bool) or not (isinstance(key, _KEYS) or is_lazy_text(key)):
            if in_model:
                continue
            raise _Refused(f"JSON cannot have {brief(key)} as a key; use a string or a number")
        try:
            _is_scalar(key)
        except _Refused as refused:
            raise _Refused(f"in its key {brief(key)}, {refused.reason}") from None
        try:
            stored = dumps({key: 0})
        except (TypeError, RecursionError):  # only an enum's member gets this far with a value that cannot be a key
            raise _Refused(f"JSON cannot have the value of {brief(key)} as a key; use its name") from None
        if stored in seen:
            raise _Refused(f"its keys {brief(seen[stored])} and {brief(key)} are the same in JSON")
        seen[stored] = key


def _substitute(value: Any, omit_unset: bool = False) -> object:
    """What msgspec writes in place of a value that passed the walk, but whose type it does not know."""
    if pydantic_models.is_model(type(value)):
        return msgspec.Raw(pydantic_models.dump(value, _unset(value) if omit_unset else None))
    if issubclass(type(value), str):
        return str.__str__(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Decimal | os.PathLike) or is_lazy_text(value):
        return str(value)
    for family, base in _BASES.items():
        if isinstance(value, family):
            return base(value)
    raise TypeError(f"{type(value).__qualname__} objects have no JSON form")


def _unset(value: Any) -> dict[Any, Any]:
    """The unset fields of the models in `value`, as pydantic's `exclude=` takes them."""
    if pydantic_models.is_root_model(type(value)):
        return _unset(value.root)
    if isinstance(value, set | frozenset) or _is_scalar(value):
        return {}
    nested = {key: found for key, item in _members(value, True) if (found := _unset(item))}
    own = pydantic_models.unset_fields(value) if pydantic_models.is_model(type(value)) else ()
    return nested | dict.fromkeys(own, True)


dumps = msgspec.json.Encoder(enc_hook=_substitute).encode
_encode_set_fields = msgspec.json.Encoder(enc_hook=partial(_substitute, omit_unset=True)).encode
