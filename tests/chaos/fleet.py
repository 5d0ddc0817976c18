"""The worker and producer processes of a run."""

import signal
import threading
from contextlib import ExitStack

from tests.chaos.member import COULD_NOT_START
from tests.support.processes import Process

WORKERS, PRODUCERS = 3, 2


class Seat:
    """A place that one process after another fills. A fault holds `lock` while it lasts."""

    def __init__(self, fleet, role, number, arguments, notify):
        self.line, self.lock = fleet.site.line(), threading.Lock()
        self.process = self.name = None
        self._fleet, self._role, self._number, self._arguments, self._starts = fleet, role, number, arguments, 0
        self._env = {"CHAOS_DIRECTORY": fleet.site.directory, "CHAOS_NOTIFY": notify}

    def start(self):
        self._starts += 1
        self.name = f"{self._role}{self._number}.{self._starts}"
        command = ["-m", f"tests.chaos.{self._role}", self.name, *self._arguments]
        self.process = self._fleet.enter_context(Process(*command, url=self.line.url, env=self._env))

    def supervise(self):
        if self.process.returncode == COULD_NOT_START:
            self.start()

    def kill(self):
        """Whether it was running. Its child processes are left to notice by themselves."""
        running = self.process.running
        self._note_exit(None)
        self.process.kill()
        return running

    def wait(self, *statuses):
        """For a process that was asked to stop."""
        try:
            self.process.wait(120)
        except AssertionError:
            self.dump_threads()
        self._note_exit(*statuses)

    def dump_threads(self):
        self.process.send_signal(signal.SIGUSR1)

    def _note_exit(self, *expected):
        if (status := self.process.returncode) not in (*expected, COULD_NOT_START):
            what = "would not stop" if status is None else f"exited with status {status}"
            self._fleet.mishaps.append(f"{self.name} {what}: {self.process.output[-2000:]}")


class Fleet(ExitStack):
    def __init__(self, site, plan):
        super().__init__()
        self.site, self.notifier = site, site.notifier_line()
        #: Processes that ended when they should not have, or the reverse.
        self.mishaps = []
        notify, arguments = self.notifier.url, [plan.mutation] if plan.mutation else []
        # The first worker keeps the store's own wake-ups.
        self.workers = [Seat(self, "worker", n, arguments, notify if n else "") for n in range(WORKERS)]
        self.producers = [Seat(self, "producer", n, [plan.seed, plan.bulk], notify) for n in range(PRODUCERS)]
        self.seats = self.workers + self.producers

    def stop_producers(self):
        (self.site.directory / "stop").touch()
        for seat in self.producers:
            if seat.process:
                seat.wait(0)

    def stop_workers(self):
        for seat in self.workers:
            seat.process.terminate()
        for seat in self.workers:
            seat.wait(0)
