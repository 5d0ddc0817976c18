"""The mistakes that newcomers make are each met with the fix."""

from contextlib import nullcontext

import pytest

import towline
from towline._manager.modules import find
from towline.testing import Sandbox

tasks = towline.Registry()


@tasks.task
def add(a: int):
    return a


@tasks.task
def unannotated(ctx, a):
    pass


@tasks.task
def blunder(ctx: towline.Context, how: str):
    if how == "source":
        ctx.begin(nullcontext)
    return {"task": add, "calls": [add.bind(1)], "ref": ctx.client.enqueue(add.bind(1))}[how]


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: add.bind(1).using(countdown=3), "Its options are delay, "),
        (lambda: towline.Registry(acks_late=True), "Its options are .*retry"),
        (lambda: unannotated.bind(1), "annotate ctx as towline.Context"),
        (lambda: find(["nowhere/jobs.py"]), "as in nowhere.jobs$"),
        (lambda: find(["./jobs.py"]), "not a module's name"),
    ],
)
def test_in_the_caller(mistake, fix, monkeypatch):
    monkeypatch.syspath_prepend(".")  # so that what `find` adds is undone
    with pytest.raises(towline.TowlineError, match=fix):
        mistake()


@pytest.mark.parametrize(
    ("how", "fix"),
    [("task", "return task.bind"), ("calls", "to fan out"), ("ref", "its id"), ("source", "towline.django.atomic")],
)
def test_in_a_handler(how, fix):
    with Sandbox(tasks) as box:
        box.client.enqueue(blunder.bind(how))
        with pytest.raises(towline.TowlineError, match=fix):
            box.drain()
