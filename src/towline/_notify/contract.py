"""Wake-ups are hints. One may be lost, merged with others, or come before the commit that it is about."""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import cache
from typing import Protocol


class Wake(enum.IntFlag):
    """Merged wake-ups are the union of their flags."""

    NONE = 0
    WORK = 1  # a job may be able to run, or to run sooner
    ABORT = 2  # a running job was taken from its worker
    EARLY = 4  # sent from inside a transaction, so look again until it may have committed
    EVERYONE = 8  # in a large fleet, not only the few workers that the draw picks

    @cache  # the inherited operator is slow, and every write uses it
    def __or__(self, other: int) -> Wake:
        return Wake(int(self) | other)


#: Called on the listening loop with the flags, and a random number that every listener is given alike.
Receiver = Callable[[Wake, int], None]


class Notifier(Protocol):
    #: Whether wake-ups from other processes can arrive at all.
    reaches_others: bool
    #: One that has to poll for changes may do so this many times less often, because others are watching too.
    stride: int

    def send(self, wake: Wake) -> None:
        """Never blocks and never raises. Safe from any thread, and after a fork."""

    def inline_notify(self) -> str | None:
        """A message that the store, if it is a `Carrier`, may send with a commit in place of `send(Wake.WORK)`."""

    async def listen(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        """Until cancelled, reconnecting with backoff. `connected` hears of each change, once it really holds."""

    def close(self) -> None:
        """Send what is waiting, within a second or so. A later `send` starts it again."""
