"""A value arrives as it was sent, or its sender is told."""

import dataclasses
import enum
import importlib
import sys
import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from textwrap import dedent
from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
import sqlalchemy as sa
import sqlmodel
from django.utils.functional import SimpleLazyObject, lazy
from sqlalchemy import orm

import towline
from towline import InvalidJob, LossyValueWarning, Registry
from towline.testing import Sandbox

pytestmark = pytest.mark.filterwarnings("error::towline.LossyValueWarning")

ID = UUID(int=7)
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)
lazy_text = lazy(str, str)
T = TypeVar("T")


class Ratio(enum.Enum):
    HALF = 0.5
    PAIR = (1, 2)
    WORD = "word"


class Size(enum.StrEnum):
    BIG = "big"


@dataclasses.dataclass
class Message:
    text: str


@dataclasses.dataclass
class Sms(Message):
    phone: str


@dataclasses.dataclass
class Doubled:
    n: int

    def __post_init__(self):
        self.n *= 2


@dataclasses.dataclass
class Scaled:
    n: int
    factor: dataclasses.InitVar[int] = 1

    def __post_init__(self, factor):
        self.total = self.n * factor

    @cached_property
    def label(self):
        return str(self.total)


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Upload(pydantic.BaseModel):
    body: bytes


class Incomparable(str):
    def __eq__(self, other):
        raise TypeError


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


@attrs.define
class Private:
    _b: int = 0


@attrs.define
class Either:
    id: str | UUID
    ratio: Ratio = Ratio.HALF


class Base(msgspec.Struct, rename="camel", tag=True):
    unit_price: Decimal


class Row(TypedDict):
    id: int


class Charge(pydantic.BaseModel):
    amount: Annotated[int, pydantic.AfterValidator(lambda amount: amount * 100)]


class Change(pydantic.BaseModel, extra="forbid"):
    name: str | None = None
    email: str | None = pydantic.Field(None, alias="eMail")
    status: Literal["on", "off"] = "on"
    tags: list[str] = pydantic.Field(default_factory=list)


class Bigger(Change):
    age: int = 0


class Edit(pydantic.BaseModel):
    changes: dict[str, list[Change]] = {}
    last: Change = pydantic.Field(default_factory=Change)
    anything: Any = None


class Stamped(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid.uuid4)
    note: str = ""


class Partly(pydantic.BaseModel):
    left_out: int = pydantic.Field(0, exclude=True)
    _cache: int = 0


class Loose(pydantic.BaseModel):
    nickname: str | None = None


class Node(pydantic.BaseModel):
    children: list["Node"] = []
    anything: Any = None
    _parent: Any = None

    def model_post_init(self, context):
        for child in self.children:
            child._parent = self


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    weight: float = 1


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = 1


@pydantic.dataclasses.dataclass
class Checked:
    amount: Annotated[int, pydantic.AfterValidator(lambda amount: amount * 100)]
    day: date = date.min


Changes = pydantic.RootModel[list[Change]]


class Table(sqlmodel.SQLModel, registry=sqlmodel.main.registry()):
    pass


class Team(Table, table=True):
    id: int | None = sqlmodel.Field(None, primary_key=True)


class Hero(Table, table=True):
    id: UUID = sqlmodel.Field(primary_key=True)
    born: datetime
    pay: Decimal = Decimal(0)
    size: Size = Size.BIG
    team_id: int | None = sqlmodel.Field(None, foreign_key="team.id")
    team: Team | None = sqlmodel.Relationship()


class Roster(sqlmodel.SQLModel):
    heroes: list[Hero]


class Mapped(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Account(Mapped):
    __tablename__ = "accounts"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


class Club(Mapped):
    __tablename__ = "clubs"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    players: orm.Mapped[list["Player"]] = orm.relationship(back_populates="club", default_factory=list)


class Player(Mapped):
    __tablename__ = "players"
    id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("clubs.id"), primary_key=True)
    club: orm.Mapped[Club] = orm.relationship(back_populates="players", init=False)


@dataclasses.dataclass
class Invoice:
    id: int


Mapped.registry.map_imperatively(Invoice, sa.Table("invoices", Mapped.metadata, sa.Column("id", primary_key=True)))


def with_attribute(value, name, item):
    setattr(value, name, item)
    return value


def echo_of(annotation, tasks, seen=None):
    def echo(value: annotation) -> annotation:
        if seen is not None:
            seen.append(value)
        return value

    return tasks.task(echo)


