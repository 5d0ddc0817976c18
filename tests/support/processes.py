"""Real child processes, to be watched, frozen and killed."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


def is_alive(process):
    """Whether a `psutil.Process` still runs. One that has died but was not reaped does not."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """`python ARGUMENTS...`, started at once, with its standard output and error captured together.

    It can import `tests.*`. `url` becomes its TOWLINE_URL. Leaving the `with` block kills it and all that it started,
    and prints its output, which pytest shows if the test failed.
    """

    def __init__(self, *arguments, url=None, env=None, cwd=ROOT):
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            **({"TOWLINE_URL": url} if url else {}),
            **{name: str(value) for name, value in (env or {}).items()},
        }
        self._popen = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd=cwd,
            start_new_session=True,  # Its group then holds its descendants, orphans included.
        )
        self.pid = self._popen.pid
        self._process = psutil.Process(self.pid)
        self._output = bytearray()
        self._ended = False
        self._closed = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        atexit.register(self.close)

    @property
    def output(self):
        with self._changed:
            return self._output.decode(errors="replace")

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def wait_for_log(self, text, timeout=30, *, count=1):
        """Wait until the output holds `text`, `count` times over. Fails at once if the output ends without it."""
        __tracebackhide__ = True
        with self._changed:
            self._changed.wait_for(lambda: self._ended or self.output.count(text) >= count, timeout)
            if self.output.count(text) < count:
                reason = "ended" if self._ended else f"ran for {timeout} s more"
                raise AssertionError(f"the process {reason} without printing {text!r} x{count}:\n{self.output}")

    def wait(self, timeout=30):
        """Wait for it to exit, and return its status."""
        __tracebackhide__ = True
        try:
            status = self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the process did not exit within {timeout} s:\n{self.output}") from None
        self._reader.join(2)  # A surviving child of its own may hold the pipe open.
        return status

    def send_signal(self, number):
        self._popen.send_signal(number)

    def terminate(self):
        """Send SIGTERM and return at once; `wait()` gives the status."""
        self.send_signal(signal.SIGTERM)

    def kill(self):
        """`kill -9` this process alone, not its children, and return once it is dead."""
        self._popen.kill()
        self._popen.wait()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        until(lambda: self._process.status() == psutil.STATUS_STOPPED)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def cpu_seconds(self):
        times = self._process.cpu_times()
        return times.user + times.system

    def children(self):
        """Its living descendants, as `psutil.Process`es."""
        return [child for child in self._process.children(recursive=True) if is_alive(child)]

    def close(self):
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self.close)
        # An id is not reused while its group has members, so a new owner means that none are left.
        if self.running or not psutil.pid_exists(self.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        if self.output:
            print(f"--- output of process {self.pid} ---\n{self.output}")

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _read(self):
        with self._popen.stdout as pipe:
            while not self._ended:
                chunk = pipe.read1()
                with self._changed:
                    self._output += chunk
                    self._ended = not chunk
                    self._changed.notify_all()


def worker(*arguments, **options):
    """`towline worker ARGUMENTS...` as a `Process`."""
    return Process("-m", "towline", "worker", *arguments, **options)
