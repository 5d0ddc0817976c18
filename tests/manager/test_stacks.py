"""A timeout and a crash leave no exception, but the job's error still says where the handler was."""

import asyncio
import ctypes
import re
import resource
import threading

import pytest

import towline
from tests.support import workers

pytestmark = pytest.mark.stores("sqlite")

tasks = towline.Registry(retry=towline.Retry(max_attempts=1, max_crashes=1))
released = threading.Event()


def stuck(how, ctx):
    if how == "signal":
        ctx.signal.wait(60)
    elif how == "native":
        re.match("(a+)+b", "a" * 60)  # it holds the GIL
    elif how == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    else:
        released.wait(60)


def plain(ctx: towline.Context, how: str) -> None:
    stuck(how, ctx)


async def stuck_awaiting():
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        return


async def awaiting(ctx: towline.AsyncContext, how: str) -> None:
    await stuck_awaiting() if how == "await" else stuck(how, ctx)


for function in (plain, awaiting):
    tasks.task(name=function.__name__, timeout=0.2)(function)
    tasks.task(name=f"{function.__name__} apart", timeout=0.5, process=True)(function)


@tasks.task(process=True)
def crash(ctx: towline.Context) -> None:
    stuck("crash", ctx)


def frames(error):
    return re.findall(r'File ".*", line \d+, in (\w+)', error.traceback)


def failure(client, call):
    released.clear()
    worker = workers.with_timings(towline.Worker(client, tasks), child_abort_grace=1, abort_grace=0.1)
    if "apart" in call.task:
        workers.with_timings(worker, abort_grace=30)
    with worker:
        job = client.enqueue(call)
        with pytest.raises(towline.JobFailed):
            client.wait(job, timeout=60)
        released.set()
    return client.get(job).error


@pytest.mark.parametrize(
    ("task", "how", "expected"),
    [
        ("plain", "block", ["plain", "stuck"]),
        ("plain", "signal", ["plain", "stuck"]),
        ("awaiting", "await", ["awaiting", "stuck_awaiting"]),
        ("plain apart", "block", ["plain", "stuck"]),
        ("plain apart", "native", ["plain", "stuck"]),
        ("awaiting apart", "await", ["awaiting", "stuck_awaiting"]),
        ("awaiting apart", "block", ["awaiting", "stuck"]),
    ],
)
def test_a_timeout(client, task, how, expected):
    error = failure(client, towline.call(task, {"how": how}))
    assert (error.type, frames(error)[:2]) == ("TimeoutError", expected)


def test_a_crash_in_native_code(client):
    error = failure(client, crash.bind())
    assert (str(error), frames(error)) == (
        "ProcessDied: its process was killed by SIGSEGV",
        ["crash", "stuck", "string_at"],
    )
    assert "ctypes.string_at(0)" in error.traceback
