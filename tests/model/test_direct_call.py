"""Calling a task that takes `ctx` as a plain function."""

from types import SimpleNamespace

import pytest

import towline

tasks = towline.Registry()
ADVICE = "takes a context, which only a worker can make. In a test, run it in a sandbox"


@tasks.task
def plain(ctx: towline.Context, number: int) -> int:
    return ctx.attempt + number


@tasks.task
async def awaited(ctx: towline.AsyncContext, number: int = 1) -> int:
    return ctx.attempt + number


@pytest.mark.parametrize("call", [lambda: plain(7), lambda: plain(number=7), awaited])
def test_leaving_it_out_points_to_the_sandbox(call):
    with pytest.raises(TypeError, match=f"missing 1 required.*{ADVICE}"):
        call()


async def test_so_does_something_that_was_taken_for_it():
    with pytest.raises(AttributeError, match=ADVICE):
        plain(None, 7)
    with pytest.raises(AttributeError, match=ADVICE):
        await awaited(7)


async def test_a_stand_in_still_works_and_its_errors_are_its_own():
    ctx = SimpleNamespace(attempt=1)
    assert plain(ctx, 7) == await awaited(ctx, 7) == 8
    with pytest.raises(TypeError, match=r"'int' and 'str'$"):
        plain(ctx, "7")
