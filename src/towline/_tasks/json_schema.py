"""Annotations as JSON Schema, so that someone without a task's code can be shown its types and have values checked.

The check knows only the keywords that msgspec and pydantic commonly write, and lets pass whatever else is asked for.
"""

from __future__ import annotations

import operator
from datetime import date, datetime, time
from typing import Any, Final, TypeAlias
from uuid import UUID

import msgspec

from towline._common.text import brief
from towline._tasks import codec, hints, pydantic_models

#: An empty one admits anything.
Schema: TypeAlias = dict[str, Any]

_LARGEST: Final = 16 * 1024
_DEEPEST_SHOWN: Final = 3
#: For each JSON type, what people are told, and the classes that its values are decoded as.
_TYPES: Final[dict[str, tuple[str, tuple[type, ...]]]] = {
    "null": ("null", (type(None),)),
    "boolean": ("bool", (bool,)),
    "integer": ("int", (int,)),
    "number": ("float", (int, float)),
    "string": ("str", (str,)),
    "array": ("list", (list,)),
    "object": ("dict", (dict,)),
}
_FORMATS: Final = {"date-time": datetime, "date": date, "time": time, "uuid": UUID}
_BOUNDS: Final = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "above"),
    "exclusiveMaximum": (operator.lt, "below"),
}


def of(annotation: Any) -> Schema:
    """Each member of a union is taken by itself, since msgspec refuses those that it cannot tell apart."""
    if annotation is Any:
        return {}
    definitions: Schema = {}

    def hoisted(schema: Schema) -> Schema:
        for name, each in schema.pop("$defs", {}).items():
            if definitions.setdefault(name, each) != each:
                raise TypeError(f"two classes are called {name}")
        return schema

    def unknown(kind: Any) -> Schema:
        return hoisted(kind.model_json_schema()) if pydantic_models.is_model(kind) else {"title": kind.__name__}

    try:
        members = [hoisted(msgspec.json.schema(each, schema_hook=unknown)) for each in hints.alternatives(annotation)]
        schema = (members[0] if len(members) == 1 else {"anyOf": members}) | (definitions and {"$defs": definitions})
        return schema if len(msgspec.json.encode(schema)) <= _LARGEST else {}
    except Exception:  # an annotation can be anything, and users' classes raise what they like
        return {}


def describe(schema: Schema, root: Schema | None = None, depth: int = 0) -> str:
    """Much as Python would write it: `list[int] | null`, `{"approved": bool, "note"?: str}`."""
    root = schema if root is None else root
    schema = _resolved(schema, root)

    def inner(part: Any) -> str:
        return describe(part, root, depth + 1) if isinstance(part, dict) and depth < _DEEPEST_SHOWN else "..."

    if choices := _choices(schema):
        return " | ".join(describe(each, root, depth) for each in choices)
    if values := _values(schema):
        return " | ".join(codec.dumps(each).decode() for each in values)
    if fields := schema.get("properties"):
        required = schema.get("required", ())
        shown = (f'"{name}"{"" if name in required else "?"}: {inner(each)}' for name, each in fields.items())
        return f"{{{', '.join(shown)}}}"
    if columns := schema.get("prefixItems"):
        return f"[{', '.join(map(inner, columns))}]"
    if items := schema.get("items"):
        return f"list[{inner(items)}]"
    if isinstance(items := schema.get("additionalProperties"), dict):
        return f"dict[str, {inner(items)}]"
    name = _TYPES.get(str(schema.get("type")), ("any value",))[0]
    return f"{name} ({schema['format']})" if "format" in schema else name


def misfit(value: Any, schema: Schema, what: str, root: Schema | None = None, path: str = "") -> str | None:
    """How a plain JSON value, which is called `what`, does not fit. None if it does."""
    root = schema if root is None else root
    schema = _resolved(schema, root)
    if choices := _choices(schema):
        if not all(misfit(value, each, what, root, path) for each in choices):
            return None
        if len(alike := [each for each in choices if _has_type(value, _resolved(each, root))]) == 1:
            return misfit(value, alike[0], what, root, path)
    name = f"{what} at {path.lstrip('.')}" if path else what
    if choices or not _has_type(value, schema):
        return f"{name} must be {describe(schema, root)[:200]}, not {codec.dumps(value).decode()[:60]}"
    if type(value) in (int, float):
        for keyword, (holds, words) in _BOUNDS.items():
            if isinstance(bound := schema.get(keyword), int | float) and not holds(value, bound):
                return f"{name} must be {words} {bound}, not {value}"
    parts: list[tuple[object, Any, Any]] = []
    if isinstance(value, dict):
        if missing := [key for key in schema.get("required", ()) if key not in value]:
            return f"{name} lacks {', '.join(map(repr, missing))}"
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        parts = [(key, item, fields.get(key, others)) for key, item in value.items()]
    elif isinstance(value, list):
        if len(value) < schema.get("minItems", 0):
            return f"{name} must have at least {schema['minItems']} items"
        columns = dict(enumerate(schema.get("prefixItems", ())))
        parts = [(index, item, columns.get(index, schema.get("items"))) for index, item in enumerate(value)]
    for key, item, part in parts:
        if part is False:
            return f"{name} may not have {f'the item {key}' if isinstance(key, int) else brief(key)}"
        if isinstance(part, dict) and (found := misfit(item, part, what, root, path + codec.path_part(key))):
            return found
    return None


def _has_type(value: object, schema: Schema) -> bool:
    if values := _values(schema):
        return any(each == value and isinstance(each, bool) == isinstance(value, bool) for each in values)
    if schema.get("format") == "decimal":  # it is written as a string, but read from a number too
        return type(value) in (str, int, float)
    if kind := _FORMATS.get(schema.get("format", "")):
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError:
            return False
    return (known := _TYPES.get(str(schema.get("type")))) is None or type(value) in known[1]


def _resolved(schema: Schema, root: Schema) -> Schema:
    name = schema.get("$ref", "").rpartition("/")[2]
    return root.get("$defs", {}).get(name, {}) if name else schema


def _choices(schema: Schema) -> list[Schema]:
    return schema.get("anyOf") or schema.get("oneOf") or []


def _values(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])
