"""Towline's tasks in the `steps` suite. Each writes one row, which commits with the job's completion."""

import towline

from . import writes
from .protocol import hit, settings

asyncpg_tasks = towline.Registry()
batch_tasks = towline.Registry()
django_tasks = towline.Registry()
sqlalchemy_tasks = towline.Registry()

if settings.task == "django":
    Effect = writes.django_model("towline.django")
    from towline.django import atomic
elif settings.task == "sqlalchemy":
    Effect, Session = writes.sqlalchemy_model(), writes.sqlalchemy_sessions()


@asyncpg_tasks.task
async def asyncpg(ctx: towline.AsyncContext, sent: float) -> None:
    number = hit(sent)
    db = await ctx.begin()
    await db.execute(writes.INSERT, number)


@batch_tasks.batch
async def batch(ctx: towline.AsyncBatchContext, items: list[float]) -> None:
    numbers = list(map(hit, items))
    db = await ctx.begin()
    await db.execute(writes.INSERT_MANY, numbers)


@django_tasks.task
def django(ctx: towline.Context, sent: float) -> None:
    number = hit(sent)
    ctx.begin(atomic)
    Effect.objects.create(number=number)


@sqlalchemy_tasks.task
def sqlalchemy(ctx: towline.Context, sent: float) -> None:
    number = hit(sent)
    ctx.begin(Session).add(Effect(number=number))


def maker(case):
    task = globals()[case.task]
    return lambda _: task.bind(0)
