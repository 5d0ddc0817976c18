"""What a server must offer to carry wake-ups, and what sending and listening both do when it fails."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

from towline._db.address import Address
from towline._db.connection import describe
from towline._notify.message import new_draw

logger = logging.getLogger("towline")

WINDOW = 0.005  # wake-ups that follow another this closely are merged
TIMEOUT = 5.0  # for one request, or for connecting to one host
_CONNECT_TIMEOUT = 30.0  # for all of a URL's hosts
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class CannotListen(Exception):
    """Trying again would not help."""


class Link(Protocol):
    """One connection, to one namespace's channel. It never reconnects: after any error it is closed and replaced."""

    async def publish(self, text: str) -> None:
        """Returns once the server has it."""

    async def subscribe(self, deliver: Callable[[str], None], lost: Callable[[], None]) -> None:
        """Returns once the subscription holds."""

    async def ping(self) -> None:
        """Returns once the server has answered on the subscribed connection."""

    async def close(self) -> None: ...


class Transport(Protocol):
    """Making one checks the address, and imports no library."""

    address: Address
    library: str  # the module that it needs,
    extra: str  # and the extra that brings it

    async def connect(self) -> Link: ...


def topic(address: Address) -> str:
    """Where a namespace's wake-ups are published, on a server that takes dotted names."""
    return f"towline.{address.namespace}.wake"


async def connect(transport: Transport) -> Link:
    import asyncio

    async with asyncio.timeout(_CONNECT_TIMEOUT):
        return await transport.connect()


async def first_to_answer(attempts: Sequence[Callable[[], Awaitable[Link]]]) -> Link:
    for attempt in attempts[:-1]:
        with suppress(Exception):
            return await attempt()
    return await attempts[-1]()


async def hang_up(link: Link | None) -> None:
    import asyncio

    if link is not None:
        with suppress(Exception):
            async with asyncio.timeout(0.5):
                await link.close()


class Outage:
    """Paces the attempts, and logs once however many of them fail."""

    def __init__(self, address: Address, doing: str) -> None:
        self._address = address
        self._doing = doing
        self._failures = 0

    def failed(self, error: Exception) -> float:
        """How long to pause. A connection that was merely stale is replaced at once, and without a word."""
        self._failures += 1
        if self._failures == 1:
            return 0
        if self._failures == 2:
            self.report(error)
        pause = min(_FIRST_PAUSE * 2.0 ** min(self._failures - 2, 16), _LONGEST_PAUSE)
        return pause * (1 - new_draw() / 2**33)  # so that a fleet does not come back in step

    def report(self, error: Exception) -> None:
        reason = "no answer in time" if isinstance(error, TimeoutError) else describe(self._address, error)
        where = "" if str(self._address) in reason else f" through {self._address}"
        logger.warning("cannot %s wake-ups%s, so jobs are found by polling: %s", self._doing, where, reason)

    def over(self) -> None:
        if self._failures >= 2:
            logger.info("can %s wake-ups through %s again", self._doing, self._address)
        self._failures = 0
