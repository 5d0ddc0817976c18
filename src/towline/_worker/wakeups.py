"""Telling the dispatcher when to look at the store: on a wake-up that is meant for it, and by polling behind those.

When more than four workers serve the same tasks and queues, only two react to each wake-up. If they run out of slots,
they wake the rest.
"""

from __future__ import annotations

import asyncio
import random
from typing import Final

from towline._notify.contract import Notifier, Wake
from towline._worker.config import Config
from towline._worker.dispatcher import Dispatcher
from towline._worker.heartbeat import Heartbeat
from towline._worker.ticker import Ticker

_SMALL_FLEET: Final = 4
_LONGEST_STRIDE: Final = 50
_WAKE_OTHERS_EVERY: Final = 0.25
#: The first and the last pause between looks for a job whose transaction had not committed when its wake-up was sent.
_FIRST_PAUSE: Final = 0.002
_LAST_PAUSE: Final = 5.0


class Wakeups:
    def __init__(
        self, config: Config, dispatcher: Dispatcher, notifier: Notifier, heartbeat: Heartbeat, ticker: Ticker
    ) -> None:
        self.listening, self._ticker = False, ticker
        self._config, self._dispatcher, self._notifier, self._heartbeat = config, dispatcher, notifier, heartbeat
        self._listening_changed = asyncio.Event()
        #: Whether this worker is one of the two that the rest rely on, and whether it has since run out of slots.
        self._chosen = False
        self._overflowed = asyncio.Event()
        #: The wake-ups that were sent before their commit, and the next look for what they announced.
        self._early = Wake.NONE
        self._next_look: asyncio.TimerHandle | None = None
        self._pause = 0.0
        dispatcher.on_full, dispatcher.on_due = self._on_full, self._choose_self

    async def listen(self) -> None:
        try:
            await self._notifier.listen(self._receive, self._connected)
        finally:
            if self._next_look:
                self._next_look.cancel()

    async def poll(self) -> None:
        timings = self._config.timings
        while True:
            usual = timings.poll_when_listening if self.listening else timings.poll_when_not_listening
            self._listening_changed.clear()
            try:
                async with asyncio.timeout((self._config.poll_interval or usual) * random.uniform(0.8, 1)):
                    await self._listening_changed.wait()
            except TimeoutError:
                self._act(Wake.WORK | Wake.SCHEDULE | (Wake.NONE if self.listening else Wake.ABORT))

    async def wake_others(self) -> float:
        """A chore: once this worker has overflowed, wake the rest of the fleet if there is work left for it."""
        await self._overflowed.wait()
        self._overflowed.clear()
        early = self._early & Wake.EARLY  # such a job cannot be seen yet
        try:
            if not (early or await self._dispatcher.leaves_work()):
                return 0.01
        except BaseException:
            self._overflowed.set()
            raise
        self._notifier.send(Wake.WORK | Wake.EVERYONE | early)
        return _WAKE_OTHERS_EVERY

    def _connected(self, listening: bool) -> None:
        self.listening = listening and self._notifier.reaches_others
        self._listening_changed.set()
        if listening:  # whatever was sent meanwhile is lost
            self._dispatcher.retry_now()
            self._act(Wake.WORK | Wake.SCHEDULE)

    def _receive(self, wake: Wake, draw: int) -> None:
        """Every worker is given the same random `draw`, from which each works out whether it is one of the two."""
        rank, peers = self._heartbeat.rank, self._heartbeat.peers
        large = peers > _SMALL_FLEET
        # Idle workers in a large fleet share the polling. One with jobs does not, so that it hears of aborts at once.
        self._notifier.stride = min(peers, _LONGEST_STRIDE) if large and not self._dispatcher.slots.running else 1
        if large and wake & Wake.WORK and not wake & Wake.EVERYONE:
            if (rank - draw) % peers < 2:
                self._choose_self()
            else:
                wake &= ~Wake.WORK
        self._act(wake)
        if wake & Wake.EARLY and wake & (Wake.WORK | Wake.ABORT | Wake.SCHEDULE):
            self._early |= wake
            if self._next_look is None or self._pause > _FIRST_PAUSE:
                self._look_again(_FIRST_PAUSE)

    def _act(self, wake: Wake) -> None:
        if wake & Wake.WORK:
            self._dispatcher.wake()
        if wake & Wake.ABORT and self._dispatcher.slots.running:
            self._dispatcher.reconcile()
        if wake & Wake.SCHEDULE:
            self._ticker.wake()

    def _look_again(self, pause: float) -> None:
        """The commit may come at any time, and the longer it has taken the less a little more matters."""
        if self._next_look:
            self._next_look.cancel()
        if pause > _LAST_PAUSE:
            self._next_look, self._early = None, Wake.NONE
            return

        def look() -> None:
            self._act(self._early)
            self._look_again(pause * 2.5)

        self._next_look, self._pause = asyncio.get_running_loop().call_later(pause, look), pause

    def _choose_self(self) -> None:
        self._chosen = self._heartbeat.peers > _SMALL_FLEET
        if not self._dispatcher.slots.free:
            self._on_full()

    def _on_full(self) -> None:
        if self._chosen:
            self._chosen = False
            self._overflowed.set()
