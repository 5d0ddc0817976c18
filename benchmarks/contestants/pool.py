"""The standard library's process pool, with no store at all."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from .protocol import burn, say, settings


def worker():
    with ProcessPoolExecutor(settings.concurrency, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(burn, [0] * settings.jobs))
        say("done", len(results), time.monotonic())
