"""Jobs that touch what a whole process shares: `python -m tests.worker.shared_jobs` runs a worker for them."""

import asyncio
import logging
import multiprocessing
import os
import signal
import sys
import threading

import towline
from tests.support import workers
from tests.support.waiting import until

tasks = towline.Registry(retry=towline.Retry(max_attempts=1))
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _report_signals(pipe):
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    pipe.send(
        [
            signal.getsignal(each) in (signal.SIG_DFL, signal.default_int_handler)
            for each in _SIGNALS
            if each not in blocked
        ]
    )
    threading.Event().wait()


def _fork() -> list:
    """Whether each signal is as Python sets it in a forked process, and how that ended when it was told to."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_report_signals, args=[theirs])
    process.start()
    untouched = ours.recv()
    process.terminate()
    process.join(20)
    return [untouched, process.exitcode]


tasks.task(_fork, name="fork")
tasks.task(_fork, name="fork_in_child", process=True)


@tasks.task
def say(text: str) -> None:
    print(text)


@tasks.task
def linger(ctx: towline.Context) -> str:
    print("lingering")
    until(lambda: ctx.signal.draining)
    return "finished"


def _move(to: str) -> list[str]:
    before = os.getcwd()
    os.chdir(to)
    return [before, os.getcwd()]


tasks.task(_move, name="move")
tasks.task(_move, name="move_in_child", process=True)

hanging = towline.Registry()


@hanging.resource
def opened_first():
    try:
        yield
    finally:
        print("closed the first")


@hanging.resource
def blocks():
    try:
        yield
    finally:
        threading.Event().wait()


@hanging.resource
async def awaits():
    yield
    await asyncio.Event().wait()


if __name__ == "__main__":
    # Whatever started the tests may have left these ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_IGN if "nohup" in sys.argv else signal.SIG_DFL)
    logging.basicConfig(level=logging.INFO)
    from tests.worker import shared_jobs  # under the name by which a child process finds it

    if "hanging" in sys.argv:
        worker = towline.Worker(towline.Client(), shared_jobs.tasks, shared_jobs.hanging, shutdown_timeout=0)
        workers.with_timings(worker, close_resources=0.05).run(burst=True)
    else:
        towline.Worker(towline.Client(), shared_jobs.tasks, concurrency=1).run()
