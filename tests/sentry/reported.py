"""`python reported.py [early]` runs failing jobs with the real SDK, whose transport only adds events to a file.

With `early`, Sentry is set up on import, and so in child processes too.
"""

import asyncio
import logging
import os
import sys

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

import towline
from tests.sentry.transport import Collect
from towline.sentry import TowlineIntegration

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))


@tasks.task(retry=towline.Retry(max_attempts=2, delay=0), queue="mail")
def flaky(ctx: towline.Context) -> None:
    sentry_sdk.add_breadcrumb(message=f"attempt {ctx.attempt}")
    raise ConnectionError("down")


@tasks.task
async def overlap(name: str) -> None:
    sentry_sdk.set_tag("name", name)
    await both.wait()
    raise KeyError(name)


both = asyncio.Barrier(2)


@tasks.task(timeout=0.05)
async def slow() -> None:
    await asyncio.Event().wait()


@tasks.task
def not_failures(ctx: towline.Context, how: str) -> None:
    if how == "park":
        ctx.sleep(3600)
    elif how != "return":
        later = towline.Reschedule(3600)
        raise {"cancel": towline.Cancel(), "later": later, "group": ExceptionGroup("", [later])}[how]


@tasks.task
def logs_an_error() -> None:
    logging.getLogger("shop").error("out of tea")


@tasks.task(process=True)
def in_child() -> None:
    raise ValueError("far away")


@tasks.task(process=True, retry=towline.Retry(max_attempts=1, max_crashes=1))
def crash() -> None:
    os._exit(3)


if __name__ == "__main__" or "early" in sys.argv:
    integrations = [LoggingIntegration(event_level=logging.ERROR), TowlineIntegration()]
    sentry_sdk.init(transport=Collect(), integrations=integrations, auto_enabling_integrations=False)

if __name__ == "__main__":
    calls = [in_child.bind()]
    if "early" in sys.argv:
        calls += [flaky.bind(), overlap.bind("a"), overlap.bind("b"), slow.bind(), logs_an_error.bind(), crash.bind()]
        calls += map(not_failures.bind, ["return", "cancel", "later", "group", "park"])
    with towline.Client() as client:
        client.enqueue_many(calls)
        towline.Worker(client, tasks, concurrency=2, id="w1").run(burst=True)
