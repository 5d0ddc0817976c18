"""Huey on SQLite with synchronous=FULL. It deletes a job before running it, so a crash loses the job."""

from huey import SqliteHuey

from .protocol import hit, settings

huey = SqliteHuey(filename=settings.url.removeprefix("sqlite:///"), fsync=True, timeout=60)


@huey.task()
def noop(sent):
    hit(sent)


async def producer():
    yield noop, lambda count: noop.map([(0,)] * count)


def worker():
    huey.create_consumer(workers=settings.concurrency, periodic=False).run()