def travel(annotation, value):
    """What the handler is given, and what its caller gets back."""
    tasks, seen = Registry(strict=True), []
    echo = echo_of(annotation, tasks, seen)
    with Sandbox(tasks) as box:
        job = box.client.enqueue(echo.bind(value))
        box.drain()
        return seen[0], box.client.wait(job)


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (list[Ratio], list(Ratio), ...),
        (Ratio | None, Ratio.PAIR, ...),
        (Ratio | float | UUID, 0.5, ...),
        (Either, Either(ID, Ratio.PAIR), ...),
        (Checked, Checked(5), ...),
        (Cat | Dog, Dog(), ...),
        (Hero, Hero(id=ID, born=NOON, pay=Decimal("1.50"), size=Size.BIG), ...),
        (Roster, Roster(heroes=[Hero(id=ID, born=NOON)]), ...),
        (Stamped, Stamped(), ...),
        (Node, Node(children=[Node()]), "children=[Node(children=[], anything=None)] anything=None"),
        (Scaled, with_attribute(Scaled(2), "label", "2"), ...),
        (Box[int], Box[int](7), ...),
        (Upload, {"body": "abcd"}, Upload(body=b"abcd")),
        (Page[Cat], Page(items=[Cat()]), Page[Cat](items=[Cat()])),
        (Change, with_attribute(Change(), "tags", ["a"]), ...),
        (Decimal, Decimal("NaN"), ...),
        (datetime, datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin")), "2030-10-27 02:30:00+02:00"),
        (UUID, str(ID).upper(), ID),
        (set[UUID], [str(ID), str(ID)], {ID}),
        (dict[int, Ratio], {"1": 0.5}, {1: Ratio.HALF}),
        (Message, {"text": "hi"}, Message("hi")),
        (Doubled, {"n": 1}, "Doubled(n=2)"),
        (Base, {"type": "Base", "unitPrice": "1.5"}, Base(Decimal("1.5"))),
        (Change, {"eMail": "a"}, Change(eMail="a")),
        (dict[str, str], Message("hi"), {"text": "hi"}),
        (float, 1, 1.0),
        (str, ID, str(ID)),
        (str, Size.BIG, "big"),
        (Sequence[int], (1, 2), [1, 2]),
        (str, lazy_text("hello"), "hello"),
        (Any, {lazy_text("key"): [SimpleLazyObject(lambda: "hello")]}, {"key": ["hello"]}),
        (Message, Message(lazy_text("hello")), Message("hello")),
    ],
    ids=lambda each: str(getattr(each, "__name__", type(each).__name__)),
)
def test_a_value_arrives_as_its_declared_type(annotation, sent, expected):
    tasks, seen = Registry(strict=True), []

    @tasks.task
    def take(value: annotation) -> None:
        seen.append(value)

    with Sandbox(tasks) as box:
        box.client.enqueue(take.bind(sent))
        box.drain()
    expected = sent if expected is ... else expected
    if isinstance(expected, str) and annotation is not str:
        assert str(seen[0]) == expected
    else:
        assert type(seen[0]) is type(expected)
        assert seen[0] == expected or repr(seen[0]) == repr(expected)


@pytest.mark.parametrize(
    "value",
    [
        Change(name="new", eMail=None),
        Edit(changes={"a": [Change(), Change(status="on")]}),
        Edit(last=Change(name=None)),
        Changes([Change(name="new")]),
        Hero(id=ID, born=NOON),
    ],
    ids=range(5),
)
def test_a_field_that_was_never_set_stays_unset(value):
    for arrived in travel(type(value), value):
        assert arrived.model_dump() == value.model_dump()
        assert arrived.model_dump(exclude_unset=True) == value.model_dump(exclude_unset=True)


def test_an_unset_field_keeps_a_value_that_a_reader_could_not_make_again():
    change, stamped = Change(), Stamped()
    change.tags.append("added")
    assert echo_of(Change, Registry()).bind(change).args == {"value": {"tags": ["added"]}}
    assert echo_of(Stamped, Registry()).bind(stamped).args == {"value": {"id": str(stamped.id)}}
    assert echo_of(Cat | Dog, Registry()).bind(Dog()).args == {"value": {"kind": "dog"}}


