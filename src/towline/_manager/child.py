"""One worker process under a manager."""

from __future__ import annotations

import itertools
import math
import mmap
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Final

from towline._common.errors import ConfigError, TowlineError
from towline._jobs.events import Event
from towline._jobs.job_error import describe
from towline._manager import messages
from towline._manager.plan import Plan, build, listen, on_death, running
from towline._tasks.fingerprint import difference, fingerprint
from towline._worker import logs, process_state
from towline._worker.processes import sources
from towline._worker.processes.spawn import Parent

_REPORT_EVERY: Final = 0.5
#: How long a worker whose manager has died has to hand its jobs back.
_ORPHAN_TIMEOUT: Final = 5.0


def main(parent: Parent) -> None:
    parent.signal_on_death(signal.SIGTERM)
    boot = parent.receive(messages.Boot) or sys.exit(1)
    managed = _Managed(parent, boot)
    try:
        managed.run()
    except Exception as error:
        if managed.started and boot.plan.burst and isinstance(error, ConfigError):
            parent.send(messages.BurstFailed(str(error)))
            return
        if managed.started:
            logs.logger.exception("the worker failed")
        else:
            ours, found = isinstance(error, TowlineError), describe(error)
            parent.send(messages.StartFailed(found.message if ours else str(found), None if ours else found.traceback))
        sys.exit(1)


class _Managed:
    """This process: it builds the worker, reports on it, and obeys the manager."""

    def __init__(self, parent: Parent, boot: messages.Boot) -> None:
        self._parent, self._number = parent, boot.number
        self._plan: Plan = boot.plan
        self._fleets_tasks = boot.tasks
        self.started = False
        self._built = threading.Event()
        self._stopping = self._leaving = self._has_worked = False
        self._jobs = itertools.count(1)
        self._reporting = threading.Lock()

    def run(self) -> None:
        threading.Thread(target=self._listen, name="towline-manager", daemon=True).start()
        self._parent.prepare()
        worker, self._meter = build(self._plan)
        self._worker, config = worker, worker._config
        self._report_or_check_code()
        # A worker that is retired waits for its jobs without limit. Only a "stop" has a deadline, which `_obey` keeps.
        self._shutdown_timeout = config.shutdown_timeout
        worker._config = replace(config, shutdown_timeout=math.inf, id=config.id and f"{config.id}-{self._number}")
        if self._plan.max_memory:
            self._memory()  # where memory cannot be measured, raise now rather than in the status thread
        if self._plan.max_jobs or self._plan.max_memory:
            listen(worker, self._count_job)
        if self._plan.fail_on_dead:
            listen(worker, on_death(lambda job_id: self._parent.send(messages.Died(job_id))))
        self._built.set()
        threading.Thread(target=self._watch, name="towline-status", daemon=True).start()
        try:
            with process_state.handling([signal.SIGINT, signal.SIGTERM], self._signalled):
                worker._run_on_new_loop(burst=self._plan.burst, on_started=self._say_hello)
        finally:
            if self.started:
                self._report()

    def _report_or_check_code(self) -> None:
        """The first worker's code is the fleet's. Any other must have the same tasks, or it could kill their jobs."""
        tasks = {task.name: fingerprint(task) for each in self._worker._config.registries for task in each._tasks}
        if self._fleets_tasks is None:
            self._parent.send(messages.Code(sources.served, tasks))
        elif differs := difference(self._fleets_tasks, tasks):
            raise ConfigError(
                f"a new worker does not have the code that the others started with ({differs}), so it takes no job. "
                "To move them all to the new code, send SIGHUP to the manager"
            )

    def _say_hello(self) -> None:
        engine, config = self._worker._engine, self._worker._config
        assert engine
        self.started = True
        hello = messages.Hello(
            holder=engine.holder,
            address=engine.backend.address,
            notify=engine.backend.notify,
            concurrency=config.concurrency,
            queues=None if config.queues is None else list(config.queues),
            shutdown_timeout=self._shutdown_timeout,
            tasks={name: handler.definition for name, handler in engine.handlers.items()},
            policies=engine.profile.policies,
            files_changed=sources.has_changed(),
        )
        with self._reporting:
            self._parent.send(hello)

    def _listen(self) -> None:
        while order := self._parent.receive(messages.Order):
            if not self._built.is_set():  # it has claimed nothing, and the import may be slow or stuck
                os._exit(0)
            self._obey(order)
        if self._built.is_set():
            self._obey("hurry")
            time.sleep(_ORPHAN_TIMEOUT)
        os._exit(1)

    def _obey(self, order: messages.Order) -> None:
        self._leaving = True
        self._worker._stop(hurry=order == "hurry")
        if order == "stop" and not self._stopping and self._shutdown_timeout < threading.TIMEOUT_MAX:
            self._stopping = True
            deadline = threading.Timer(self._shutdown_timeout, self._obey, ["hurry"])
            deadline.daemon = True
            deadline.start()

    def _signalled(self, number: int, frame: object) -> None:
        """systemd signals the manager too, which then sends "stop". So a signal here never counts as a second one."""

        def stop() -> None:
            self._leave(f"was sent {signal.Signals(number).name}")
            self._obey("stop")

        threading.Thread(target=stop, daemon=True).start()  # the interrupted code may be in the middle of a message

    def _leave(self, why: str) -> None:
        if not self._leaving:
            self._leaving = True
            self._parent.send(messages.Leaving(why))
            self._obey("retire")

    def _count_job(self, event: Event) -> None:
        if event.name == "job.started":
            self._has_worked = True
            if next(self._jobs) == self._plan.max_jobs:
                self._leave(f"has started {self._plan.max_jobs} jobs")

    def _watch(self) -> None:
        while True:
            self._report()
            # A worker that is over the limit before its first job stays, since its replacement would be as large.
            if (limit := self._plan.max_memory) and self._has_worked and (used := self._memory()) > limit:
                self._leave(f"uses {used / 2**20:.0f} MiB of memory")
            time.sleep(_REPORT_EVERY)

    def _report(self) -> None:
        with self._reporting:  # or an older reading could follow a newer one
            metrics = self._meter.read() if self._meter else ""
            self._parent.send(messages.Status(self._worker._why_unhealthy(), running(self._worker), metrics))

    def _memory(self) -> int:
        """Resident bytes, with those of its own children. Without /proc, its own at their peak."""
        if sys.platform == "win32":
            raise ConfigError("max_memory cannot be measured on Windows; use max_jobs instead")
        if not Path("/proc/self/statm").exists():
            import resource

            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        pool = (engine := self._worker._engine) and engine.slots.processes
        return sum(map(_resident, [os.getpid(), *(each.process.pid for each in list(pool.children if pool else ()))]))


def _resident(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
