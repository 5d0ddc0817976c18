from __future__ import annotations

import copy
import functools
import gc
import inspect
import math
import pickle
import sqlite3
import weakref
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING
from uuid import UUID

import pytest

import towline
from towline import Call, ConfigError, Context, InvalidJob, JobFailed, Limit, Rate, Registry, Retry
from towline._tasks.settings import Settings
from towline.testing import Sandbox

if TYPE_CHECKING:
    from towline import AsyncContext

ID = UUID(int=7)
shop, seen = Registry("shop"), []


@shop.task
def ship(order: int, /, to: Address | None = None, *, fast: bool = False) -> Address:
    """Send it."""
    seen.append((order, to, fast))
    return to


EARLY = ship.bind(1)


@dataclass
class Address:
    id: UUID


def run(tasks, call):
    with Sandbox(tasks) as box:
        job = box.client.enqueue(call)
        box.drain(raise_errors=False)
        return box.client.wait(job)


def test_a_task_is_still_the_function():
    assert ship(1, Address(ID)) == Address(ID)
    assert (ship.__name__, ship.__qualname__, ship.__doc__, ship.__module__) == ("ship", "ship", "Send it.", __name__)
    assert list(inspect.signature(ship).parameters) == ["order", "to", "fast"]
    assert copy.deepcopy(ship) is pickle.loads(pickle.dumps(ship)) is ship


def test_public_classes_show_only_their_promised_names():
    def names(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert names(ship) == {"name", "bind"}
    assert names(EARLY) == {"task", "args", "using", "after", "otherwise"}
    assert names(shop) == {"name", "task", "batch", "resource", "cron", "every"}


def test_bind_stores_only_what_was_passed():
    assert (EARLY.task, EARLY.args) == ("shop.ship", {"order": 1})
    run(shop, EARLY)
    assert seen[-1] == (1, None, False)


def test_a_class_may_be_defined_after_the_task_was_first_bound():
    assert run(shop, ship.bind(1, Address(ID), fast=True)) == Address(ID)
    assert seen[-1] == (1, Address(ID), True)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing 'order'"),
        ((1, None, True), {}, "takes 2 by position, but got 3"),
        ((1, None), {"to": None}, "'to' is given twice"),
        ((), {"order": 1}, "'order' can only be given by position"),
        ((1,), {"fats": True}, "unknown 'fats'. Did you mean 'fast'"),
    ],
)
def test_bind_checks_the_signature(args, kwargs, message):
    with pytest.raises(TypeError, match=message) as caught:
        ship.bind(*args, **kwargs)
    assert isinstance(caught.value, InvalidJob)


def test_bind_encodes_at_once():
    task = Registry().task(lambda items: items, name="echo")
    items = [1]
    call = task.bind(items)
    items.append(math.nan)
    assert call.args == {"items": [1]}
    with pytest.raises(InvalidJob, match=r"echo's args\.items\[1\]"):
        task.bind(items)


def test_positional_defaults_and_extra_keywords_work():
    tasks = Registry()

    @tasks.task
    def tag(ctx: Context, first: int = 1, /, self: int = 2, **rest: UUID):
        return [ctx.task, first, self, rest == {"owner": ID}]

    assert run(tasks, tag.bind(self=3, owner=ID)) == ["tag", 1, 3, True]
    for name in "first", "ctx":
        with pytest.raises(InvalidJob, match=name):
            tag.bind(**{name: ID})


def test_a_default_of_none_admits_none():
    tasks = Registry()

    @tasks.task
    def old_style(limit: int = None):  # noqa: RUF013
        return limit

    assert run(tasks, old_style.bind(None)) is None


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "missing 'order'"),
        ({"order": 1, "quick": True}, "unknown 'quick'"),
        ({"order": "1"}, "'order' does not fit shop.ship: Expected `int`, got `str`"),
        ({"order": 1, "to": {"id": "x"}}, "Invalid UUID - at `to.id`"),
    ],
    ids=range(4),
)
def test_arguments_that_no_longer_fit_say_why(args, message):
    with pytest.raises(JobFailed, match=f"InvalidJob: .*{message}"):
        run(shop, towline.call("shop.ship", args))


@pytest.mark.parametrize("text", ["[1]", "{", '{"order":1,"to":' + "[" * 100_000], ids=range(3))
def test_damaged_arguments_say_so(text, tmp_path):
    with towline.Client(f"sqlite:///{tmp_path}/jobs.db") as client:
        job = client.enqueue(EARLY)
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as db, db:
            db.execute("UPDATE towline_jobs SET args = ?", [text])
        towline.Worker(client, shop).run(burst=True)
        assert "not a JSON object" in client.get(job).error.message


def test_local_classes_are_found_after_their_function_has_returned():
    tasks = Registry()

    def define():
        @dataclass
        class Inner:
            id: UUID

        @tasks.task
        def echo(value: Outer) -> Outer:
            return value

        @dataclass
        class Outer:
            inner: list[Inner]

        return echo, Outer([Inner(ID)])

    echo, value = define()
    assert run(tasks, echo.bind(value)) == value


def test_a_local_task_does_not_keep_its_surroundings_alive():
    def define():
        neighbour = Address(ID)

        @Registry().task
        def work(to: Address): ...

        return work, weakref.ref(neighbour)

    work, neighbour = define()
    gc.collect()
    assert neighbour() is None
    assert work.name == "work"


