"""Users' code for type checkers to read. They must object to each line marked `rejected`, and to no other."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import assert_type

from definitions import Receipt, Tenant, apack_in, gateway, printer, route, ship

import towline


class Session: ...


def session() -> AbstractContextManager[Session]:
    raise NotImplementedError


def async_session() -> AbstractAsyncContextManager[Session]:
    raise NotImplementedError


def produce(client: towline.Client) -> None:
    assert_type(client.wait(client.enqueue(route.bind(7), delay=1)), Receipt)
    assert_type(client.enqueue(ship.bind(7)), towline.JobRef[Receipt])
    ship.bind(8).after(client.enqueue(ship.bind(7)), client.get(1))
    client.enqueue(ship)  # rejected
    client.enqueue(ship.bind(7), priority="high")  # rejected


async def produce_async(client: towline.AsyncClient) -> None:
    assert_type(await client.wait(await client.enqueue(apack_in.bind(7)), timeout=60), Receipt)


def handle(ctx: towline.Context) -> None:
    for output in ctx.outputs(route):
        assert_type(output, Receipt)
    assert_type(ctx.get(printer), Receipt)
    assert_type(ctx.get(Tenant()), int)
    with ctx.prepare(session) as db:
        assert_type(db, Session)
    assert_type(ctx.begin(session), Session)


async def handle_async(ctx: towline.AsyncContext) -> None:
    assert_type(ctx.get(gateway), str)
    async with ctx.prepare(async_session) as db:
        assert_type(db, Session)
    assert_type(await ctx.begin(async_session), Session)
