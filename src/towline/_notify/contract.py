"""Wake-ups are hints. One may be lost, merged with others, or come before the commit that it is about."""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import cache


class Wake(enum.IntFlag):
    """Merged wake-ups are the union of their flags."""

    NONE = 0
    WORK = 1  # a job may be able to run, or to run sooner
    ABORT = 2  # a running job was taken from its worker
    EARLY = 4  # sent from inside a transaction, so poll more often until that may have committed
    EVERYONE = 8  # every worker should react; without it, a large fleet lets a random few do so
    SCHEDULE = 16  # a schedule made at run time may be due sooner

    @cache  # the inherited operator is slow, and every write uses it
    def __or__(self, other: int) -> Wake:
        return Wake(int(self) | other)


#: Called on the listener's loop with the flags, and a random number that is the same for every listener.
Receiver = Callable[[Wake, int], None]


class Notifier:
    """Sends and receives wake-ups. This base class does neither, which is what `notify=False` asks for."""

    #: Whether wake-ups from other processes can arrive at all.
    reaches_others = False
    #: A notifier that polls for changes (SQLite's) may poll this many times less often, as other workers poll too.
    stride = 1

    def send(self, wake: Wake) -> None:
        """Never blocks and never raises. Safe from any thread, and after a fork."""

    def inline_notify(self) -> str | None:
        """A NOTIFY payload that the store may send in an INSERT itself, in place of `send(Wake.WORK)`."""
        return None

    async def listen(self, receive: Receiver, connected: Callable[[bool], None]) -> None:
        """Run until cancelled, reconnecting with backoff. `connected` is told when listening starts and stops."""
        import asyncio

        await asyncio.Future()

    async def round_trip(self) -> float | None:
        """The seconds that a wake-up takes to reach another process. It may raise, or never return."""
        return None

    def close(self) -> None:
        """Send what is waiting, within a second or so. A later `send` still works."""