def test_a_model_that_arrives_as_a_dict_keeps_every_key():
    assert echo_of(dict, Registry()).bind(Loose()).args == {"value": {"nickname": None}}
    with pytest.warns(LossyValueWarning):
        assert echo_of(Any, Registry()).bind(Loose()).args == {"value": {"nickname": None}}
        assert echo_of(Edit, Registry()).bind(Edit(anything=Loose())).args["value"]["anything"] == {"nickname": None}


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Message, Sms("hi", "555"), "value would arrive as Message, not Sms; annotate it as Sms"),
        (list[Message], [Message("hi"), Sms("hi", "555")], r"value\[1\] would arrive as Message"),
        (Edit, Edit(last=Bigger(age=3)), r"value\.last would arrive as Change, not Bigger"),
        (Charge, Charge(amount=5), r"value\.amount would arrive with another value"),
        (dict[str, Doubled], {"a": Doubled(1)}, r"value\.a\.n would arrive with another value"),
        (Private, Private(5), r"value\._b would arrive with another value"),
        (Partly, Partly(left_out=1), r"value\.left_out would arrive with another value"),
        (Partly, with_attribute(Partly(), "_cache", 1), r"value\._cache is not stored"),
        (Hero, Hero(id=ID, born=NOON, team=Team()), r"value\.team is not stored"),
        (defaultdict[str, list[int]], defaultdict(list), r"value\.default_factory is not stored"),
        (Change | Loose, Loose(), r"value\.nickname was never set"),
        (str | UUID, str(ID), "as UUID, not str; the members of its union share a JSON form"),
        (Ratio | float, Ratio.HALF, "as float, not Ratio; the members of its union share a JSON form"),
        (Edit, Edit(anything=Decimal(1)), r"value\.anything would arrive as str, not Decimal"),
        (Message, {"text": "hi", "phone": "555"}, r"value\.phone would be dropped"),
        (Loose, {"nick": "al"}, r"value\.nick would be dropped"),
        (Row, {"id": 1, "more": 2}, r"value\.more would be dropped"),
        (float, 2**53 + 1, "as float, not int"),
        (str, b"abc", "as str, not bytes"),
        (Any, Decimal(1), "value would arrive as str, not Decimal; annotate it"),
        (dict[str, Any], {"a": [b"x"]}, r"value\.a\[0\] would arrive as str, not bytes"),
        (dict, {1: "a"}, r"the key of value\[1\] would arrive as str, not int"),
        (Any, (1, 2), "as list, not tuple"),
        (dict[str, str] | Any, Message("hi"), "as dict, not Message"),
        (Any, Size.BIG, "as str, not Size"),
        (bytes, "abcd", "as bytes, not str; a string is read as base64"),
        (Scaled, Scaled(2, 3), r"value\.total is not stored"),
        (Message, with_attribute(Message("hi"), "urgent", True), r"value\.urgent is not stored"),
        (Node, Node(children=[Node(), Node()], anything=b"x"), r"value\.anything would arrive as str, not bytes"),
        (tuple[Incomparable, Any], (Incomparable("a"), b"x"), r"value\[1\] would arrive as str, not bytes"),
        (Page[Message], Page(items=[Sms("hi", "555")]), r"value\.items\[0\] would arrive as Message"),
        (Any, [Account(1)], r"value\[0\] would arrive as dict, not Account; SQLAlchemy maps .* pass its primary key"),
        (dict[Ratio, int], {Ratio.HALF: 1}, "as str, not Ratio; .*all strings or all integers, so use its name"),
        (Any, {Ratio.WORD: 1}, "as str, not Ratio; .*all strings or all integers, so use its name"),
        (Any, {Size.BIG: 1}, "as str, not Size; annotate it"),
    ],
    ids=range(35),
)
def test_a_change_warns_once_and_is_refused_when_strict(annotation, value, message):
    with pytest.raises(InvalidJob, match=message):
        echo_of(annotation, Registry(strict=True)).bind(value)
    echo = echo_of(annotation, Registry("shop"))
    for _ in range(2):  # a filter that makes it an error refuses every call
        with pytest.raises(LossyValueWarning):
            echo.bind(value)
    with pytest.warns(LossyValueWarning, match=f"shop.echo, .*{message}") as caught:
        assert echo.bind(value) == echo.bind(value)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("annotation", [[int], (int, str), 5, "the ids"], ids=str)
def test_an_annotation_that_is_no_type_means_plain_json(annotation):
    assert travel(annotation, [1]) == ([1], [1])


def test_each_parameter_has_its_own_warning():
    @Registry().task
    def take(first, second, **rest): ...

    with pytest.warns(LossyValueWarning) as caught:
        for name in "ab":
            take.bind(b"", b"", **{name: b""})
    assert [str(each.message).split()[5] for each in caught] == ["first", "second", "a"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, "7"),
        (int, True),
        (str, None),
        (Literal["a", 1], "b"),
        (list[int], [1, "2"]),
        (dict[str, list[str]], {"a": [None]}),
        (Annotated[int, msgspec.Meta(gt=0)], 0),
        (UUID, "seven"),
        (Message, {}),
        (Change, Bigger(age=3)),
    ],
    ids=range(10),
)
def test_what_a_worker_could_not_decode_is_always_refused(annotation, value):
    echo = echo_of(annotation, Registry())
    for _ in range(2):  # only the first has to make a decoder
        with pytest.raises(InvalidJob, match="the argument 'value' does not fit echo"):
            echo.bind(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(Account, Account(1)), (list[Account] | None, [Account(1)]), (Account, {"id": 1}), (Invoice, Invoice(1))],
    ids=range(4),
)
def test_an_object_that_sqlalchemy_maps_is_refused_with_the_cure(annotation, value):
    with pytest.raises(InvalidJob, match=r"SQLAlchemy maps .* pass its primary key"):
        echo_of(annotation, Registry()).bind(value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (Message, Sms("hi", "555"), {"text": "hi", "phone": "555"}),
        (int, "seven", "seven"),
        (dict[str], {"a": 1}, {"a": 1}),  # it lacks the values' type
        (Loose, Loose.model_construct(nickname=ID), {"nickname": str(ID)}),
    ],
    ids=range(4),
)
def test_an_output_never_fails_its_job_over_a_warning(annotation, value, stored, caplog):
    tasks = Registry(strict=True)

    @tasks.task
    def make() -> annotation:
        return value

    with Sandbox(tasks) as box:
        jobs = [box.client.enqueue(make.bind()) for _ in range(2)]
        box.drain()
        assert [box.client.get(job).output for job in jobs] == [stored, stored]
    assert caplog.text.count("LossyValueWarning: from make") == (annotation is not Loose)