@pytest.mark.parametrize("returns", ["Address", "Call[Address]", "Address | Call[Address]", "Call[Address] | None"])
def test_the_output_is_decoded_through_calls(returns):
    def step(output):
        return output

    step.__annotations__["return"] = returns
    tasks = Registry()
    task = tasks.task(step)
    assert run(tasks, task.bind({"id": str(ID)})) == Address(ID)
    assert run(tasks, task.bind(None)) is None
    with pytest.warns(towline.LossyValueWarning), pytest.raises(InvalidJob, match="return annotation of step"):
        run(tasks, task.bind(3))


def test_an_output_that_the_annotation_does_not_describe_is_plain():
    def onward() -> Call:
        return [1]

    def nothing() -> None:
        return [1]

    tasks = Registry()
    assert [run(tasks, tasks.task(fn).bind()) for fn in (onward, nothing)] == [[1], [1]]


def test_the_context_is_recognised_though_imported_for_type_checkers_only():
    tasks = Registry()

    def logged(fn):
        return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))

    @tasks.task
    @logged
    async def work(ctx: AsyncContext, n: int):
        return [type(ctx).__name__, n]

    assert run(tasks, work.bind(1)) == ["AsyncContext", 1]


def starred(*items): ...
def plain_with_async(ctx: AsyncContext): ...
async def async_with_plain(ctx: Context): ...
def context_second(n: int, ctx: Context): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (starred, r"takes \*items"),
        (plain_with_async, r"annotate ctx as towline\.Context"),
        (async_with_plain, r"annotate ctx as towline\.AsyncContext"),
        (context_second, "first, positional parameter"),
        (generator, "is a generator"),
        (ship, "already a task"),
        ("ship", "name="),
        (lambda: None, "no name of its own"),
    ],
)
def test_what_cannot_be_a_task_is_refused(fn, message):
    with pytest.raises(ConfigError, match=message):
        Registry().task(fn)


def send(tenant: str = "house", n: int = 0): ...


def test_names_and_aliases_are_unique_in_a_registry():
    tasks = Registry("mail")
    task = tasks.task(name="post", aliases=["old", "old", "post"])(send)
    assert task.name == "post"
    assert run(tasks, towline.call("old")) is None
    for options in {"name": "post"}, {"name": "old"}, {"aliases": ["post"]}:
        with pytest.raises(ConfigError, match="two tasks are called"):
            tasks.task(send, **options)
    assert tasks.task(send).name == "mail.send"


def test_settings_resolve_from_task_to_registry_to_worker_to_library():
    tasks = Registry(timeout=5, lease=timedelta(minutes=1), limit=Limit(1), queue="mail", priority=1)
    task = tasks.task(send, timeout=None, limit=None, priority=2)
    assert task._settings({"timeout": 9, "lease": 9, "keep": math.inf}) == Settings(lease=60, keep=math.inf)
    assert task._flow({"limit": Limit(2)}) is None
    assert task.bind() == towline.call("send", queue="mail", priority=2)
    assert ship._settings({}) == Settings(Retry(), None, 30, 7 * 86_400, False, limit=(), rate=(), fair_by=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timout": 1}, "Did you mean 'timeout'"),
        ({"alias": ["a"]}, "Did you mean 'aliases'"),
        ({"aliases": "old"}, "list of names"),
        ({"retry": 3}, "must be a Retry"),
        ({"timeout": 0}, "more than zero"),
        ({"lease": math.inf}, "finite"),
        ({"keep": -1}, "zero or more"),
        ({"process": 1}, "True or False"),
        ({"limit": 5}, "must be a Limit"),
        ({"rate": Limit(5)}, "must be a Rate"),
        ({"queue": ""}, "non-empty"),
        ({"priority": 101}, "-100 to 100"),
        ({"fair_by": "tenat"}, "Did you mean 'tenant'"),
        ({"limit": Limit(1, per="user")}, "names the argument 'user'"),
        ({"rate": Rate(1, per="user")}, "names the argument 'user'"),
    ],
)
def test_bad_options_are_refused_at_definition(options, message):
    tasks = Registry()
    with pytest.raises(ConfigError, match=message):
        tasks.task(**options)(send)
    assert tasks.task(send).name == "send"  # the refused one did not take the name


def test_a_default_that_names_no_parameter_names_the_task():
    with pytest.raises(ConfigError, match="fair_by of the task send"):
        Registry(fair_by="user").task(send)
    tasks = Registry()
    tasks.task(send)
    with Sandbox() as box, pytest.raises(ConfigError, match="fair_by of the task send"):
        towline.Worker(box.client, tasks, fair_by="user").run(burst=True)


def test_flow_control_labels_the_step_and_stores_its_arguments():
    task = Registry().task(send, limit=Limit(1, per="tenant", ordered=True))
    implied, given, other = task.bind()._step, task.bind("house", 1)._step, task.bind("guest")._step
    assert implied.args == '{"tenant":"house"}'
    assert (implied.part, implied.gate) == (given.part, given.gate) == task._flow({}).partition_for(implied.args)
    assert other.gate not in (None, implied.gate)


def test_resources_are_generators_that_need_no_arguments():
    async def opened():
        yield

    def needy(url):
        yield

    tasks = Registry()
    assert [type(tasks.resource(fn)) for fn in (generator, opened)] == [towline.Resource] * 2
    for bad in send, needy:
        with pytest.raises(ConfigError, match=f"the resource {bad.__name__}"):
            tasks.resource(bad)
