import dataclasses
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import towline
from towline import InvalidJob, LossyValueWarning, Registry
from towline._tasks.codec import plain
from towline.testing import Sandbox

MAX_DEPTH, MAX_DIGITS = 100, 4000
T = TypeVar("T")
ID = UUID(int=7)
NOON = datetime(2030, 1, 2, 12, 0, 0, 123456, UTC)


class Colour(enum.Enum):
    RED = "red"


class Slug(str):
    pass


class Moment(datetime):
    pass


@dataclasses.dataclass
class Point:
    x: float


@dataclasses.dataclass
class Spot:
    x: float
    label: str = ""


@dataclasses.dataclass
class Twin:
    x: float


@dataclasses.dataclass
class Tree:
    leaf: Point | Spot
    branches: "list[Tree]"


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Line(msgspec.Struct, rename="camel"):
    unit_price: Decimal


class Drawing(msgspec.Struct, rename="camel"):
    first_shape: Point | Spot


class Pair(NamedTuple):
    at: datetime
    shape: Point | Spot


class Row(TypedDict):
    id: str | UUID


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    weight: float = 1


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = 1


class Order(pydantic.BaseModel, strict=True):
    at: datetime
    link: pydantic.HttpUrl
    order_id: int = pydantic.Field(alias="orderId")
    note: str = pydantic.Field("", serialization_alias="Note")
    pet: Cat | Dog | None = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Hidden(pydantic.BaseModel):
    needed: int = pydantic.Field(exclude=True)


@dataclasses.dataclass
class Kennel:
    pets: list[Cat]


def task_of(annotation, tasks=None, seen=None):
    def echo(value: annotation) -> annotation:
        seen.append(value)
        return value

    return (tasks or Registry()).task(echo)


def stored(value):
    return task_of(Any).bind(value).args["value"]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None)
@given(JSON)
def test_plain_values_come_back_the_same(value):
    assert repr(stored(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    ["\0📦", {"\0": {}, "a": [], "A": 1, "a ": 2}, 2**100, 1 - 10**MAX_DIGITS, -0.0, 5e-324, 1e308, nested(MAX_DEPTH)],
    ids=range(8),
)
def test_extreme_values_come_back_the_same(value):
    assert repr(stored(value)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, NOON),
        (datetime, datetime(2030, 1, 2)),
        (date, date(2030, 1, 2)),
        (time, time(2, 30)),
        (timedelta, timedelta(days=-1, microseconds=1)),
        (UUID, ID),
        (Decimal, Decimal("1.10")),
        (bytes, b"\0\xff"),
        (Colour, Colour.RED),
        (Slug, Slug("a")),
        (Moment, Moment(2030, 1, 2, tzinfo=UTC)),
        (Path, Path("a/b")),
        (NewType("UserId", UUID), ID),
        (Annotated[UUID, "a note"], ID),
        (set[int], {1, 2}),
        (tuple[int, UUID], (1, ID)),
        (Sequence[UUID], [ID]),
        (Iterable[UUID], [ID]),
        (deque[UUID], deque([ID])),
        (dict[int, Colour], {1: Colour.RED}),
        (Mapping[UUID, date], {ID: date.min}),
        (OrderedDict[int, UUID], OrderedDict({1: ID})),
        (defaultdict[str, int], defaultdict(None, a=1)),
        (Counter[str], Counter("aab")),
        (Point, Point(1.5)),
        (Box[UUID], Box(ID)),
        (Line, Line(Decimal("0.1"))),
        (Cat | None, Cat()),
        (Cat | None, None),
        (Kennel, Kennel([Cat()])),
        (Order, Order(at=NOON, link=pydantic.HttpUrl("https://example.com"), orderId=1, note="n", pet=Dog())),
        (Cat | Dog, Dog()),
        (Cat | int, 3),
        (Cat | dict[str, int], {"a": 1}),
        (Point | Spot, Point(1.0)),
        (Point | Spot, Spot(1.0)),
        (Spot | Point, Point(1.0)),
        (str | UUID, ID),
        (str | UUID, "seven"),
        (str | Decimal, "007"),
        (float | int | Cat, 1),
        (Decimal | int | Cat, 1),
        (list[Cat | Dog], [Dog(), Cat()]),
        (tuple[Cat | Dog, ...], (Dog(),)),
        (tuple[int, Cat | Dog], (1, Dog())),
        (frozenset[str | UUID], frozenset([ID])),
        (dict[int, Point | Spot] | None, {1: Spot(1.0)}),
        (Tree, Tree(Point(1.0), [Tree(Spot(2.0), [])])),
        (Drawing, Drawing(Spot(1.0))),
        (Pair, Pair(NOON, Spot(1.0))),
        (Row, {"id": ID}),
    ],
    ids=str,
)
def test_annotated_values_come_back_the_same(annotation, value):
    tasks, seen = Registry(strict=True), []
    task = task_of(annotation, tasks, seen)
    with Sandbox(tasks) as box:
        job = box.client.enqueue(task.bind(value))
        box.drain()
        argument, output = seen[0], box.client.wait(job)
    assert argument == output == value
    assert type(argument) is type(output) is type(value)


