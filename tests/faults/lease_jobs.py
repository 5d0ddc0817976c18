"""A worker to kill and freeze: `python -m tests.faults.lease_jobs SETTINGS`, with its settings as JSON."""

import json
import logging
import sqlite3
import sys
import threading
import time
from contextlib import closing

import towline
from tests.support.processes import Process
from tests.support.stores import connect, family
from tests.support.waiting import until

tasks = towline.Registry()


def say(line):
    sys.stdout.write(f"{line}\n")


@tasks.task
def hold(ctx: towline.Context) -> str:
    """Its first attempt waits for an abort, and then tries to complete all the same."""
    if ctx.attempt > 1:
        return "again"
    say(f"holding {ctx.job_id}")
    ctx.signal.wait()
    say(f"told {ctx.signal.reason}")
    return "stale"


tasks.task(hold._fn, name="limited", limit=towline.Limit(1))
tasks.task(lambda: "rated", name="rated", rate=towline.Rate(1, seconds=600))


@tasks.task
def stuck() -> None:
    say("stuck")
    threading.Event().wait()


@tasks.task
def linger(ctx: towline.Context) -> str:
    say("lingering")
    until(lambda: ctx.signal.draining)
    return "finished"


@tasks.task
def echo(value: int) -> int:
    return value


def start(url, **settings):
    return Process("-m", "tests.faults.lease_jobs", json.dumps(settings), url=url)


def freeze(process, url):
    """Stop it at a moment when it does not hold SQLite's one write lock, which would stop everyone."""

    def frozen():
        process.freeze()
        if family(url) == "sqlite":
            with closing(connect(url)) as connection:
                try:
                    connection.execute("PRAGMA busy_timeout = 200")
                    connection.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    process.thaw()
                    return False
        return True

    until(frozen)


def skew_clock(seconds, assign=setattr):
    real = time.time_ns
    assign(time, "time_ns", lambda: real() + seconds * 10**9)
    assign(time, "time", lambda: time.time_ns() / 1e9)


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    skew_clock(settings.pop("skew", 0))
    logging.basicConfig(level=logging.INFO)
    client = towline.Client(notify=settings.pop("notify", None))
    towline.Worker(client, tasks, **settings).run()
