"""The application whose jobs the stored fixtures hold. Tasks may be added; those that are here never change."""

import logging
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

from towline import Call, Context, Fatal, Limit, Rate, Registry, Retry, Topic

tasks = Registry(keep=None, retry=Retry(delay=3600, max_delay=3600, jitter=0))
#: Set while a fixture is being made, so that jobs are left in trouble.
outage = threading.Event()


@dataclass
class Invoice:
    id: UUID
    total: Decimal
    due: datetime
    signature: bytes


@tasks.task(aliases=["repeat"])
def echo(text: str) -> str:
    return text


@tasks.task
def bill(invoice: Invoice) -> Invoice:
    return invoice


@tasks.task
def flaky(text: str) -> str:
    if outage.is_set():
        raise ConnectionError("the vendor is down")
    return text


@tasks.task
def doomed(text: str) -> str:
    if outage.is_set():
        raise Fatal("the card was declined")
    return text


@tasks.task
def refuse() -> None:
    raise Fatal("never")


@tasks.task
def apologise(ctx: Context) -> str:
    return f"sorry: {ctx.error.message}"


@tasks.task
def relay(text: str) -> Call[str]:
    return echo.bind(text + "!").using(delay=3600)


@tasks.task
def scatter() -> Call[list[str]]:
    return gather.bind().after(echo.bind("early"), echo.bind("late").using(delay=3600))


@tasks.task
def gather(ctx: Context) -> list[str]:
    return list(ctx.outputs(echo))


@tasks.task(limit=Limit(1, per="tenant"))
def export(ctx: Context, tenant: str) -> str:
    if outage.is_set():
        ctx.progress(3, 10, ctx.idempotency_key)
        threading.Event().wait()  # until its worker is killed
    return ctx.idempotency_key


@tasks.task(limit=Limit(1, per="account", ordered=True))
def post(account: int, entry: str) -> str:
    return flaky(entry)


@tasks.task(rate=Rate(2, timedelta(days=30), group="vendor"), fair_by="tenant")
def quote(tenant: int) -> int:
    return tenant


@tasks.task
def report(ctx: Context) -> str:
    return ctx.tick.isoformat()


tasks.cron("30 2 * * *", report.bind(), tz="Europe/Berlin", missed="all")


# From schema version 2.


@tasks.task(
    limit=[Limit(5, group="models"), Limit(1, per="tenant", group="plan")],
    rate=Rate(1000, timedelta(days=30), cost="tokens"),
    logs="all",
)
def summarise(tenant: str, tokens: int) -> int:
    logging.getLogger("app").warning("%s used %d tokens", tenant, tokens)
    return tokens


@tasks.task
def mourn(job_id: int) -> int:
    return job_id


@tasks.task(at_most_once=True, on_dead=mourn)
def wire(ctx: Context) -> None:
    if outage.is_set():
        ctx.progress(1, 2)
        threading.Event().wait()  # until its worker is killed


@tasks.task
def digest(ctx: Context, tenant: str) -> str:
    return ctx.tick.isoformat()


answers, words = Topic("answers", str), Topic("words", str)


def greet(ctx: Context) -> str:
    ctx.emit(words, greeting := "saved" if outage.is_set() else "called again")
    return greeting


@tasks.task
def converse(ctx: Context) -> list[str | None]:
    said = [ctx.receive(answers)]
    said += ctx.gather([echo.bind("early"), echo.bind("late").using(delay=3600)])
    return [*said, ctx.receive(answers)]


@tasks.task
def listen(ctx: Context) -> list[str | None]:
    said = [ctx.once("greet", greet, ctx), ctx.receive(answers)]
    ctx.emit(words, "goodbye")
    return said


@tasks.batch(size=2, wait=3600)
def count_members(items: list[int]) -> list[int]:
    return [len(items)] * len(items)
