"""What tells two versions of a task apart, and what must not."""

import sys
from types import ModuleType

import pytest

from towline._tasks.fingerprint import fingerprint

SOURCE = """
from __future__ import annotations
import dataclasses, enum, time, typing, pydantic, towline
if typing.TYPE_CHECKING:
    import absent

class Colour(enum.Enum):
    RED = 1

class Line(pydantic.BaseModel):
    colour: Colour
    parts: list[Line] = []

@dataclasses.dataclass
class Total:
    rows: int

@towline.Registry().task
def parse(lines: dict[str, Line], mode: int | str, other: absent.Thing, at: float = time.time()) -> Total:
    return Total(1)
"""


@pytest.fixture
def of(monkeypatch):
    def of(source):
        monkeypatch.setitem(sys.modules, "release", module := ModuleType("release"))
        exec(source, vars(module))
        return fingerprint(module.parse)

    return of


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("Total(1)", "Total(2)", False),
        ("int | str", "str | int", False),
        ("mode:", "kind:", True),
        ("int | str", "int", True),
        (" = time.time()", "", True),
        ("colour: Colour", "colour: Colour\n    size: int", True),
        ("RED", "BLUE", True),
        ("rows: int", "rows: str", True),
    ],
)
def test_a_change(of, old, new, differs):
    assert old in SOURCE
    assert (of(SOURCE) != of(SOURCE.replace(old, new))) == differs
