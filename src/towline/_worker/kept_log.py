"""Gathering what one attempt logs, for a task that has the setting `logs`."""

from __future__ import annotations

import logging
import threading
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Final

from towline._common.stored import write
from towline._common.text import plural, scrub
from towline._jobs.outcome import Ending
from towline._jobs.row import Claim
from towline._ops.job_logs import StoredRecord
from towline._store.contract import Clock
from towline._worker import logs

_MESSAGE_BYTES: Final = 4_000
#: A long log keeps this much of its start and of its end, as stored.
_HEAD_BYTES: Final = 16_000
_TAIL_BYTES: Final = 48_000
_FAILURES: Final = (Ending.FAILED, Ending.FATAL, Ending.CRASHED)

_current: ContextVar[KeptLog | None] = ContextVar("towline_kept_log", default=None)


class KeptLog:
    """Making one starts to gather the records of the current context. Any thread may add to it."""

    def __init__(self, claim: Claim, now: Clock, *, only_failures: bool) -> None:
        self.claim, self._now, self._only_failures = claim, now, only_failures
        self._lock = threading.RLock()  # a signal handler may log in the middle of `add`
        self._head: list[bytes] = []
        self._tail: deque[tuple[int, bytes]] = deque()
        self._bytes_seen = self._tail_bytes = self._left_out = 0
        _watch_loggers()
        logs.current.set(claim)
        _current.set(self)

    def add(self, record: logging.LogRecord) -> None:
        at = self._now()
        stored = self._encode(at, record.levelname, record.name, _message(record))
        with self._lock:
            self._bytes_seen += len(stored)
            if self._bytes_seen <= _HEAD_BYTES:
                return self._head.append(stored)
            self._tail.append((at, stored))
            self._tail_bytes += len(stored)
            while self._tail_bytes > _TAIL_BYTES:
                self._tail_bytes -= len(self._tail.popleft()[1])
                self._left_out += 1

    def text(self, ending: Ending) -> str | None:
        """What to store for an attempt that ends so, if anything."""
        if not self._bytes_seen or (self._only_failures and ending not in _FAILURES):
            return None
        with self._lock:
            records, tail = list(self._head), list(self._tail)
            if self._left_out:
                note = f"{plural(self._left_out, 'record')} left out here, since the log was too long"
                records.append(self._encode(tail[0][0], "WARNING", "towline", note))
        return f"[{b','.join([*records, *(stored for _, stored in tail)]).decode()}]"

    def _encode(self, at: int, level: str, logger: str, message: str) -> bytes:
        texts = scrub(level, 32), scrub(logger, 200), scrub(message, _MESSAGE_BYTES)
        return write(StoredRecord(at, self.claim.attempt, *texts)).encode()


def _message(record: logging.LogRecord) -> str:
    try:
        return logging.Formatter().format(logging.makeLogRecord(vars(record)))  # a copy, as formatting changes it
    except Exception as error:
        return f"{record.msg} (it cannot be formatted: {error})"


@cache
def _watch_loggers() -> None:
    """See each record that has passed its logger's level and filters.

    A handler of ours would miss loggers that do not propagate, be removed by `dictConfig`, and keep `basicConfig` and
    Python's last-resort output from working.
    """
    call_handlers = logging.Logger.callHandlers

    def keep_and_call(self: logging.Logger, record: logging.LogRecord) -> None:
        # A task inherits the context in which it was started, so the log may be another attempt's.
        if (log := _current.get()) and log.claim is logs.current.get() and record.name != logs.logger.name:
            with suppress(Exception):  # logging must not fail the handler
                log.add(record)
        call_handlers(self, record)

    logging.Logger.callHandlers = keep_and_call  # type: ignore[method-assign]
