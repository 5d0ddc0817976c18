"""The thread that publishes this process's wake-ups, so that whoever sends one never waits for a server."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from time import monotonic

from towline._db.forks import ForkAware, abandon
from towline._notify.contract import Wake
from towline._notify.transport import Outage, Publisher, Transport

MERGE_WINDOW = 0.005
_EARLY_MERGE_WINDOW = 0.025  # After an early wake-up, workers keep looking by themselves.
_FLUSH_TIMEOUT = 1.0


class _Condition(threading.Condition):
    """One that still works if eventlet patches the process after it was made.

    eventlet swaps the lock that `with` takes, but not the one that `wait` and `notify` use. This keeps to the latter.
    """

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class Sender(ForkAware):
    """Publishes from a thread, started on demand: the first wake-up at once, and those that follow closely as one."""

    def __init__(self, transport: Transport, message: Callable[[int], str]) -> None:
        """`message` gives the text for some flags."""
        self._transport, self._message = transport, message
        self._reset()
        super().__init__()

    def _reset(self) -> None:
        self.pending = 0
        self.thread: threading.Thread | None = None
        self._publisher: Publisher | None = None
        self._changed = _Condition()  # reentrant, as a signal handler or a finaliser may come here too
        self._running = self._stopping = self._pausing = False

    def post(self, flags: int) -> None:
        with self._changed:
            self.pending |= flags
            if not self._pausing:  # or it would wake only to sleep again
                self._changed.notify()
            was_running, self._running = self._running, True
        if was_running:
            return
        outage = Outage(self._transport.address, "send")
        try:
            # Made here and not in the thread, where a fork or the interpreter's exit could interrupt its imports.
            publisher = self._publisher = self._transport.publisher()
            thread = threading.Thread(target=self._run, args=(publisher, outage), name="towline-notify", daemon=True)
            thread.start()
            self.thread = thread
            _senders.add(self)
        except Exception as error:  # No library, or no thread to be had. It stays "running", so this is logged once.
            outage.report(error)

    def stop(self) -> None:
        """Let the thread end once it has sent what is waiting."""
        with self._changed:
            self._stopping = self._running
            self._changed.notify()

    def after_fork_in_child(self) -> None:
        if self._publisher:
            abandon(self._publisher)
        self._reset()

    def _run(self, publisher: Publisher, outage: Outage) -> None:
        pid = os.getpid()
        while flags := self._take():
            window_end = monotonic() + (_EARLY_MERGE_WINDOW if flags & Wake.EARLY._value_ else MERGE_WINDOW)
            try:
                publisher.publish(self._message(flags))
                pause, flags = window_end - monotonic(), 0
                if outage.failures:
                    outage.over()
            except Exception as error:
                pause = outage.failed(error)
            with self._changed:
                if not (self._stopping and pause):  # When stopping, only a stale connection gets another try.
                    self.pending |= flags
                self._pausing = True
                self._changed.wait_for(lambda: self._stopping, pause)
                self._pausing = False
            if os.getpid() != pid:  # gevent's threads survive a fork, and the connection is the parent's.
                threading.Event().wait()  # for ever: `threading` has forgotten it, and would raise if it ended
        publisher.close()

    def _take(self) -> int:
        """Wait for flags to send. 0 means that the thread must end, and the next `post` starts another."""
        with self._changed:
            self._changed.wait_for(lambda: self.pending or self._stopping)
            flags, self.pending = self.pending, 0
            if not flags:
                self._running = self._stopping = False
            return flags


def flush(senders: list[Sender]) -> None:
    deadline = monotonic() + _FLUSH_TIMEOUT
    for sender in senders:
        sender.stop()
    for sender in senders:
        if sender.thread and sender.thread is not threading.current_thread():
            sender.thread.join(max(0, deadline - monotonic()))


#: A thread keeps its sender alive, so this includes that of a script that enqueues, drops its client and exits.
_senders: weakref.WeakSet[Sender] = weakref.WeakSet()
atexit.register(lambda: flush(list(_senders)))
