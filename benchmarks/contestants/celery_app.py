"""One Celery application, on Towline or on Celery's own worker and Redis. Only the import and the addresses differ.

Both have Celery's defaults: the prefork pool, early acknowledgement, and results kept.
"""

import os
import sys
import time
from pathlib import Path

from celery import chord

from .protocol import say, settings

ON_REDIS = settings.url.startswith("redis")
if ON_REDIS:
    from celery import Celery

    app = Celery("bench", broker=settings.url, backend=settings.url)
else:
    from towline.celery import Celery

    app = Celery("bench", towline_url=settings.url)


@app.task(name="noop")
def noop(sent, last=False):
    now = time.monotonic()
    if sent:
        say("waited", now - sent)
    if last:
        say("last", now)
    return now


@app.task(name="count")
def count(results):
    return len(results)


async def setup():
    if not ON_REDIS:
        app.client.migrate()


async def producer():
    yield noop.delay, None


def worker():
    if ON_REDIS:
        quiet = ["--loglevel=WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
        return app.worker_main(["worker", f"--concurrency={settings.concurrency}", *quiet])
    program = Path(sys.executable).with_name("towline")
    os.execv(
        program, [program, "worker", f"{__name__}:app", f"--concurrency={settings.concurrency}", "--log-level=warning"]
    )


def fill():
    for number in range(settings.jobs):
        noop.apply_async((0, number == settings.jobs - 1), task_id=f"task-{number}")


def collect():
    starts = [app.AsyncResult(f"task-{number}").get(timeout=60) for number in range(settings.jobs)]
    say("collected", len(starts), max(starts) - min(starts))


def warm_up():
    noop.delay(0).get(timeout=60)


def run_chord():
    warm_up()
    began = time.monotonic()
    members = chord([noop.s(0) for _ in range(settings.jobs)])(count.s()).get(timeout=600)
    say("gathered", members, time.monotonic() - began)


MODES = {"fill": fill, "collect": collect, "warm_up": warm_up, "chord": run_chord}
