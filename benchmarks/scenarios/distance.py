"""A database in another zone."""

import sys
import time
from contextlib import closing, suppress
from statistics import median

import psycopg

from ..harness import servers


def slow_link(trial):
    """The URL of the store behind a proxy, and the round trip that it really gives. With no `link_ms`, its own URL."""
    if not trial.setting("link_ms"):
        return trial.store.url, {}
    port = servers.free_port()
    arguments = servers.HOST, port, trial.store.port, trial.settings.link_ms
    trial.spawn([sys.executable, "-m", "benchmarks.harness.link", *map(str, arguments)])
    far = trial.enter_context(closing(type(trial.store)(port, trial.store.name)))

    def round_trip():
        began = time.perf_counter()
        with suppress(psycopg.OperationalError):
            far.query("select 1")
            return time.perf_counter() - began

    trial.wait_until(round_trip, "the proxy")
    return far.url, {"round_trip_ms": median(round_trip() for _ in range(21)) * 1000}