def test_values_cross_each_store_and_a_result_from_outside_is_checked(client):
    tasks = Registry(strict=True)
    echo, message = echo_of(Change, tasks), echo_of(Message, Registry("other"))
    job, waiting = client.enqueue(echo.bind(Change(name="new"))), client.enqueue(message.bind(Message("")), delay=60)
    towline.Worker(client, tasks).run(burst=True)
    assert client.wait(job).model_fields_set == {"name"}
    with pytest.warns(LossyValueWarning, match="from other.echo, output would arrive as Message, not Sms"):
        client.complete(waiting, Sms("hi", "555"))
    assert client.wait(waiting) == Message("hi")


def test_json_that_decoded_without_its_type_still_decodes():
    tasks, seen = Registry(), []

    @tasks.task
    def take(ratio: Ratio, either: Either, hero: Hero, change: Change) -> None:
        seen.extend([ratio, either, hero.born, change.model_fields_set])

    full = {"name": None, "email": None, "status": "on", "tags": []}
    with Sandbox(tasks) as box:
        box.client.enqueue(towline.call("take", {"ratio": 3, "either": {}, "hero": {"born": "?"}, "change": full}))
        box.drain()
    assert seen == [3, {}, "?", set(full)]


JOBS = """
    from __future__ import annotations

    import typing
    from dataclasses import dataclass
    from uuid import UUID

    import towline

    if typing.TYPE_CHECKING:
        import decimal as numbers
        from datetime import date

        from no_such_package import Stub

        from .models import Parcel, User

    tasks, seen = towline.Registry(strict=True), []

    @dataclass
    class Line:
        day: date

    @tasks.task
    def take(price: numbers.Decimal = None, parcel: Parcel = None, lines: list[Line] = ()) -> list[date]:
        seen.extend([price, parcel, lines])
        return [line.day for line in lines]

    @tasks.task
    def loose(user: User, stub: Stub, id: UUID) -> None:
        seen.extend([user, stub, id])

    EARLY = take.bind(parcel=None)
"""
MODELS = """
    from dataclasses import dataclass

    from .jobs import EARLY

    @dataclass
    class Parcel:
        grams: int

    class User: ...
"""


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """A module whose imports for type checkers would close a circle."""
    package = tmp_path / f"app_{uuid.uuid4().hex}"
    package.mkdir()
    for name, text in {"__init__": "", "jobs": JOBS, "models": MODELS}.items():
        (package / f"{name}.py").write_text(dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(f"{package.name}.jobs")


def test_a_name_for_type_checkers_is_imported_when_a_value_needs_it(jobs):
    assert f"{jobs.__package__}.models" not in sys.modules
    with Sandbox(jobs.tasks) as box:
        job = box.client.enqueue(jobs.take.bind(Decimal("1.5"), {"grams": 2}, [jobs.Line(date.max)]))
        box.drain()
        assert box.client.wait(job) == [date.max]
    assert jobs.seen == [Decimal("1.5"), sys.modules[f"{jobs.__package__}.models"].Parcel(2), [jobs.Line(date.max)]]


def test_a_name_for_type_checkers_that_is_of_no_use_costs_just_its_own_parameter(jobs):
    with Sandbox(jobs.tasks) as box:
        box.client.enqueue(jobs.loose.bind({"id": 1}, [1], ID))
        box.drain()
    assert jobs.seen == [{"id": 1}, [1], ID]
    with pytest.raises(InvalidJob, match="stub would arrive as str, not Decimal"):
        jobs.loose.bind({}, Decimal(1), ID)


def test_a_mapped_object_that_leads_back_to_itself_is_refused_with_the_cure():
    with pytest.raises(InvalidJob, match=r"value\[0\]: SQLAlchemy maps .* pass its primary key"):
        travel(Any, [Club(1, [Player(1)])])
