"""pydantic 2 models, which write and read their own JSON. pydantic is never imported here: its users have done that."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any


def is_model(kind: object) -> bool:
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(kind, type) and module.BaseModel in kind.__mro__


def members(model: Any) -> Iterable[tuple[str, Any]]:
    fields = {name: getattr(model, name, None) for name in type(model).model_fields}
    return (fields | (model.model_extra or {})).items()


def dump(model: Any) -> str:
    text: str = model.model_dump_json(by_alias=not _reads_names(), round_trip=True)
    return text


def load(kind: Any, text: str | bytes) -> Any:
    if _reads_names():
        return kind.model_validate_json(text, by_name=True)
    return kind.model_validate_json(text)


def rehearse(model: Any) -> None:
    """Raise now if the model could not be read back, as when a required field is excluded from its dump."""
    load(type(model), dump(model))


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
