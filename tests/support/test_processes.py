import signal

import pytest

from tests.support.processes import Process, is_alive
from tests.support.waiting import async_until, until

PARENT = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
print("ready")
child.wait()
"""


def test_closing_kills_the_orphans_of_a_killed_process():
    with Process("-c", PARENT) as process:
        process.wait_for_log("ready")
        [child] = process.children()
        process.kill()
        assert process.returncode == -signal.SIGKILL
        assert is_alive(child)
    until(lambda: not is_alive(child))


def test_a_frozen_process_stands_still():
    with Process("-c", "while True: pass") as process:
        process.freeze()
        used = process.cpu_seconds()
        with pytest.raises(AssertionError, match=r"waited 0\.2 s for: .*cpu_seconds"):
            until(lambda: process.cpu_seconds() > used + 0.05, 0.2)
        process.thaw()
        until(lambda: process.cpu_seconds() > used + 0.05)
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_waiting_on_a_dead_process_shows_its_output():
    with Process("-c", "1 / 0") as process, pytest.raises(AssertionError, match=r"(?s)ended.*ZeroDivisionError"):
        process.wait_for_log("ready")


async def test_async_until_awaits_its_predicate():
    values = iter([0, None, "there"])

    async def predicate():
        return next(values)

    assert await async_until(predicate) == "there"
