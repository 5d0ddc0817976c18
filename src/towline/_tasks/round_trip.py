"""Reading a value back before it is stored, to find what would change on its way.

Conversion to the declared type is no change: a string may be given for a UUID, and a dict for a dataclass.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, get_args
from uuid import UUID

from towline._common.errors import LossyValueWarning, warn
from towline._tasks import codec, hints, orm_objects, pydantic_models
from towline._tasks.decoding import Decoder, native

_ATOMS = {*codec.SCALARS, bytes, UUID, Decimal, date, datetime, timedelta}
_ENUM_KEY = "an enum is read back from a key only if its values are all strings or all integers, so use its name"


class _Walk(NamedTuple):
    scope: hints.Scope
    seen: set[tuple[int, int]]  # the objects compared so far, since a private attribute may lead back to its owner


def read_back(value: object, text: str, decoder: Decoder, path: str) -> tuple[str, str | None]:
    """The JSON to store for `value`, and the first thing that would change, if any. Raises if it does not decode.

    `text` is its JSON in full. The fields of a model that were never set are left out, unless that loses something.
    """

    def changes(stored: str) -> list[str]:
        got, found = _decoded(decoder, stored), list[str]()
        with suppress(Exception):  # what cannot be compared is no reason to refuse it
            found.extend(_changes(value, got, decoder.annotation, path, _Walk(decoder.scope, set()), False))
        return found

    with suppress(Exception):
        short = codec.without_unset(value)
        if short != text and (not (left := changes(short)) or set(left) < set(changes(text))):
            return short, next(iter(left), None)
    return text, next(iter(changes(text)), None)


def warn_without_failing(message: str) -> None:
    """Of a change to a value whose effects have happened. A filter that makes it an error must not fail the job."""
    try:
        warn(message, LossyValueWarning)
    except LossyValueWarning:
        logging.getLogger("towline").warning("LossyValueWarning: %s", message)


def _decoded(decoder: Decoder, stored: str) -> Any:
    try:
        return decoder.decode(stored)
    except AttributeError as error:
        if orm_objects.is_missing_state(error):
            raise ValueError(orm_objects.CURE) from None
        raise


def _changes(sent: Any, got: Any, annotation: Any, path: str, walk: _Walk, as_input: bool) -> Iterator[str]:
    """Each way in which `got`, as it was decoded, differs from `sent`, with the cure.

    `as_input` is true inside a dict that was given for a class. There its validators are expected to change values.
    """
    same_type = type(sent) is type(got)
    if same_type and type(sent) in _ATOMS and (as_input or _equal(sent, got)):
        return
    if type(sent) in (list, dict) and codec.fits((sent, got), codec.PLAIN, 0) and sent == got:
        return
    if same_type and hasattr(sent, "__dict__"):
        if (id(sent), id(got)) in walk.seen:
            return
        walk.seen.add((id(sent), id(got)))
    same_type = same_type or type(sent) is pydantic_models.generic_origin(type(got))
    declared = hints.member_for(annotation, got)
    if not same_type and (cure := _type_change(sent, got, annotation, declared)):
        yield f"{path} would arrive as {type(got).__name__}, not {type(sent).__name__}; {cure}"
    before, after = _by_name(sent), _by_name(got)
    inner, types = [each for each in get_args(declared) if each is not ...], walk.scope.field_types(declared)
    if before is not None and after is not None:
        key_type, item_type = (*inner, Any, Any)[:2] if after is got else (Any, Any)
        keys: Mapping[Any, Any] = (
            codec.field_names(got, sent) if before is sent and after is not got else _pair_up(before, after)
        )
        as_input = before is sent and (as_input or after is not got)
        for key, item in before.items():
            where = path + codec.path_part(key)
            if key not in keys:
                yield f"{where} would be dropped; declare it as a field, or leave it out"
            elif (name := keys[key]) in after:
                if after is got and isinstance(key, Enum) and type(name) is str and not native(type(key)):
                    yield f"the key of {where} would arrive as str, not {type(key).__name__}; {_ENUM_KEY}"
                elif after is got:
                    yield from _changes(key, name, key_type, f"the key of {where}", walk, as_input)
                yield from _changes(item, after[name], types.get(name, item_type), where, walk, as_input)
    elif isinstance(sent, codec.Items) and isinstance(got, codec.Items):
        pairs: Iterable[tuple[Any, Any]] = zip(sent, got, strict=False)
        if isinstance(got, Set):
            hashable = [item for item in sent if isinstance(item, Hashable)]
            pairs = _pair_up(sorted(hashable, key=str), sorted(got, key=str)).items()
        if len(sent) != len(got) and same_type:
            yield _value_change(path)
        columns = [*types.values()] or inner or [Any]
        for index, (item, twin) in enumerate(pairs):
            yield from _changes(item, twin, columns[min(index, len(columns) - 1)], f"{path}[{index}]", walk, as_input)
    elif same_type and not as_input and not _equal(sent, got):
        yield _value_change(path)
    if same_type:
        yield from _state_changes(sent, got, path, walk)


def _by_name(value: Any) -> Mapping[Any, Any] | None:
    return value if isinstance(value, Mapping) else codec.fields(value)


def _value_change(path: str) -> str:
    return (
        f"{path} would arrive with another value, as when a validator or __post_init__ converts it again or the field "
        "is not stored; store it, and convert it only once"
    )


def _type_change(sent: Any, got: Any, annotation: Any, declared: Any) -> str | None:
    """The cure for a value that arrives as another type, or None if it is just converted as its annotation says."""
    if codec.is_lazy_text(sent):
        sent = str(sent)
    if type(sent) is type(got):
        return None
    if declared is None and orm_objects.is_mapped(sent):
        return orm_objects.CURE
    if declared is None:
        return "annotate it with its type, in a name that can be imported, or convert it yourself"
    if hints.member_for(annotation, sent) not in (None, declared):
        return "the members of its union share a JSON form, so use classes with a Literal field that tells them apart"
    if type(sent) is str and isinstance(got, bytes | bytearray) and got != sent.encode():
        return "a string is read as base64 there, so pass bytes"
    if codec.fields(sent) is not None:
        converted = isinstance(got, Mapping)
    elif isinstance(sent, Mapping | codec.Items):
        converted = True
    elif type(sent) in codec.SCALARS:
        converted = type(sent) is str or type(got) is not float or sent == got
    else:
        converted = sent == got or (not isinstance(sent, Enum) and str(sent) == str(got))
    return None if converted else f"annotate it as {type(sent).__name__}, or pass the declared type"


def _pair_up(sent: Collection[Any], got: Collection[Any]) -> dict[Any, Any]:
    """Each key with the one that it became: an equal one, or else the next that has no equal."""
    twins = {key: key for key in got}
    pairs = {key: twins[key] for key in sent if key in twins}
    converted = (key for key in got if key not in pairs)
    return pairs | dict(zip([key for key in sent if key not in pairs], converted, strict=False))


def _equal(sent: Any, got: Any) -> bool:
    if isinstance(sent, date | time | Decimal):  # == is false for NaN, and between zones in a repeated hour
        return str(sent) == str(got)
    if type(sent).__eq__ is vars(object)["__eq__"]:
        return bool(getattr(sent, "__dict__", None) == getattr(got, "__dict__", None))
    try:
        same = sent == got
        return bool(same.all() if hasattr(same, "all") else same)  # arrays compare item by item
    except Exception:  # it cannot be compared, but the values beside it still can
        return True


def _state_changes(sent: Any, got: Any, path: str, walk: _Walk) -> Iterator[str]:
    """Changes to what an object holds beside its fields or items, such as private attributes or a deque's maxlen."""
    before, after = _state(sent), _state(got)
    for name, value in before.items():
        if next(_changes(value, after.get(name), Any, path, walk, False), None):
            yield f"{path}.{name} is not stored; pass it separately"
    if pydantic_models.is_model(type(sent)):
        for name in sorted(pydantic_models.unset_fields(sent) & got.model_fields_set):
            yield f"{path}.{name} was never set, but would arrive as set; pass model_dump(exclude_unset=True) as a dict"
        for name in sorted(sent.model_fields_set - got.model_fields_set):
            yield f"{path}.{name} is not stored; pass it separately"


def _state(value: Any) -> Mapping[str, Any]:
    if pydantic_models.is_model(type(value)):
        return pydantic_models.unstored(value)
    if (fields := codec.fields(value)) is not None:  # such as what __post_init__ made of an InitVar
        return {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name not in fields
            and name != "__orig_class__"  # which typing sets on a Box[int]()
            and not isinstance(getattr(type(value), name, None), cached_property)
        }
    name = "maxlen" if isinstance(value, deque) else "default_factory" if isinstance(value, dict) else ""
    return {name: getattr(value, name)} if hasattr(value, name) else {}
