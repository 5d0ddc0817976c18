"""Annotations as JSON Schema, so that someone without a task's code can see its types and have values checked."""

from __future__ import annotations

from typing import Any, Final, TypeAlias

import msgspec

from towline._tasks import codec, hints, pydantic_models

#: An empty one admits anything.
Schema: TypeAlias = dict[str, Any]

_LARGEST: Final = 16 * 1024
_DEEPEST_SHOWN: Final = 3
_TYPE_NAMES: Final = {
    "null": "null",
    "boolean": "bool",
    "integer": "int",
    "number": "float",
    "string": "str",
    "array": "list",
    "object": "dict",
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

    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(describe(each, root, depth) for each in choices)
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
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
    name = _TYPE_NAMES.get(str(schema.get("type")), "any value")
    return f"{name} ({schema['format']})" if "format" in schema else name


def _resolved(schema: Schema, root: Schema) -> Schema:
    name = schema.get("$ref", "").rpartition("/")[2]
    return root.get("$defs", {}).get(name, {}) if name else schema
