"""The worker and producer processes of a run."""

import json
import signal
import threading
import time
from contextlib import ExitStack

from tests.chaos.member import COULD_NOT_START
from tests.support import released
from tests.support.processes import Process

WORKERS, PRODUCERS = 3, 2


class Seat:
    """A place that one process after another fills. A fault holds `lock` while it lasts."""

    def __init__(self, fleet, role, number, notify, **settings):
        self.role, self.line, self.lock = role, fleet.site.line(), threading.Lock()
        self.process = self.name = None
        #: Whether its next process is to run the released commit.
        self.released = False
        self._fleet, self._number, self._settings, self._starts = fleet, number, settings, 0
        self._env = {"CHAOS_DIRECTORY": fleet.site.directory, "CHAOS_NOTIFY": notify}
        self._old_since = None

    def start(self):
        self._starts += 1
        self.name = f"{self.role}{self._number}.{self._starts}"
        env, settings = self._env, self._settings | {"released": self.released}
        if self.released:
            env, settings = env | self._fleet.release, settings | {"celery": False, "mutation": None}
        if self.process:
            self.process.close()
        if self._old_since and not self.released:
            self._fleet.old_workers.append((self._old_since, time.monotonic()))
            self._old_since = None
        elif self.released and self.role == "worker":
            self._old_since = self._old_since or time.monotonic()
        env = env | {"CHAOS_SETTINGS": json.dumps(settings)}
        command = ["-m", f"tests.chaos.{self.role}", self.name]
        self.process = self._fleet.enter_context(Process(*command, url=self.line.url, env=env))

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
        #: From when until when a seat was filled by the release's workers.
        self.old_workers = []
        self.release = released.environment(released.checkout()) if plan.upgrade else {}
        notify, celery = self.notifier.url, plan.has("canvas")
        shared = {name: getattr(plan, name) for name in ("seed", "bulk", "kinds", "rounds", "mutation")}
        # The first worker keeps the store's own wake-ups. Celery is slow to import, so not every process has it.
        self.workers = [
            Seat(self, "worker", n, notify if n else "", celery=celery and n < 2, prefetch=n > 0, **shared)
            for n in range(WORKERS)
        ]
        self.producers = [
            Seat(self, "producer", n, notify, celery=celery and not n, **shared) for n in range(PRODUCERS)
        ]
        self.seats = self.workers + self.producers

    def stop_producers(self):
        (self.site.directory / "stop").touch()
        self.wait_for_producers()

    def wait_for_producers(self):
        for seat in self.producers:
            if seat.process:
                seat.wait(0)

    def stop_workers(self):
        for seat in self.workers:
            seat.process.terminate()
        for seat in self.workers:
            seat.wait(0)
