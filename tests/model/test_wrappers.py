"""What is really called decides how a task runs, whatever it wraps."""

import asyncio
import functools
import threading

import pytest
from asgiref.sync import async_to_sync, sync_to_async

import towline
from towline import AsyncContext, ConfigError, Context, Registry, Retry


def passed_on(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


def as_future(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: asyncio.ensure_future(fn(*args, **kwargs)))


def run_to_end(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: asyncio.run(fn(*args, **kwargs)))


def bridged(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: async_to_sync(fn)(*args, **kwargs))


def made_async(fn):
    @functools.wraps(fn)
    async def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def cached(fn):
    return functools.wraps(fn)(lambda n: n * 2)


def in_object(fn):
    class Handler:
        async def __call__(self, n: int) -> int:
            return await fn(n)

    return Handler()


def in_decorated_object(fn):
    class Handler:
        @passed_on
        async def __call__(self, n: int) -> int:
            return await fn(n)

    return Handler()


def run_all(client, tasks, calls):
    jobs = client.enqueue_many(calls)
    towline.Worker(client, tasks, retry=Retry(max_attempts=1), concurrency=1).run(burst=True)
    return [client.get(job) for job in jobs]


@pytest.mark.filterwarnings("error")
def test_each_function_runs_once_and_where_its_decorator_needs(client):
    tasks, places = Registry(), {}

    def plain(n: int) -> int:
        places.setdefault(n, []).append(threading.current_thread())
        return n * 2

    async def awaited(n: int) -> int:
        await asyncio.sleep(0)
        return plain(n)

    on_loop = [
        awaited,
        passed_on(awaited),
        as_future(awaited),
        made_async(plain),
        functools.partial(passed_on(awaited)),
    ]
    on_loop += [in_object(awaited), functools.partial(in_object(awaited)), in_decorated_object(awaited)]
    off_loop = [sync_to_async(plain), passed_on(sync_to_async(plain)), async_to_sync(awaited), run_to_end(awaited)]
    off_loop += [bridged(awaited), run_to_end(sync_to_async(plain)), passed_on(run_to_end(awaited)), passed_on(plain)]
    defined = [tasks.task(fn, name=f"task{n}") for n, fn in enumerate([*on_loop, *off_loop, cached(awaited)])]

    jobs = run_all(client, tasks, [task.bind(n) for n, task in enumerate(defined)] * 2)
    assert [job.error or job.output for job in jobs] == [n * 2 for n in range(len(defined))] * 2
    assert [[thread is places[0][0] for thread in places[n]] for n in sorted(places)] == (
        [[True, True]] * len(on_loop) + [[False, False]] * len(off_loop)
    )


@pytest.mark.stores("sqlite")
def test_the_context_tells_what_a_plain_wrapper_does(client):
    tasks = Registry()

    async def with_plain(ctx: Context) -> str:
        return type(ctx).__name__

    async def with_async(ctx: AsyncContext) -> str:
        return type(ctx).__name__

    handlers = run_to_end(with_plain), async_to_sync(with_plain), passed_on(with_async), run_to_end(with_async)
    *jobs, wrong = run_all(client, tasks, [tasks.task(fn, name=f"task{n}").bind() for n, fn in enumerate(handlers)])
    assert [job.output for job in jobs] == ["Context", "Context", "AsyncContext"]
    assert "annotate its context as Context" in wrong.error.message
    with pytest.raises(ConfigError, match=r"with_async is called as a plain def, so annotate ctx as towline\.Context"):
        tasks.task(async_to_sync(with_async))


@pytest.mark.stores("sqlite")
def test_a_wrapper_that_raises_is_not_called_again(client):
    tasks, calls = Registry(), []

    @tasks.task
    @functools.wraps(in_object(None).__call__)
    def closed(n):
        calls.append(n)
        raise RuntimeError("closed for the night")

    [job] = run_all(client, tasks, [closed.bind(1)])
    assert (job.error.message, calls) == ("closed for the night", [1])
