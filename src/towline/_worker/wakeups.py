"""Deciding when an idle loop looks at the store: on a wake-up meant for it, and by polling behind those."""

from __future__ import annotations

import asyncio
import random
from typing import Final

from towline._notify.contract import Notifier, Wake
from towline._worker.connection import Connection
from towline._worker.heartbeat import Heartbeat
from towline._worker.loop import Loop

_POLL_NOTIFIED: Final = 5.0
_POLL_ALONE: Final = 0.25
#: Among more than this many like workers a wake-up picks two, who rouse the rest if they cannot cope.
_SMALL_FLEET: Final = 4
_LONGEST_STRIDE: Final = 50
_ROUSE_EVERY: Final = 0.25


class Wakeups:
    def __init__(self, loop: Loop, notifier: Notifier, heartbeat: Heartbeat, poll_interval: float | None) -> None:
        self._loop, self._notifier, self._heartbeat, self._poll_interval = loop, notifier, heartbeat, poll_interval
        self._listening = False
        self._changed = asyncio.Event()
        self._picked = False
        self._overflowed = asyncio.Event()
        self._second_look: asyncio.TimerHandle | None = None
        self._early = Wake.NONE
        self._pause = 0.0
        loop.on_full, loop.on_due = self._pass_on, self._pick

    async def listen(self) -> None:
        try:
            await self._notifier.listen(self._receive, self._connected)
        finally:
            if self._second_look:
                self._second_look.cancel()

    async def poll(self) -> None:
        while True:
            interval = self._poll_interval or (_POLL_NOTIFIED if self._listening else _POLL_ALONE)
            self._changed.clear()
            try:
                async with asyncio.timeout(interval * random.uniform(0.8, 1)):
                    await self._changed.wait()
            except TimeoutError:
                self._loop.look()
                if not self._listening and self._loop.slots.running:
                    self._loop.audit()

    async def relay(self, connection: Connection) -> float:
        """A chore: when we were picked and are full, rouse the rest of the fleet if there is work left for it."""
        await self._overflowed.wait()
        self._overflowed.clear()
        early = self._early & Wake.EARLY  # such a job cannot be seen yet
        try:
            if not (early or await self._loop.leaves_work(connection)):
                return 0.01
        except BaseException:
            self._overflowed.set()
            raise
        self._notifier.send(Wake.WORK | Wake.EVERYONE | early)
        return _ROUSE_EVERY

    def _connected(self, listening: bool) -> None:
        self._listening = listening and self._notifier.reaches_others
        self._changed.set()
        if listening:  # whatever was sent meanwhile is lost
            self._loop.store_is_back()

    def _receive(self, wake: Wake, draw: int) -> None:
        heartbeat = self._heartbeat
        # Idle workers in a large fleet share the watch. One with jobs keeps it up, to hear of aborts at once.
        resting = heartbeat.peers > _SMALL_FLEET and not self._loop.slots.running
        self._notifier.stride = min(heartbeat.peers, _LONGEST_STRIDE) if resting else 1
        if wake & Wake.WORK and heartbeat.peers > _SMALL_FLEET and not wake & Wake.EVERYONE:
            if (heartbeat.rank - draw) % heartbeat.peers < 2:
                self._pick()
            else:
                wake &= ~Wake.WORK
        self._act(wake)
        if wake & Wake.EARLY and wake & (Wake.WORK | Wake.ABORT):
            self._early |= wake
            if self._second_look is None or self._pause > 0.002:
                self._look_again(0.002)

    def _act(self, wake: Wake) -> None:
        if wake & Wake.WORK:
            self._loop.look()
        if wake & Wake.ABORT and self._loop.slots.running:
            self._loop.audit()

    def _look_again(self, pause: float) -> None:
        """The commit may come at any time, and the longer it has taken the less a little more matters."""
        if self._second_look:
            self._second_look.cancel()
        if pause > _POLL_NOTIFIED:
            self._second_look, self._early = None, Wake.NONE
            return

        def look() -> None:
            self._act(self._early)
            self._look_again(pause * 2.5)

        self._second_look, self._pause = asyncio.get_running_loop().call_later(pause, look), pause

    def _pick(self) -> None:
        self._picked = self._heartbeat.peers > _SMALL_FLEET
        if not self._loop.slots.free:
            self._pass_on()

    def _pass_on(self) -> None:
        if self._picked:
            self._picked = False
            self._overflowed.set()
