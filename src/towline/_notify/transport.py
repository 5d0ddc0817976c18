"""What a server must offer to carry wake-ups, and how senders and listeners behave while it fails."""

from __future__ import annotations

import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

from towline._db.address import Address
from towline._db.errors import describe

logger = logging.getLogger("towline")

TIMEOUT = 5.0  # for one request, or for connecting to one host
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0

Deliver: TypeAlias = Callable[[str], None]
#: Returns once the server has answered on the subscribed connection.
Ping: TypeAlias = Callable[[], Awaitable[object]]


class Publisher(Protocol):
    """It blocks. An event loop would not do: under gevent, it would seem to run in every request of the process."""

    def publish(self, text: str) -> None:
        """Connect if need be, and return once the server has the text."""

    def close(self) -> None: ...


class Transport(Protocol):
    """One namespace's channel on one server. Making a transport checks the address, and imports no library."""

    address: Address
    library: str  # the module that listening needs,
    extra: str  # and the extra that installs it

    def publisher(self) -> Publisher:
        """Imports what publishing needs, and does no I/O."""

    def subscribe(self, deliver: Deliver, lost: Callable[[], None]) -> AbstractAsyncContextManager[Ping]:
        """A connection that is subscribed on entry, and never reconnects. `ConfigError` means: do not retry."""


def topic(address: Address) -> str:
    """Where a namespace's wake-ups are published, on a server that takes dotted names."""
    return f"towline.{address.namespace}.wake"


class Outage:
    """Backs off between attempts, and logs once however many of them fail."""

    def __init__(self, address: Address, verb: str) -> None:
        self._address, self._verb = address, verb
        self.failures = 0

    def failed(self, error: Exception) -> float:
        """How long to pause. The first failure is usually a stale connection, so it is retried at once, unlogged."""
        self.failures += 1
        if self.failures == 1:
            return 0
        if self.failures == 2:
            self.report(error)
        pause = min(_FIRST_PAUSE * 2.0 ** min(self.failures - 2, 16), _LONGEST_PAUSE)
        return random.SystemRandom().uniform(pause / 2, pause)  # so that a fleet does not come back all at once

    def report(self, error: Exception) -> None:
        reason = "no answer in time" if isinstance(error, TimeoutError) else describe(self._address, error)
        where = "" if str(self._address) in reason else f" through {self._address}"
        logger.warning("cannot %s wake-ups%s, so jobs are found by polling: %s", self._verb, where, reason)

    def over(self) -> None:
        if self.failures >= 2:
            logger.info("can %s wake-ups through %s again", self._verb, self._address)
        self.failures = 0
