"""Users' code for type checkers to read. They must object to each line marked `rejected`, and to no other."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, assert_type

import towline
from towline import AsyncContext, Call, Context

tasks = towline.Registry("shop", timeout=30, queue="shop")
towline.Registry(timeout="long")  # rejected


@dataclass
class Receipt:
    total: int


@tasks.task
def ship(order: int, *, fast: bool = False) -> Receipt:
    return Receipt(order)


@tasks.task(retry=towline.Retry(max_attempts=5), name="pack", aliases=["wrap"])
def pack(order: int) -> Call[Receipt]:
    return ship.bind(order)


@tasks.task
def route(order: int) -> Receipt | Call[Receipt]:
    return ship.bind(order)


@tasks.task(timeout=None)
def ship_in(ctx: Context, order: int) -> Receipt:
    return Receipt(order)


@tasks.task
def pack_in(ctx: Context, order: int) -> Call[Receipt]:
    return ship.bind(order)


@tasks.task
def route_in(ctx: Context, order: int) -> Receipt | Call[Receipt]:
    return ship.bind(order)


@tasks.task
async def aship(order: int) -> Receipt:
    return Receipt(order)


@tasks.task
async def apack(order: int) -> Call[Receipt]:
    return ship.bind(order)


@tasks.task()
async def aroute(order: int) -> Receipt | Call[Receipt]:
    return ship.bind(order)


@tasks.task
async def aship_in(ctx: AsyncContext, order: int) -> Receipt:
    return Receipt(order)


@tasks.task(limit=towline.Limit(1, per="order"))
async def apack_in(ctx: AsyncContext, order: int) -> Call[Receipt]:
    return ship.bind(order)


@tasks.task
async def aroute_in(ctx: AsyncContext, order: int) -> Receipt | Call[Receipt]:
    return ship.bind(order)


@tasks.task
def tidy() -> None: ...


@tasks.task
async def maybe(order: int) -> Call[Receipt] | None:
    return None


@tasks.task
def note(anything: object, extra: dict[str, Any]) -> None: ...


assert_type(ship.bind(7, fast=True), Call[Receipt])
assert_type(pack.bind(order=7), Call[Receipt])
assert_type(route.bind(7), Call[Receipt])
assert_type(ship_in.bind(7), Call[Receipt])
assert_type(pack_in.bind(order=7), Call[Receipt])
assert_type(route_in.bind(7), Call[Receipt])
assert_type(aship.bind(7), Call[Receipt])
assert_type(apack.bind(7), Call[Receipt])
assert_type(aroute.bind(7), Call[Receipt])
assert_type(aship_in.bind(7), Call[Receipt])
assert_type(apack_in.bind(7), Call[Receipt])
assert_type(aroute_in.bind(7), Call[Receipt])
assert_type(tidy.bind(), Call[None])
assert_type(maybe.bind(7), Call[Receipt | None])
assert_type(ship.bind(7).using(delay=1).after(1, tidy.bind()).otherwise(tidy.bind()), Call[Receipt])
assert_type(towline.call("ship", {"order": 7}, queue="shop"), Call[Any])
note.bind("its first parameter is not taken for a context", {})
as_declared: towline.Task[[int], Receipt] = route_in

ship.bind("7")  # rejected
ship.bind(7, True)  # rejected
pack.bind()  # rejected
route_in.bind(7, 8)  # rejected
aship.bind(ordre=7)  # rejected
aroute_in.bind("7")  # rejected
ship.bind(7).using(dealy=1)  # rejected
ship.bind(7).using(key_until="done")  # rejected
ship.bind(7).after(ship)  # rejected
tasks.task(timout=1)  # rejected

tasks.cron("@daily", tidy.bind(), tz="Europe/Berlin")
tasks.every(30, tidy)  # rejected


async def called_directly(ctx: Context, actx: AsyncContext) -> None:
    assert_type(ship(7), Receipt)
    assert_type(pack_in(ctx, 7), Call[Receipt])
    assert_type(await aship_in(actx, 7), Receipt)
    ship("7")  # rejected
    ship_in(7)  # rejected


@tasks.resource
def printer() -> Iterator[Receipt]:
    yield Receipt(0)


@tasks.resource
async def gateway() -> AsyncIterator[str]:
    yield ""


class Tenant(towline.Middleware[int]):
    def handler(self, ctx: Context) -> Iterator[int]:
        yield 1

    @contextmanager
    def complete(self, ctx: Context, tx: object) -> Iterator[None]:
        yield


class Tracing(towline.Middleware):
    async def handler(self, ctx: AsyncContext) -> AsyncIterator[None]:
        yield


towline.Registry(middleware=[Tenant(), Tracing()])
towline.Registry(middleware=[Tenant])  # rejected
