"""Readings of other processes and of the machine, from Linux's /proc."""

import os
from contextlib import suppress
from pathlib import Path

TICKS = os.sysconf("SC_CLK_TCK")


def field(path, name):
    """The value of a `name: value` line."""
    lines = Path("/proc", path).read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)


def rss_mb(pid):
    return int(field(f"{pid}/status", "VmRSS").split()[0]) / 1024


def peak_rss_mb(pid):
    return int(field(f"{pid}/status", "VmHWM").split()[0]) / 1024


def cpu_seconds(pids):
    ticks = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    return ticks / TICKS


def times_open(pid, path):
    return sum(os.path.realpath(link) == str(path) for link in Path(f"/proc/{pid}/fd").iterdir())
