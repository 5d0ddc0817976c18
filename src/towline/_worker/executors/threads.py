"""Runs `def` handlers in threads. They are daemons, so that one which is stuck cannot keep the process alive.

Waking a thread costs more than a short handler does. So only one is woken at a time, and as it takes an attempt it
wakes the next. A batch of handlers that block soon has a thread each, and a batch that does not is run by two or three.
"""

from __future__ import annotations

import contextvars
import threading
from collections import deque

from towline._db.runner import drive
from towline._worker.attempt import Attempt
from towline._worker.execute import execute
from towline._worker.executors.contract import Finish
from towline._worker.logs import logger


class ThreadExecutor:
    def __init__(self, finish: Finish) -> None:
        self._finish = finish
        self._context = contextvars.copy_context()
        self._todo: deque[Attempt] = deque()
        self._lock = threading.Lock()
        #: Each sleeping thread waits on a lock of its own.
        self._sleeping: list[threading.Lock] = []
        #: Whether a thread has been woken and has yet to look for an attempt.
        self._waking = False
        self._closed = False

    def start(self, attempt: Attempt) -> None:
        with self._lock:
            self._todo.append(attempt)
            if not self._waking:
                self._wake()

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._sleeping:
                self._sleeping.pop().release()

    def _wake(self) -> None:
        self._waking = True
        if self._sleeping:
            return self._sleeping.pop().release()
        try:
            threading.Thread(target=self._work, name="towline-handler", daemon=True).start()
        except RuntimeError as error:  # the attempt waits for a thread that there already is
            self._waking = False
            logger.error("no thread could be started for a handler (%s); lower the worker's concurrency", error)

    def _work(self) -> None:
        alarm, woken, thread = threading.Lock(), True, threading.get_ident()
        alarm.acquire()
        while True:
            with self._lock:
                if woken:
                    self._waking = False
                attempt = self._todo.popleft() if self._todo else None
                if self._todo and not self._waking:
                    self._wake()
                elif attempt is None:
                    if self._closed:
                        return
                    self._sleeping.append(alarm)
            woken = attempt is None
            if attempt is None:
                alarm.acquire()
            else:
                attempt.control.runner = thread
                self._finish(attempt, self._context.copy().run(drive, execute(attempt)))
