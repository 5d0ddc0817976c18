"""Towline's tasks. Each has a registry of its own, so that a worker knows only those that its case names."""

import asyncio

import towline

from .protocol import burn, hit, settings

noop_tasks = towline.Registry()
blocking_tasks = towline.Registry()
write_tasks = towline.Registry()
child_tasks = towline.Registry()
fair_tasks = towline.Registry()
limited_tasks = towline.Registry()
varied_tasks = towline.Registry()
sleeper_tasks = towline.Registry()
fleeting_tasks = towline.Registry()
crunch_tasks = towline.Registry()
filler_tasks = towline.Registry()
throttled_tasks = towline.Registry()
doomed_tasks = towline.Registry()
yearly_tasks = towline.Registry()

_all_asleep = asyncio.Event()


@noop_tasks.task
async def noop(sent: float) -> int:
    return hit(sent)


@blocking_tasks.task
def blocking(sent: float) -> int:
    return hit(sent)


@write_tasks.task
async def write(ctx: towline.AsyncContext, sent: float) -> int:
    number = hit(sent)
    connection = await ctx.begin()
    await connection.execute("insert into effects values ($1)", str(ctx.job_id))
    return number


@child_tasks.task
async def child(sent: float) -> int:
    return hit(sent)


@child_tasks.task
async def parent(sent: float) -> int:
    return hit(sent)


@fair_tasks.task(fair_by="tenant")
async def fair(sent: float, tenant: str) -> None:
    hit(sent)
    await asyncio.sleep(settings.duration)


@limited_tasks.task(limit=towline.Limit(1, per="tenant"))
async def limited(sent: float, tenant: int) -> int:
    return hit(sent)


def _variety(index):
    @varied_tasks.task(name=f"varied{index}", queue=f"queue{index % 20}")
    async def varied(sent: float) -> int:
        return hit(sent)

    return varied


VARIED = [_variety(index) for index in range(200)]


@sleeper_tasks.task
async def sleeper(sent: float) -> None:
    if hit(sent) == settings.expected:
        asyncio.get_running_loop().call_later(settings.seconds, _all_asleep.set)
    await _all_asleep.wait()


@fleeting_tasks.task(keep=10)
async def fleeting(sent: float) -> int:
    return hit(sent)


@crunch_tasks.task(process=True)
def crunch(sent: float) -> int:
    return burn(sent)


# The rest only populate the store, and are not counted when they run.


@filler_tasks.task
async def filler(number: int) -> int:
    return number


@throttled_tasks.task(rate=towline.Rate(1, seconds=3_600))
async def throttled(number: int) -> int:
    return number


@doomed_tasks.task(retry=towline.Retry(max_attempts=1))
async def doomed(number: int) -> None:
    raise (KeyError, ValueError)[number % 2](number)


@yearly_tasks.task
async def yearly() -> None:
    pass


yearly_tasks.cron("0 0 1 1 *", yearly.bind(), missed="skip")


def maker(case):
    """A function from a job's number to its call, for a case's settings."""
    if case.task == "varied":
        return lambda number: VARIED[number % len(VARIED)].bind(0)
    if case.task == "limited":
        return lambda number: limited.bind(0, number % case.partitions)
    task = globals()[case.task]
    return lambda _: task.bind(0)
