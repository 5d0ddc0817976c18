"""The tasks of the `tenants` suite. They have their own module so that no other case's worker pays for loading them."""

import time

import towline

from .protocol import hit, say, settings

#: More than any case has in flight, so that a limit is enforced but never holds a job back.
ROOMY = 1_000

plain_tasks = towline.Registry()
limited_tasks = towline.Registry()
fair_tasks = towline.Registry()
shared_tasks = towline.Registry()
many_tasks = towline.Registry()
rationed_tasks = towline.Registry()
trickle_tasks = towline.Registry()
digest_tasks = towline.Registry()


_digested = set()


async def _work(sent: float, tenant: int) -> int:
    return hit(sent)


plain = plain_tasks.task(name="plain")(_work)
limited = limited_tasks.task(name="limited", limit=towline.Limit(ROOMY))(_work)
fair = fair_tasks.task(name="fair", fair_by="tenant")(_work)
shared = shared_tasks.task(name="shared", fair_by="tenant", limit=towline.Limit(ROOMY, per="tenant"))(_work)
MANY = [many_tasks.task(name=f"many{index}", limit=towline.Limit(ROOMY))(_work) for index in range(200)]
# The window outlasts a store that is kept for --reuse-fills.
rationed = rationed_tasks.task(name="rationed", rate=towline.Rate(1, seconds=30 * 86_400, per="tenant"))(_work)


# The rest are not counted among the timed jobs.


@trickle_tasks.task(rate=towline.Rate(20, seconds=1))
async def trickle(number: int) -> int:
    return number


@digest_tasks.task
async def digest(tenant: int) -> int:
    if tenant in _digested:
        say("extra", tenant)
    _digested.add(tenant)
    if len(_digested) == settings.schedules:
        say("ticked", time.monotonic())
    return tenant


def maker(case):
    """A function from a job's number to its call, for a case's settings."""
    variety = MANY if case.task == "many" else [globals()[case.task]]
    tenants, queues = getattr(case, "tenants", 1), getattr(case, "queues", 1)
    return lambda number: variety[number % len(variety)].bind(0, number % tenants).using(queue=f"q{number % queues}")
