"""A child process that runs a worker's attempts, one at a time, just as the worker itself would."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

import msgspec

from towline._client.backend import Backend
from towline._common.stored import write
from towline._db.runner import drive
from towline._jobs.events import Event
from towline._jobs.job import Progress
from towline._jobs.job_error import describe
from towline._jobs.policy import Policy
from towline._jobs.row import Claim
from towline._tasks.fingerprint import fingerprint
from towline._tasks.registry import Registry
from towline._worker import breakpoints, handlers, logs, process_state, stacks
from towline._worker.attempt import Attempt, Control, Result
from towline._worker.execute import execute
from towline._worker.executors.coroutines import CoroutineExecutor
from towline._worker.executors.threads import ThreadExecutor
from towline._worker.host import Host
from towline._worker.live_writer import LiveWriter
from towline._worker.processes import dumps, lookup, messages
from towline._worker.processes.spawn import Parent
from towline._worker.resources import Resources

#: The worker kills a child that takes longer than a few seconds to quit, so this is only a backstop.
_CLOSE_WITHIN: Final = 60.0


def main(parent: Parent) -> None:
    parent.signal_on_death(getattr(signal, "SIGKILL", signal.SIGTERM))
    # A service manager may signal every process, and the drain is the worker's to run. Not SIG_IGN, which the
    # programs that handlers start would inherit.
    with process_state.handling([signal.SIGINT, signal.SIGTERM], lambda *_: None), process_state.printing_at_once():
        boot = parent.receive(messages.Boot) or sys.exit(1)
        try:
            runner = _Runner(parent, boot)
            with breakpoints.refused():
                runner.run()
        except BaseException as error:
            parent.send(messages.Broken(describe(error)))
            sys.exit(1)


class _Control(Control):
    def __init__(self, parent: Parent) -> None:
        self._parent = parent

    def start_commit(self) -> None:
        super().start_commit()
        self._parent.send(messages.Committing())


class _Reports:
    """Only the latest progress report is sent, and by another thread, so that making one never blocks."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._latest: deque[Progress] = deque(maxlen=1)
        self._ready, self._sending = threading.Event(), threading.Lock()
        threading.Thread(target=self._send, name="towline-progress", daemon=True).start()

    def add(self, claim: Claim, report: Progress) -> None:
        self._latest.append(report)
        self._ready.set()

    def flush(self) -> None:
        with self._sending:
            if self._latest:
                self._parent.send(messages.Progressed(write(self._latest.pop())))

    def _send(self) -> None:
        while self._ready.wait():
            self._ready.clear()
            self.flush()
            time.sleep(0.1)


