"""The one place where tests reach inside a worker, and ways of watching it through the store's contract."""

import asyncio
from collections import Counter
from dataclasses import replace

from towline._db.address import parse
from towline._db.contract import Mode
from towline._store import open_store
from towline._worker.engine import Engine


def with_timings(worker, **timings):
    """The same worker, with some of the `Timings` that users cannot set replaced."""
    worker._config = replace(worker._config, timings=replace(worker._config.timings, **timings))
    return worker


def with_children(worker, most):
    worker._config = replace(worker._config, max_children=most)
    return worker


def why_unhealthy(worker):
    return worker._why_unhealthy()


def engine(worker):
    return worker._engine


def on_loop(worker, act):
    """Await `act(engine)` on a running worker's loop."""
    return asyncio.run_coroutine_threadsafe(act(worker._engine), worker._loop).result(60)


def around_reconnecting(monkeypatch, around):
    """Each time that a worker tries whether its store is back, it awaits `around(trying)` instead."""
    real = Engine._beat
    monkeypatch.setattr(Engine, "_beat", lambda *args: around(real(*args)))


def around_store_call(monkeypatch, url, name, around):
    """Replace one method of the store's contract, in this process, with the generator `around(op, *args)`."""
    kind = type(open_store(parse(url)).transaction(Mode.DIRECT))
    real = getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda db, *args, **kwargs: around(real(db, *args, **kwargs), *args))


def count_store_calls(monkeypatch, url):
    """From now on, count the transactions that this process runs on that kind of store."""
    counts = Counter()

    def counted(op):
        counts["transactions"] += 1
        return op

    for name in ("commit", "rollback"):
        around_store_call(monkeypatch, url, name, counted)
    return counts
