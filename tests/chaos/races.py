"""Two races that chance would seldom bring about, so each run forces them. The two sides signal with files."""

import asyncio
import os
import signal
from contextlib import contextmanager

import psutil

import towline
from tests.chaos import journal, ledger
from tests.chaos.records import Order
from tests.chaos.tasks import SETTINGS, atomic, awrite
from tests.support.waiting import until


class TellWhenOver(towline.Middleware):
    @contextmanager
    def handler(self, ctx):
        try:
            yield
        finally:
            (journal.directory() / f"over-{ctx.job_id}-{os.getpid()}").touch()


tasks = towline.Registry(middleware=[TellWhenOver()], **SETTINGS)


@tasks.task
async def doze(ctx: towline.AsyncContext, name: str):
    await awrite(ctx, name)
    if not (dozer := journal.directory() / "dozer").exists():
        journal.append(dozer, pid=os.getpid())
        # Nothing is awaited between here and the completion, so only the store can tell it that it was overtaken.
        os.kill(os.getpid(), signal.SIGSTOP)
    return linger.bind(f"{name}.2")


@tasks.task
async def linger(ctx: towline.AsyncContext, name: str):
    (journal.directory() / f"running-{ctx.job_id}").touch()
    while not (journal.directory() / f"release-{ctx.job_id}").exists():
        await asyncio.sleep(0.02)
    await awrite(ctx, name)


def overtake(client, directory):
    """A worker freezes with its writes made, and wakes to commit them while another runs the job's next step."""
    order = Order("overtake", jobs=1, effects=["overtake/1", "overtake/1.2"])
    [job] = ledger.enqueue(client, directory, order, doze.bind("overtake/1"))
    until((directory / f"running-{job.id}").exists, 120, what="another worker to take over from the frozen one")
    pid = journal.read(directory / "dozer")[0]["pid"]
    psutil.Process(pid).resume()
    until((directory / f"over-{job.id}-{pid}").exists, 120, what="the overtaken attempt to end")
    (directory / f"release-{job.id}").touch()


def late_dependant(client, directory):
    """A job gains its first dependant after it was claimed."""
    order = Order("blocker", jobs=1, effects=["blocker/1"])
    [job] = ledger.enqueue(client, directory, order, linger.bind("blocker/1"))
    until((directory / f"running-{job.id}").exists, 120, what="the blocker to start")
    order = Order("dependant", jobs=1, effects=["dependant/1"], after={"dependant/1": ["blocker/1"]})
    ledger.enqueue(client, directory, order, atomic.bind("dependant/1").after(job))
    (directory / f"release-{job.id}").touch()
    client.wait(job, timeout=120)
