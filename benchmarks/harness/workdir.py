"""Where the benchmark keeps its environments, stores, logs and results."""

import fcntl
import os
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Not /tmp, which is often in memory and would make every sync free.
WORK = Path(os.environ.get("BENCH_DIR") or f"/var/tmp/towline-bench-{os.getuid()}").resolve()
RELEASED_COMMIT = "0536170f5fa397d747316f12abf9bb275ea20cd0"
RELEASE = WORK / "releases" / RELEASED_COMMIT


def folder(name):
    path = WORK / name
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def exclusive():
    """Hold the work directory: two benchmarks at once would share stores and spoil each other's figures."""
    WORK.mkdir(parents=True, exist_ok=True)
    if WORK.stat().st_uid != os.getuid():
        sys.exit(f"{WORK} belongs to another user. Set BENCH_DIR to a directory of your own.")
    with open(WORK / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another benchmark to leave {WORK}", flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
