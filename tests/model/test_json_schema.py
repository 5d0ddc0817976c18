"""A published schema names a type, and refuses what its task's own decoder would."""

import dataclasses
import enum
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest

from towline._ops.validation import misfit
from towline._tasks import json_schema

mixed_literals = pytest.mark.skipif(msgspec.__version__.startswith("0.21."), reason="it has no schema for them")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Tree:
    size: int
    children: "list[Tree]" = dataclasses.field(default_factory=list)


class Yes(pydantic.BaseModel):
    by: str
    colour: Colour | None = None


class No(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    why: str


@pytest.mark.parametrize(
    ("annotation", "shown", "fits", "misfits"),
    [
        (bool, "bool", [True], ["yes", 1, None]),
        (float | None, "float | null", [1, 1.5, None], [True, "1"]),
        (Annotated[int, msgspec.Meta(gt=0)], "int", [1], [0, 1.0]),
        pytest.param(Literal[1, "a"], None, [1, "a"], [True, "b"], marks=mixed_literals),
        (Colour, '"red"', ["red"], ["RED"]),
        (datetime, "str", ["2030-01-01T00:00:00Z"], [5]),
        (UUID, "str (uuid)", [str(UUID(int=1))], ["1"]),
        (Decimal, "str (decimal)", ["1.5", 1.5], [None]),
        (tuple[int, str], "[int, str]", [[1, "a"]], [[1], ["a", 1], [1, "a", 2]]),
        (dict[str, list[int]], "dict[str, list[int]]", [{"a": [1]}], [{"a": ["1"]}, []]),
        (Tree, None, [{"size": 1, "children": [{"size": 2}], "more": 0}], [{}, {"size": 1, "children": [{}]}]),
        (
            Yes | No,
            '{"by": str, "colour"?: "red" | null} | {"why": str}',
            [{"by": "Ada", "colour": "red"}, {"why": "no"}],
            [{"by": "Ada", "colour": "blue"}, {"why": "no", "more": 0}],
        ),
        (list[Yes], 'list[{"by": str, "colour"?: "red" | null}]', [[{"by": "Ada"}]], [[{"by": 1}]]),
        (set[int], "list[int]", [[1, 1]], [["1"]]),
        (dict[int, str], "dict[str, str]", [{"1": "a"}], [{"1": 1}]),
        (Annotated[str, msgspec.Meta(pattern="^a", max_length=2)], "str", ["ab"], ["b", "abc"]),
        (Annotated[float, msgspec.Meta(multiple_of=0.1)], "float", [0.3], ["0.3"]),
        (Path, "any value", ["/tmp"], []),
        (Any, "any value", [None, {}], []),
        (42, "any value", [None], []),
    ],
)
def test_a_schema_as_it_is_read_back(annotation, shown, fits, misfits):
    schema = msgspec.json.decode(msgspec.json.encode(json_schema.of(annotation)))
    assert len(json_schema.describe(schema)) < 200 and shown in (None, json_schema.describe(schema))
    assert [misfit(value, schema, "it") for value in fits] == [None] * len(fits)
    assert [value for value in misfits if not misfit(value, schema, "it")] == []


def test_a_misfit_is_named_by_its_path():
    found = misfit({"size": 1, "children": [{"size": "big"}]}, json_schema.of(Tree | None), "the output")
    assert found == 'the output at children[0].size must be int, not "big"'
    assert misfit({}, json_schema.of(Yes), "it") == "it does not fit: 'by' is a required property"
    assert misfit("1", json_schema.of(int | None), "it") == 'it must be int | null, not "1"'


@pytest.mark.parametrize("schema", [{"pattern": r"\p{L}"}, {"$ref": "#/$defs/Gone"}])
def test_a_schema_that_cannot_be_used_refuses_nothing(schema):
    assert misfit("1", schema, "it") is None


def test_no_schema_is_fetched(tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "null"}')
    assert misfit("1", {"$ref": (tmp_path / "schema.json").as_uri()}, "it") is None
