"""Dataclasses that SQLAlchemy maps. They can be written as JSON but not read back, so their sender is told why."""

from __future__ import annotations

from typing import Final

from towline._tasks import pydantic_models

CURE: Final = "SQLAlchemy maps that class to a table, so pass its primary key and load the row where it is needed"


def is_mapped(value: object) -> bool:
    """An SQLModel table does not count, since pydantic can read it back."""
    return hasattr(type(value), "__mapper__") and not pydantic_models.is_model(type(value))


def is_column_annotation(kind: type) -> bool:
    return kind.__name__ == "Mapped" and kind.__module__.startswith("sqlalchemy.")


def is_missing_state(error: AttributeError) -> bool:
    """Whether it came of setting a column on an object that was made without `__init__`, as msgspec makes them."""
    return error.name == "_sa_instance_state"
