"""Tasks for tests of child processes. `GATES` names a folder of files through which a test steers them."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import towline

ONCE = towline.Retry(max_attempts=1)


class Stamp(towline.Middleware[int]):
    @contextlib.contextmanager
    def handler(self, ctx):
        yield os.getpid()


class Unpicklable(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.hold = lambda: None


stamp = Stamp()
tasks = towline.Registry(middleware=[stamp], retry=towline.Retry(max_attempts=1, delay=0.05, max_crashes=4))
hoard = []


def gate(name):
    return Path(os.environ["GATES"], name)


def note(name, value):
    with gate(name).open("a") as file:
        print(value, file=file)


def request_id():
    return {"from": "the client"}


@tasks.resource
async def opened():
    note("opened", os.getpid())
    yield os.getpid()
    note("closed", os.getpid())


@tasks.task
def pid(seconds: float = 0) -> int:
    time.sleep(seconds)
    return os.getpid()


def _held(name: str) -> int:
    note(f"{name}.started", os.getpid())
    while not gate(name).exists():
        time.sleep(0.01)
    return os.getpid()


held = tasks.task(name="held")(_held)
held_apart = tasks.task(name="held_apart", process=True)(_held)


@tasks.task
def grow(megabytes: int) -> int:
    hoard.append(b"x" * (megabytes << 20))
    return os.getpid()


@tasks.task
async def block_the_loop(name: str) -> None:
    _held(name)


@tasks.task
def poison() -> None:
    while not gate("poison").exists():
        time.sleep(0.01)
    note("poisoned", os.getpid())
    os.kill(os.getpid(), signal.SIGKILL)


mourn = tasks.task(lambda job_id: None, name="mourn")
poison_once = tasks.task(poison._fn, name="poison_once", at_most_once=True, on_dead=mourn)


@tasks.task(process=True)
def facts(ctx: towline.Context) -> list[int]:
    logging.getLogger("shop").info("hello from %s", "a child", extra={"order": 7})
    return [os.getpid(), ctx.get(opened), ctx.get(stamp), ctx.job_id]


@tasks.task(process=True)
async def async_facts(ctx: towline.AsyncContext) -> list[int]:
    await asyncio.sleep(0)
    return [os.getpid(), ctx.get(opened), ctx.get(stamp), ctx.job_id]


@tasks.task(process=True)
def transact(ctx: towline.Context, fail: bool) -> towline.Call[int]:
    ctx.client.enqueue(towline.call("receipt", {"fail": fail}), tx=ctx.begin())
    if fail:
        raise Unpicklable(code=7)
    return pid.bind().after(pid.bind())


@tasks.task(process=True)
def fan_out(ctx: towline.Context) -> int:
    return ctx.client.enqueue(towline.call("receipt", {})).id


@tasks.task(process=True)
def postpone() -> None:
    raise towline.Reschedule(3600)


@tasks.task(process=True)
def until_draining(ctx: towline.Context) -> str:
    ctx.progress(1, 2, "half way")
    while not ctx.signal.draining:
        time.sleep(0.01)
    return "saved"


@tasks.task(process=True)
def until_aborted(ctx: towline.Context) -> None:
    note("waiting", os.getpid())
    ctx.signal.wait()
    note("reason", ctx.signal.reason)


@tasks.task(process=True, timeout=2)
def overrun() -> None:
    helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
    note("overrun", f"{os.getpid()} {helper.pid}")
    sum(range(10**12))  # never lets another thread run


@tasks.task(process=True)
def spin() -> None:
    note("spinning", os.getpid())
    sum(range(10**12))


@tasks.task(process=True)
def die() -> None:
    note("died", os.getpid())
    os.kill(os.getpid(), signal.SIGKILL)


def make_registry():
    made = towline.Registry("made")

    @made.task
    def whose() -> int:
        return os.getpid()

    @made.task
    def refuse() -> None:
        raise Unpicklable(code=1)

    return made


made = make_registry()
configured = towline.Worker(towline.Client(), make_registry(), concurrency=3, id="mine", queues=["default"])
