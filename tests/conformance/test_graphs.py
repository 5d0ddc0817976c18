"""A graph of calls costs work in proportion to its size, whatever its shape."""

import math

import pytest

from tests.support.counting import calls
from towline import Client, InvalidJob, Registry, call

pytestmark = pytest.mark.long


def diamonds(depth, *, keyed=True):
    """Two calls a level, each after both of the level before."""
    level = []
    for number in range(depth):
        level = [call("stage", key=f"{depth}.{number}.{side}" if keyed else None).after(*level) for side in (0, 1)]
    return call("last").after(*level)


def repeat(times, grow):
    grown = call("first")
    for number in range(1, times + 1):
        grown = grow(grown, number)
    return grown


SHAPES = {
    "diamonds": diamonds,
    "repeated after": lambda size: repeat(size, lambda grown, number: grown.after(number)),
    "nested after": lambda size: repeat(size, lambda grown, _: call("next").after(grown)),
    "repeated otherwise": lambda size: repeat(size, lambda grown, _: grown.otherwise(call("next"))),
    "nested otherwise": lambda size: repeat(size, lambda grown, _: call("next").otherwise(grown)),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_building_comparing_and_printing_are_linear(shape):
    def use(size):
        one, other = shape(size), shape(size)
        assert one == other and hash(one) == hash(other) and len(repr(one)) < 2000

    assert calls(lambda: use(1200)) < 5 * calls(lambda: use(300))


def test_calls_that_differ_only_deep_inside_are_unequal():
    assert call("a").after(call("b").after(1)) != call("a").after(call("b").after(2))
    assert call("a").after(1) != call("a").after(1, 2)
    assert call("a").otherwise(call("b", {"n": 1})) != call("a").otherwise(call("b", {"n": 2}))


@pytest.mark.parametrize("shape", ["diamonds", "nested after", "repeated otherwise", "nested otherwise"])
def test_a_graph_that_is_too_deep_is_invalid(shape):
    deep = SHAPES[shape](2000)
    with Client("sqlite:///:memory:") as client:
        with pytest.raises(InvalidJob, match="nested more than 50 deep"):
            client.enqueue(deep)
        assert client.enqueue(SHAPES[shape](50)).created
    with pytest.raises(InvalidJob, match="nested more than 50 deep"):
        Registry().every(60, deep)


@pytest.mark.parametrize("make", [lambda: diamonds(40, keyed=False), lambda: call("first").otherwise(diamonds(40))])
def test_a_graph_that_would_multiply_is_invalid(make):
    with Client("sqlite:///:memory:") as client, pytest.raises(InvalidJob, match="over 1,000,000 extra copies"):
        client.enqueue(make())


def test_keyed_diamonds_are_enqueued_once_each(client):
    small, large = (calls(lambda depth=depth: client.enqueue(diamonds(depth))) for depth in (10, 40))
    assert large < 6 * small
    assert (client.stats()["pending"], client.stats()["blocked"]) == (4, 21 + 81 - 4)


def test_the_cycle_check_does_not_walk_a_large_graph_on_one_side(client):
    def cost(width):
        root, job = (client.enqueue(call(name), delay=math.inf) for name in ("root", "job"))
        client.enqueue(call("waiter").after(job))
        large = client.enqueue(call("top").after(*[call("middle").after(root)] * width))
        return calls(lambda: client.complete(job, call("next").after(large), expect="job"), "edges")

    assert 0 < cost(100) <= cost(2)


@pytest.mark.parametrize(("above", "below"), [(0, 6), (6, 0), (4, 5)])
def test_a_cycle_is_found_past_other_jobs_on_either_side(client, above, below):
    def bystanders(count):
        return [call("other").after(call("leaf"))] * count

    last = job = client.enqueue(call("job"), delay=math.inf)
    for _ in range(5):
        client.enqueue_many([call("waiter").after(last)] * above)
        last = client.enqueue(call("link").after(*bystanders(below), last, *bystanders(below)))
    with pytest.raises(InvalidJob, match="would wait on itself"):
        client.complete(job, call("next").after(last), expect="job")
