import asyncio
import os

from opentelemetry import baggage, trace
from opentelemetry.sdk.trace import TracerProvider

import towline
from towline.otel import Telemetry

tasks = towline.Registry(retry=towline.Retry(max_attempts=2, delay=0))
#: A global, as an application's would be, so that a child process finds it.
meta = Telemetry(tracer_provider=TracerProvider()).meta


@tasks.task
def current() -> tuple[str, object]:
    return str(trace.get_current_span().get_span_context().span_id), baggage.get_baggage("tenant")


@tasks.task
async def fan_out(ctx: towline.AsyncContext) -> towline.Call[tuple[str, object]]:
    await ctx.client.enqueue(current.bind())
    return current.bind().after(current.bind())


@tasks.task
def fail() -> None:
    raise ValueError("no tea")


@tasks.task
def put_off() -> None:
    raise towline.Reschedule(delay=3600)


@tasks.task
async def hang() -> None:
    await asyncio.Event().wait()


@tasks.task(timeout=0.01)
async def overrun() -> None:
    await hang()


@tasks.task(process=True, retry=towline.Retry(max_crashes=1))
def in_child(crash: bool) -> None:
    if crash:
        os._exit(1)


@tasks.task(process=True)
def enqueue_from_child(ctx: towline.Context) -> None:
    ctx.client.enqueue(current.bind())


def workflow(ctx: towline.Context) -> tuple[str, object]:
    inside = ctx.once("look", current)
    ctx.run(current.bind())
    ctx.once("again", int)
    return inside


in_thread = tasks.task(name="in_thread")(workflow)
in_process = tasks.task(name="in_process", process=True)(workflow)