def test_without_an_annotation_a_value_is_plain_json():
    with pytest.warns(LossyValueWarning):
        value = stored(MappingProxyType({1: (ID, Point(1.0), Cat())}))
    assert value == {"1": [str(ID), {"x": 1}, {"kind": "cat", "weight": 1}]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (math.nan, "value: JSON has no nan"),
        ({"a": [1, -math.inf]}, "value.a[1]: JSON has no -inf"),
        ({"two words": Point(math.nan)}, "value['two words'].x: JSON has no nan"),
        (Kennel([Cat(weight=math.inf)]), "value.pets[0].weight: JSON has no inf"),
        ([object()], "value[0]: object objects have no JSON form"),
        ([Point], "value[0]: type objects have no JSON form"),
        (iter([1]), "value: list_iterator objects have no JSON form"),
        (msgspec.Raw(b"\0"), "value: Raw objects have no JSON form"),
        ({"a": "x\ud800"}, "value.a: it has a lone surrogate at position 1"),
        ({"a": {"\ud800": 1}}, "value.a: in its key '\\ud800', it has a lone surrogate"),
        ([10**MAX_DIGITS], "value[0]: it has more than 4,000 digits"),
        ({10**5000: 1}, "it has more than 4,000 digits"),
        (nested(5000), "nested more than 100 deep"),
        ({"a": {1: 0, "1": 0}}, "value.a: its keys 1 and '1' are the same in JSON"),
        ({Colour.RED: 0, "red": 0}, "are the same in JSON"),
        ({(1, 2): 0}, "value: JSON cannot have (1, 2) as a key"),
        ({None: 0}, "value: JSON cannot have None as a key"),
        *(
            ({enum.Enum("Odd", {"ONE": value}).ONE: 0}, f"the value of <Odd.ONE: {value}> as a key; use its name")
            for value in [(1, 2), None, {}]
        ),
        ({math.nan: 0}, "JSON has no nan"),
        (NOON.replace(tzinfo=timezone(timedelta(seconds=90))), "not in whole minutes"),
        (Login(password="hunter2"), "value.password: a SecretStr would be stored as asterisks"),
        ([Hidden(needed=1)], "value[0]: pydantic cannot write it and read it back: needed: Field required"),
    ],
    ids=range(24),
)
def test_what_would_not_come_back_is_refused_with_its_path(value, message):
    with pytest.raises(InvalidJob) as caught:
        stored(value)
    assert message in str(caught.value)
    assert len(str(caught.value)) < 200


def test_a_cycle_is_refused_but_a_repeat_is_not():
    shared = []
    assert stored([shared, shared]) == [[], []]
    shared.append({"again": shared})
    with pytest.raises(InvalidJob, match=r"value\[0\]\.again: it contains itself"):
        stored(shared)


@pytest.mark.parametrize(("annotation", "value"), [(Point | Twin, Twin(1.0)), (str | bytes, b"abc")])
def test_an_argument_that_could_come_back_as_another_type_is_refused_at_bind(annotation, value):
    with pytest.raises(InvalidJob, match="its JSON could be"):
        task_of(annotation).bind(value)


def test_size_is_counted_in_bytes(tmp_path):
    with towline.Client(f"sqlite:///{tmp_path}/jobs.db", max_payload=2000) as client:
        client.enqueue(towline.call("t", {"a": "é" * 996}))
        with pytest.raises(InvalidJob, match=r"2,002 bytes is more than max_payload \(2,000\)"):
            client.enqueue(towline.call("t", {"a": "é" * 997}))


@pytest.mark.parametrize("text", ["", "{", "[" * 100_000, "9" * 5000, '"\ud800"'], ids=range(5))
def test_bad_json_is_an_invalid_job(text):
    with pytest.raises(InvalidJob):
        plain(text)
