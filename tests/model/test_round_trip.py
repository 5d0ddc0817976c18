"""Over generated types and values: nothing changes on its way without an error or the warning."""

import dataclasses
import enum
import itertools
import os
import random
import warnings
from collections import Counter, deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, Union
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from towline import InvalidJob, LossyValueWarning, Registry
from towline.testing import Sandbox

SEEDS = range(20 if os.environ.get("TOWLINE_TEST_MATRIX") == "full" else 1)
CASES = 300

Word = enum.Enum("Word", {"A": "a", "ONE": "1"})
Level = enum.IntEnum("Level", {"LOW": 1})
Odd = enum.Enum("Odd", {"HALF": 0.5, "PAIR": (1, 2), "A": "a"})

#: Many of these share a JSON form, so that unions of them collide.
LEAVES = {
    int: [0, 1, -7, 2**70],
    float: [0.5, 1.0, 1e300],
    str: ["", "a", "1", "abcd", "é📦", "2030-01-02", str(UUID(int=7))],
    bool: [True, False],
    type(None): [None],
    bytes: [b"", b"i\xb7\x1d"],
    Decimal: [Decimal("1"), Decimal("0.50")],
    UUID: [UUID(int=7)],
    date: [date(2030, 1, 2)],
    datetime: [datetime(2030, 1, 2), datetime(2030, 1, 2, 3, tzinfo=UTC)],
    timedelta: [timedelta(seconds=1.5)],
    Path: [Path("a")],
    Word: list(Word),
    Level: list(Level),
    Odd: list(Odd),
}
KEYS = [str, int, UUID, date, Word, Level, Odd]


class Generator:
    """Each method gives an annotation, and a function that makes values of it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"Made{number}" for number in itertools.count())

    def any(self, depth):
        kinds = [self.leaf, self.record, self.record, self.container, self.mapping, self.union, self.untyped]
        return self.random.choice(kinds)(depth - 1) if depth else self.leaf(0)

    def leaf(self, depth, among=tuple(LEAVES)):
        kind = self.random.choice(among)
        return kind, lambda: self.random.choice(LEAVES[kind])

    def untyped(self, depth):
        return Any, self.any(depth)[1]

    def union(self, depth):
        members = [self.any(depth), self.any(depth)]
        return Union[members[0][0], members[1][0]], lambda: self.random.choice(members)[1]()  # noqa: UP007

    def container(self, depth):
        kind = self.random.choice([list, tuple, deque, frozenset])
        item, make = self.leaf(0) if kind is frozenset else self.any(depth)
        annotation = tuple[item, ...] if kind is tuple else kind[item]
        return annotation, lambda: kind(make() for _ in range(self.random.randrange(3)))

    def mapping(self, depth):
        (key, make_key), (item, make) = self.leaf(0, KEYS), self.any(depth)
        return dict[key, item], lambda: {make_key(): make() for _ in range(self.random.randrange(3))}

    def record(self, depth):
        """A class with a generated field, a number with a default, and perhaps a habit that loses something."""
        name, (item, make) = next(self.names), self.any(depth)
        library = self.random.choice(["dataclass", "attrs", "msgspec", "pydantic", "pydantic", "other"])
        habit = self.random.choice(["", "", "", "subclass", "converts", "hides"])
        number = "_n" if habit == "hides" and library == "attrs" else "n"
        hook = {"__post_init__": lambda self: setattr(self, "n", self.n * 2)} if habit == "converts" else {}
        if library == "dataclass":
            kind = dataclasses.make_dataclass(name, [("item", item), ("n", int, 0)], namespace=hook)
        elif library == "attrs":
            body = {"__annotations__": {"item": item, number: int}, number: 0}
            kind = attrs.define(type(name, (), body | {f"__attrs_{key[2:]}": each for key, each in hook.items()}))
        elif library == "msgspec":
            kind = msgspec.defstruct(name, [("item", item), ("n", int, 0)], namespace=hook, rename="upper")
        elif library == "pydantic":
            count = Annotated[int, pydantic.AfterValidator(lambda n: n * 2)] if hook else int
            kind = pydantic.create_model(name, item=(item, ...), n=(count, pydantic.Field(0, exclude=habit == "hides")))
        else:
            kind = self.random.choice(
                [
                    lambda: NamedTuple(name, [("item", item)]),
                    lambda: TypedDict(name, {"item": item}),
                ]
            )()
            return kind, lambda: kind(item=make())
        made = type(kind)(f"Sub{name}", (kind,), {"__module__": __name__}) if habit == "subclass" else kind
        return kind, lambda: made(item=make(), **self.random.choice([{}, {"n": 0}, {"n": 3}]))


def anatomy(value):
    """All that a handler could see of a value, in a form that == compares exactly."""
    if isinstance(value, enum.Enum):
        inside = value.name
    elif isinstance(value, pydantic.BaseModel):
        inside = anatomy(vars(value)), sorted(value.model_fields_set)
    elif isinstance(value, msgspec.Struct):
        inside = anatomy(msgspec.structs.astuple(value))
    elif attrs.has(type(value)):
        inside = anatomy(attrs.astuple(value, recurse=False))
    elif dataclasses.is_dataclass(value):
        inside = anatomy([value.item, value.n])
    elif isinstance(value, dict):
        inside = sorted(repr((anatomy(key), anatomy(item))) for key, item in value.items())
    elif isinstance(value, frozenset):
        inside = sorted(repr(anatomy(item)) for item in value)
    elif isinstance(value, list | tuple | deque):
        inside = [anatomy(item) for item in value]
    else:
        inside = str(value)
    return type(value).__name__, inside


def define(tasks, number, annotation, value, arrived):
    @tasks.task(name=f"take{number}")
    def take(item: annotation) -> None:
        arrived[number] = item

    @tasks.task(name=f"make{number}")
    def make() -> annotation:
        return value

    return take, make


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_changes_in_silence(seed):
    generator, tasks, arrived, cases, outcomes = Generator(seed), Registry(), {}, [], Counter()
    while len(cases) < CASES:
        try:
            annotation, make_value = generator.any(3)
            value = make_value()
        except (pydantic.PydanticUserError, pydantic.ValidationError):
            continue  # pydantic does not take every other library's classes as fields
        cases.append((annotation, value, *define(tasks, len(cases), annotation, value, arrived)))

    with Sandbox(tasks) as box, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LossyValueWarning)
        calls, outputs = {}, {}
        for number, (_, value, take, make) in enumerate(cases):
            try:
                calls[number] = take.bind(value)
                assert take.bind(value) == calls[number]  # later calls may take a short cut
            except InvalidJob:
                outcomes["refused"] += 1
            else:
                outputs[number] = make.bind()
        box.client.enqueue_many(calls.values())
        jobs = dict(zip(outputs, box.client.enqueue_many(outputs.values()), strict=True))
        box.drain()  # which raises if a worker cannot decode what bind accepted
        warned = {word for each in caught for word in str(each.message).partition(",")[0].split()}
        for number, job in jobs.items():
            annotation, value, take, make = cases[number]
            unchanged = anatomy(arrived[number]) == anatomy(value)
            assert unchanged != (take.name in warned), f"{annotation}: sent {value!r}, got {arrived[number]!r}"
            assert make.name in warned or anatomy(box.client.wait(job)) == anatomy(value), f"{annotation}: {value!r}"
            outcomes["unchanged" if unchanged else "warned"] += 1
    assert outcomes["unchanged"] > CASES / 2 and outcomes["warned"] > CASES / 10, outcomes
