"""Defining a batch task, and binding its items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypedDict

import msgspec
import pydantic
import pytest

import towline
from towline import ConfigError, Limit, Rate
from towline.testing import Sandbox

early = towline.Registry(strict=True)


@early.batch(per="day", wait=0)
def before_its_class(docs: Sequence[Later]) -> list[Later | ValueError] | None:
    return list(docs)


@dataclass
class Later:
    day: date


class Model(pydantic.BaseModel):
    tenant_id: int = pydantic.Field(7, alias="tenantId")
    tokens: int = 60


class Struct(msgspec.Struct, rename="camel", omit_defaults=True):
    tenant_id: int = 7
    tokens: int = 60


class Typed(TypedDict):
    tenant_id: int


def test_items_and_outputs_are_typed_though_their_class_is_defined_later():
    with Sandbox(early, eager=True) as box:
        job = box.client.enqueue(before_its_class.bind(item := Later(date(2030, 1, 2))))
        assert box.client.wait(job) == item
        assert box.client.get(job).args == {"item": {"day": "2030-01-02"}}
    with pytest.raises(towline.InvalidJob, match=r"does not fit.*bind one item for each job"):
        before_its_class.bind([item])


@pytest.mark.parametrize(
    "items",
    [[Model(), Model(tenantId=8, tokens=1), Model(tenantId=7, tokens=40)], [Struct(), Struct(8, 1), Struct(7, 40)]],
    ids=["pydantic", "msgspec"],
)
def test_a_field_that_is_renamed_or_left_to_its_default_is_still_read(items):
    tasks, calls = towline.Registry(strict=True), []

    def work(items):
        calls.append([item.tokens for item in items])

    work.__annotations__ = {"items": list[type(items[0])]}
    task = tasks.batch(work, wait=0, per="tenant_id", rate=Rate(100, 60, cost="tokens"))
    with Sandbox(tasks) as box:
        box.client.enqueue_many(map(task.bind, items))
        box.drain()
    assert calls == [[60, 40]]


def typed(items: list[Typed]): ...
def numbers(items: list[int]): ...
def not_a_list(item: Typed): ...
def two(items: list[int], model: str): ...
def one_jobs_context(ctx: towline.Context, items: list[int]): ...
async def blocking_context(ctx: towline.BatchContext, items: list[int]): ...


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (typed, {"at_most_once": True}, "cannot run at most once"),
        (typed, {"limit": Limit(1, ordered=True)}, "cannot have an ordered limit"),
        (typed, {"per": "tenant"}, "names the field 'tenant'.*Did you mean 'tenant_id'"),
        (typed, {"rate": Rate(5, cost="tokens")}, "names the field 'tokens'"),
        (numbers, {"fair_by": "tenant"}, "name fields of a dataclass"),
        (typed, {"size": 0}, "the size of the batch task typed"),
        (typed, {"size": 10_001}, "at most 10,000"),
        (typed, {"wait": -1}, "the wait of the batch task"),
        (typed, {"wait": float("inf")}, "must be finite"),
        (typed, {"sise": 5}, "Did you mean 'size'"),
        (not_a_list, {}, r"annotate item as list\[...\]"),
        (two, {}, "must take one list of items"),
        (one_jobs_context, {}, "annotate ctx as towline.BatchContext"),
        (blocking_context, {}, "annotate ctx as towline.AsyncBatchContext"),
    ],
)
def test_a_mistake_in_the_definition_is_named(function, options, message):
    with pytest.raises(ConfigError, match=message):
        towline.Registry().batch(function, **options)


def test_an_ordinary_task_is_not_given_a_batchs_context():
    with pytest.raises(ConfigError, match=r"annotate ctx as towline\.AsyncContext"):

        @towline.Registry().task
        async def work(ctx: towline.AsyncBatchContext): ...


def test_a_workers_default_cannot_make_a_batch_run_at_most_once():
    with pytest.raises(ConfigError, match="cannot run at most once"):
        towline.Worker(towline.Client("sqlite:///:memory:"), early, at_most_once=True).run(burst=True)
