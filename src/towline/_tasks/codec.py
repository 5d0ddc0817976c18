"""Values to JSON text.

msgspec writes the JSON, but it would turn NaN into null and let two keys collapse into one. So every value is
walked first, and whatever would not come back is refused with its path.
"""

from __future__ import annotations

import dataclasses
import math
import os
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from towline._common.errors import InvalidJob
from towline._common.text import brief, printable
from towline._tasks import pydantic_models

MAX_DEPTH = 100
MAX_DIGITS = 4000  # Python refuses to parse an int of more than 4,300

_HUGE: int = 10**MAX_DIGITS
_LOWEST = -_HUGE
_MINUTE = timedelta(minutes=1)
_ATOMS = (bytes, bytearray, memoryview, date, time, timedelta, UUID, Decimal, msgspec.UnsetType)
_KEYS = (str, int, float, Enum, bytes, date, time, timedelta, UUID, Decimal)
_BASES: dict[type, type] = {int: int, float: float, bytes: bytes, Mapping: dict, deque: list}


def encode(value: object, path: str) -> str:
    """The JSON text of `value`, which an error calls `path`."""
    if value is None:
        return "null"
    try:
        _check(value, 0, False)
        return _encode(value).decode()
    except _Refused as refused:
        raise InvalidJob(refused.explain(path)) from None
    except Exception as error:  # from users' own serializers and properties too
        raise InvalidJob(f"cannot store {path}: {error}") from error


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
        for container, key in reversed(self.trail):
            if id(container) in seen:
                reason = "it contains itself"
                break
            seen.add(id(container))
            parts.append(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{brief(key)}]")
        if len(parts) > 12:
            parts[10:] = ["..."]
        return f"cannot store {path}{printable(''.join(parts))}: {reason}"


def _check(value: Any, depth: int, modelled: bool) -> None:
    """`modelled` is true inside a pydantic model, which knows types of its own."""
    kind = type(value)
    if kind is dict:
        members: Iterable[tuple[object, Any]] = value.items()
        for key in value:
            if not (type(key) is str and key.isascii()):
                _check_keys(value, modelled)
                break
    elif kind is list:
        members = enumerate(value)
    elif _is_scalar(value):
        return
    else:
        modelled = modelled or pydantic_models.is_model(kind)
        members = _members(value, modelled)
    if depth >= MAX_DEPTH:
        raise _Refused(f"it is nested more than {MAX_DEPTH} deep")
    for key, item in members:
        of = type(item)
        if (of is int and _LOWEST < item < _HUGE) or (of is str and item.isascii()) or item is None or of is bool:
            continue
        try:
            _check(item, depth + 1, modelled)
        except _Refused as refused:
            refused.trail.append((value, key))
            raise
    if modelled and pydantic_models.is_model(kind):
        try:
            pydantic_models.rehearse(value)
        except (ValueError, TypeError) as error:
            raise _Refused(f"pydantic cannot write it and read it back: {pydantic_models.describe(error)}") from None


def _is_scalar(value: object) -> bool:
    """Whether it has no members. A scalar that cannot be stored is refused."""
    if isinstance(value, str):
        try:
            value.encode()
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


def _members(value: Any, modelled: bool) -> Iterable[tuple[object, Any]]:
    kind = type(value)
    if isinstance(value, Enum):
        return [("value", value.value)]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return enumerate(value)
    if isinstance(value, Mapping):
        _check_keys(value, modelled)
        return value.items()
    if pydantic_models.is_model(kind):
        return pydantic_models.members(value)
    if isinstance(value, msgspec.Struct):
        names: Iterable[str] = value.__struct_fields__
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "get_secret_value"):
        raise _Refused(f"a {kind.__name__} would be stored as asterisks; let the task look the secret up")
    elif modelled:
        names = ()
    else:
        fix = _INSTEAD.get(kind.__name__) if kind.__module__.startswith("towline.") else None
        raise _Refused(f"{kind.__qualname__} objects have no JSON form; {fix or _USUALLY}")
    return [(name, getattr(value, name, None)) for name in names]


def _check_keys(mapping: Mapping[Any, Any], modelled: bool) -> None:
    seen: dict[bytes, object] = {}
    for key in mapping:
        if isinstance(key, bool) or not isinstance(key, _KEYS):
            if modelled:
                continue
            raise _Refused(f"JSON cannot have {brief(key)} as a key; use a string or a number")
        try:
            _is_scalar(key)
        except _Refused as refused:
            raise _Refused(f"in its key {brief(key)}, {refused.reason}") from None
        stored = _encode({key: 0})
        if stored in seen:
            raise _Refused(f"its keys {brief(seen[stored])} and {brief(key)} are the same in JSON")
        seen[stored] = key


def _lower(value: Any) -> object:
    """What msgspec writes in place of a value that passed the walk, but whose type it does not know."""
    if pydantic_models.is_model(type(value)):
        return msgspec.Raw(pydantic_models.dump(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Decimal | os.PathLike):
        return str(value)
    for family, base in _BASES.items():
        if isinstance(value, family):
            return base(value)
    raise TypeError(f"{type(value).__qualname__} objects have no JSON form")


_encode = msgspec.json.Encoder(enc_hook=_lower).encode
