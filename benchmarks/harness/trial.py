"""One run of one case: its processes, what they report, and the checks on what they did."""

import collections
import functools
import json
import os
import select
import signal
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

from . import environments, observers
from .workdir import WORK, folder

PATIENCE = 60  # seconds without progress before a run is given up
DEFAULTS = {
    "module": "towline_tasks",
    "task": "noop",
    "also": [],
    "concurrency": 10,
    "chunk": 1_000,
    "report_every": 1_000,
    "expected": 0,
}


class Failed(Exception):
    """The contestant crashed, stalled or did the wrong work, so the run has no figures."""


def check(what, found, expected):
    if found != expected:
        raise Failed(f"{what}: expected {expected}, found {found}")


class Trial(ExitStack):
    def __init__(self, case, store, reuse_fills):
        super().__init__()
        self.contestant, self.store, self.reuse_fills = case.contestant, store, reuse_fills
        self.settings = SimpleNamespace(**(DEFAULTS | case.settings))
        self.log = folder("logs") / f"{case.name.replace('/', '.')}.log"
        self.log.write_text("")
        self.events = collections.defaultdict(list)
        self._processes, self._unread = [], b""
        # Contestants report through a named pipe, which also reaches their child processes.
        self._pipe_path = WORK / "events"
        self._pipe_path.unlink(missing_ok=True)
        os.mkfifo(self._pipe_path)
        self._pipe = os.open(self._pipe_path, os.O_RDWR)
        self.callback(os.close, self._pipe)
        if store:
            self.callback(store.close)

    def setting(self, name, default=None):
        return getattr(self.settings, name, default)

    @functools.cached_property
    def observer(self):
        return self.enter_context(closing(observers.observe(self.contestant, self.store)))

    def spawn(self, command, **settings):
        """Start a process that ends, with its children, no later than the trial."""
        settings = {"url": self.store.url, "pipe": str(self._pipe_path), **vars(self.settings), **settings}
        variables = environments.variables(self.contestant) | {"BENCH_SETTINGS": json.dumps(settings)}
        with open(self.log, "a") as log:
            process = subprocess.Popen(command, env=variables, cwd=WORK, stdout=log, stderr=log, start_new_session=True)
        self._processes.append(process)
        self.callback(self.stop, process)
        return process

    def stop(self, process):
        if process in self._processes:
            self._processes.remove(process)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def start(self, mode, **settings):
        return self.spawn(environments.command(self.contestant, self.setting("adapter")), mode=mode, **settings)

    def run(self, mode, patience=10 * PATIENCE, **settings):
        """Run the adapter to its end."""
        process = self.start(mode, **settings)
        deadline = time.monotonic() + patience
        while process.poll() is None:
            self.listen(0.05)
            if time.monotonic() > deadline:
                raise Failed(f"{mode} took more than {patience} s")
        self.listen(0)
        self.stop(process)

    def produce(self, mode, **settings):
        """Run a producer. Return the jobs that it stored, how many of them it timed, and the seconds that took."""
        self.run(mode, **settings)
        stored, timed, seconds = self.events["enqueued"].pop()
        return int(stored), timed, seconds

    def set_up(self):
        self.store.reset()
        self.run("setup")

    def listen(self, seconds):
        """Sleep until a contestant reports something, or for `seconds`. Return whether one did."""
        heard = False
        while select.select([self._pipe], [], [], 0 if heard else seconds)[0]:
            *lines, self._unread = (self._unread + os.read(self._pipe, 65536)).split(b"\n")
            for kind, *numbers in map(bytes.split, lines):
                self.events[kind.decode()].append(tuple(map(float, numbers)))
            heard = True
        for process in self._processes:
            if process.poll():
                last_words = self.log.read_text().strip().rpartition("\n")[2]
                raise Failed(f"a process exited with status {process.returncode}: {last_words}")
        return heard

    def rest(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.listen(left)

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.listen(0.25):
                deadline = time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                raise Failed(f"waited {PATIENCE} s for {what}")

    def started(self, number):
        """When the worker's `number`th handler started. It reports the first, the last and every thousandth."""
        self.wait_until(lambda: number in dict(self.events["start"]), f"job {number} to start")
        return dict(self.events["start"])[number]

    def finished(self):
        """When the store showed every job finished. Call it once the last handler has started."""
        deadline = time.monotonic() + PATIENCE
        while (asked := time.monotonic()) < deadline:
            if not self.observer.busy():
                return asked  # the answer describes the moment of asking, however long it took
            self.listen(0.002)
        raise Failed(f"jobs were still unfinished {PATIENCE} s after the last one started")

    def verify(self, count):
        """Check that `count` jobs succeeded, none is left over and no handler ran twice."""
        self.listen(0)
        check("handlers run beyond the number of jobs", len(self.events["extra"]), 0)
        check("unfinished jobs", self.observer.unfinished(), 0)
        if (succeeded := self.observer.succeeded()) is not None:
            check("successful jobs", succeeded, count)
