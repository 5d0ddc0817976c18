"""The HTTP side, with the worker in its lifespan."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import towline

from . import jobs
from .database import URL, Order, Session, client, telemetry


@asynccontextmanager
async def database(url: str) -> AsyncIterator[None]:
    engine = create_async_engine(url)
    try:
        Session.configure(bind=engine)
        yield
    finally:
        await engine.dispose()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with database(URL), client, towline.Worker(client, jobs.tasks, listeners=[telemetry]):
        yield


app = FastAPI(title="Shop", lifespan=lifespan)


class NewOrder(BaseModel):
    item: str = Field(max_length=100)
    cents: int = Field(gt=0, lt=2**31)
    card: str = Field(default="visa", max_length=100)


class OrderView(BaseModel, from_attributes=True):
    id: int
    item: str
    status: str
    job_id: int


@app.post("/orders", status_code=201)
async def place(new: NewOrder) -> OrderView:
    async with Session.begin() as db:
        order = Order(item=new.item, cents=new.cents)
        db.add(order)
        await db.flush()
        bill = jobs.Bill(order_id=order.id, card=new.card, cents=new.cents)
        order.job_id = (await client.enqueue(jobs.checkout(bill), tx=db)).id  # exists only if the order does
    return OrderView.model_validate(order)


@app.get("/orders/{order_id}")
async def show(order_id: int) -> OrderView:
    async with Session() as db:
        return OrderView.model_validate(await find(db, order_id))


@app.post("/orders/{order_id}/approve")
async def approve(order_id: int) -> OrderView:
    return await decide(order_id, "approved", jobs.ship_or_refund(order_id))


@app.post("/orders/{order_id}/reject")
async def reject(order_id: int) -> OrderView:
    return await decide(order_id, "rejected", jobs.refund.bind(order_id))


async def decide(order_id: int, status: str, next_step: towline.Call[str]) -> OrderView:
    async with Session.begin() as db:
        order = await find(db, order_id)
        assert order.job_id
        try:
            await client.complete(order.job_id, next_step, expect=jobs.expire, tx=db)
        except (towline.WrongStep, towline.JobFinished, towline.JobNotFound):
            raise HTTPException(409, "this order is not awaiting approval") from None
        order.status = status
    return OrderView.model_validate(order)


async def find(db: AsyncSession, order_id: int) -> Order:
    if order := await db.get(Order, order_id):
        return order
    raise HTTPException(404, "there is no such order")