class _Runner:
    def __init__(self, parent: Parent, boot: messages.Boot) -> None:
        self._parent, self._boot = parent, boot
        self.loop = asyncio.new_event_loop()
        self._orders: asyncio.Queue[messages.Execute | messages.Quit] = asyncio.Queue()
        self._control: Control | None = None
        self._in_main_thread: Attempt | None = None
        threading.Thread(target=self._listen, name="towline-parent", daemon=True).start()
        dumps.write_to(boot.dumps)  # before the import, so that a runtime with signal handlers of its own can chain
        self._registries = self._import()
        dumps.write_to(boot.dumps)  # the application may have pointed faulthandler elsewhere
        defaults = {"limit": boot.limits, "rate": boot.rates, "fair_by": boot.fair_by, "logs": boot.logs}
        self._handlers = handlers.handlers(self._registries, defaults, ())
        parent.send(messages.Imported({name: fingerprint(each.task) for name, each in self._handlers.items()}))
        _forward_logs(parent, boot.log_levels)
        self._progress = _Reports(parent)
        self._host = self._make_host()

    def run(self) -> None:
        """The loop stands still while a task that needs the main thread has it."""
        serving = self.loop.create_task(self._serve())
        serving.add_done_callback(lambda _: self.loop.stop())
        while not serving.done():
            self.loop.run_forever()
            if attempt := self._in_main_thread:
                attempt.control.runner = threading.get_ident()
                result = contextvars.copy_context().run(drive, execute(attempt))
                self._in_main_thread = None
                self._finish(attempt, result)
        serving.result()

    async def _serve(self) -> None:
        coroutines, threads = CoroutineExecutor(self._finish), ThreadExecutor(self._finish)
        try:
            await self._host.resources.open(self._registries)
            self._directory = process_state.current_directory() or os.curdir
            self._parent.send(messages.Ready())
            while isinstance(order := await self._orders.get(), messages.Execute):
                handler, self._control = self._handlers[order.claims[0].task], _Control(self._parent)
                began = time.monotonic() - order.age
                attempt = Attempt(order.claims, handler, self._host, self._control, began, is_repeat=order.is_repeat)
                if handler.task._needs_main_thread:
                    self._in_main_thread = attempt
                    self.loop.stop()
                else:
                    (coroutines if handler.task._is_async else threads).start(attempt)
        finally:
            await self._live_writer.close()
            await self._host.close(_CLOSE_WITHIN)
            await self._host.backend.aclose()

    def _import(self) -> list[Registry]:
        lookup.importing_in_child = True
        self._parent.prepare()
        if self._boot.script:
            self._boot.script.run()
        for module in self._boot.modules:
            importlib.import_module(module)
        found = [_fetch(place) for place in self._boot.registries]
        lookup.importing_in_child = False
        return [each for each in found if isinstance(each, Registry)]

    def _make_host(self) -> Host:
        boot, send = self._boot, self._parent.send

        def forward(event: Event) -> None:
            send(messages.Happened(replace(event, exception=None)))

        backend = Backend(boot.address, boot.notify)
        backend.schema = boot.schema
        self._live_writer = LiveWriter(backend, self.loop)
        return Host(
            backend=backend,
            worker=boot.worker,
            concurrency=1,
            resources=Resources(),
            report_emitted=self._live_writer.add,
            report_progress=self._progress.add,
            report_spent=lambda claim, rule, amount: send(messages.Spent(rule, amount)),
            max_payload=boot.max_payload,
            meta=_fetch(boot.meta) if boot.meta else None,
            listeners=[forward] if boot.listening else [],
            in_child=True,
        )

    def _listen(self) -> None:
        while order := self._parent.receive(messages.ToChild):
            if isinstance(order, messages.Abort) and order.reason == "timeout":
                self._send_stack()
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._obey, order)
            if isinstance(order, messages.Drain) and hasattr(self, "_host"):
                self._host.draining = True  # even while an async handler blocks the loop
            elif isinstance(order, messages.Abort) and (attempt := self._in_main_thread):
                attempt.control.abort(order.reason)
        os._exit(1)

    def _send_stack(self) -> None:
        if (control := self._control) and (stack := stacks.of_runner(control.runner)):
            self._parent.send(messages.TimedOut(stack))

    def _obey(self, order: messages.ToChild) -> None:
        if isinstance(order, messages.Drain):
            self._host.draining = True
        elif not isinstance(order, messages.Abort):
            self._orders.put_nowait(order)
        elif self._control:
            self._control.abort(order.reason)

    def _finish(self, attempt: Attempt, result: Result) -> None:
        self._control = None
        self._progress.flush()
        for stream in (sys.stdout, sys.stderr):  # an idle child may be killed
            with suppress(Exception):
                stream.flush()
        with suppress(OSError):
            os.chdir(self._directory)  # for the next job, if this one has changed it
        # The exception is one of the application's objects, which cannot be sent, and the worker has the policy.
        outcomes = tuple(msgspec.structs.replace(outcome, policy=Policy()) for outcome in result.outcomes)
        last = bool((ends_child := attempt.handler.task._ends_child) and ends_child())
        self._parent.send(messages.Ended(Result(outcomes, result.commit, aborted=attempt.control.reason), last))


def _fetch(place: lookup.Place) -> Any:
    """None for a global that importing its module does not set."""
    try:
        return place.fetch()
    except (AttributeError, IndexError):
        return None


def _forward_logs(parent: Parent, levels: dict[str, int]) -> None:
    """Records go to the worker's handlers, in place of any that importing the application set up here."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            logger.handlers.clear()
            logger.propagate = True
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    logging.root.addHandler(_Forwarder(parent))
    logs.stamp_records()


class _Forwarder(logging.Handler):
    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self._parent, self._pid = parent, os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if os.getpid() != self._pid:  # a handler's fork would garble our messages with its own
                print(self.format(record), file=sys.stderr)
                return
            trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
            fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None, "exc_text": trace}
            plain, claim = {name: _plain(value) for name, value in fields.items()}, logs.current.get()
            self._parent.send(messages.Logged(plain, (claim.id, claim.token) if claim else None))
        except Exception:
            self.handleError(record)


def _plain(value: object) -> object:
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
        return value
    return str(value).encode(errors="backslashreplace").decode()
