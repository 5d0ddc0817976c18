"""Readings of other processes and of the machine, from Linux's /proc."""

import os
import time
from contextlib import suppress
from pathlib import Path


def field(path, name):
    """The value of a `name: value` line."""
    lines = Path("/proc", path).read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)


def rss_mb(pid):
    return int(field(f"{pid}/status", "VmRSS").split()[0]) / 1024


def peak_rss_mb(pid):
    return int(field(f"{pid}/status", "VmHWM").split()[0]) / 1024


def cpu_seconds(pids):
    """From each process's CPU clock, numbered as by clock_getcpuclockid. /proc counts only hundredths of a second."""
    seconds = 0
    for pid in pids:
        with suppress(OSError):  # it has exited
            seconds += time.clock_gettime(~pid << 3 | 2)
    return seconds


def family_cpu_seconds(pid):
    """A process and its children, with those that it has waited for."""
    children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return cpu_seconds([pid, *children]) + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def times_open(pid, path):
    return sum(os.path.realpath(link) == str(path) for link in Path(f"/proc/{pid}/fd").iterdir())
