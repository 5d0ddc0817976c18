"""Checking a value against a published JSON Schema. jsonschema does the work, held to what a task's decoder does."""

from __future__ import annotations

import re
from datetime import date, datetime, time
from functools import cache, partial
from itertools import islice
from typing import Any, Final
from uuid import UUID

import msgspec

from towline._db.extras import require
from towline._tasks import codec, json_schema
from towline._tasks.json_schema import Schema

_FORMATS: Final = {"date-time": datetime, "date": date, "time": time, "uuid": UUID}
#: A value that fails one of these is best told the whole type.
_TYPE_KEYWORDS: Final = ("type", "format", "enum", "const", "anyOf", "oneOf")
#: A set is read from a list with repeats, and jsonschema finds that 0.3 is no multiple of 0.1.
_IGNORED: Final = ("uniqueItems", "multipleOf")


def misfit(value: Any, schema: Schema, what: str) -> str | None:
    """How a plain JSON value, which is called `what`, does not fit. None if it does, or if that cannot be told."""
    if not schema:
        return None
    validator = _validator()(schema)
    from jsonschema.exceptions import best_match  # type: ignore[import-untyped]
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(islice(validator.iter_errors(value), 1))
    except (re.error, Unresolvable, RecursionError):  # pydantic's patterns, for one, are Rust's
        return None
    if error is None:
        return None
    path = "".join(map(codec.path_part, error.absolute_path)).lstrip(".")
    name = f"{what} at {path}" if path else what
    if error.validator in _TYPE_KEYWORDS:
        expected = json_schema.describe(error.schema, schema)
        return f"{name} must be {expected[:200]}, not {codec.dumps(error.instance).decode()[:60]}"
    return f"{name} does not fit: {error.message[-200:]}"  # it begins with the value, which may be long


@cache
def _validator() -> Any:
    jsonschema = require("jsonschema", "jsonschema")
    from referencing import Registry

    standard = jsonschema.Draft202012Validator

    def check_type(validator: Any, types: Any, value: object, schema: Schema) -> Any:
        if schema.get("format") == "decimal":  # it is written as a string, but read from a number too
            types = ["string", "number"]
        return standard.VALIDATORS["type"](validator, types, value, schema)

    formats = jsonschema.FormatChecker(())
    for name, kind in _FORMATS.items():
        formats.checks(name, msgspec.ValidationError)(partial(_converts, kind))
    whole = standard.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)  # the standard admits 1.0
    keywords = {"type": check_type, **dict.fromkeys(_IGNORED, lambda *_: ())}
    ours = jsonschema.validators.extend(standard, keywords, type_checker=whole)
    # Without a registry of its own, it would download whatever a "$ref" names.
    return partial(ours, format_checker=formats, registry=Registry())


def _converts(kind: type, value: object) -> bool:
    return msgspec.convert(value, kind) is not None
