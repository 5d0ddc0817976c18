"""The hot path: storing plain completions and claiming ordinary jobs, both in one request.

Nothing is flushed on a timer: while one exchange is on its way, the next batch forms by itself. Behind a backlog,
each exchange takes half of the slots and two are on their way at once, so the store and this process work side by side.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import Final

from towline._common.errors import Contended
from towline._jobs.row import Claim
from towline._store.contract import Claimant, ClaimRequest
from towline._worker.attempt import Attempt
from towline._worker.connection import Connection
from towline._worker.host import Host
from towline._worker.outbox import Outbox
from towline._worker.scope import Scope
from towline._worker.slots import Slots

#: With fewer slots than this, halving a batch costs more than it gains.
_WORTH_HALVING: Final = 8
_MOST: Final = 1000


class Exchanges:
    def __init__(
        self,
        host: Host,
        holder: int,
        connection: Connection,
        scope: Scope,
        slots: Slots,
        outbox: Outbox,
        landed: Callable[[list[Attempt], list[Claim]], None],
    ) -> None:
        self._host, self._holder, self._connection = host, holder, connection
        self._scope, self._slots, self._outbox, self._landed = scope, slots, outbox, landed
        #: Whether a claim might find something.
        self.hungry = True
        self._stirs = 0
        concurrency = host.config.concurrency
        self._overlaps = concurrency >= _WORTH_HALVING and not host.store.single_writer
        self._half = min(concurrency // 2, _MOST)
        self._backlog = False
        self._flights: set[asyncio.Task[None]] = set()
        self._under_way = self._promised = 0
        self._error: Exception | None = None

    @property
    def free(self) -> int:
        """The slots that no claim on its way could fill."""
        return max(self._slots.free - self._promised, 0)

    @property
    def busy(self) -> bool:
        return bool(self._under_way or self._error)

    @property
    def ready(self) -> bool:
        if self._under_way:
            return self._under_way < 2 and self._backlog and self.hungry and self.free >= self._half
        return bool(self._outbox.plain or (self.hungry and self.free))

    def stir(self) -> None:
        self.hungry = True
        self._stirs += 1
        self._scope.stir()

    def claimant(self) -> Claimant:
        # Random, since a failover can rewind a counter. A job is in a batch only once, so they can share it.
        return Claimant(secrets.randbits(62), self._holder, self._host.worker)

    def check(self) -> None:
        """Raise what an exchange met while nobody was waiting for it."""
        error, self._error = self._error, None
        if error:
            raise error

    async def send(self) -> None:
        while self.ready:
            halving = self._backlog and self._overlaps
            most = self._half if halving else _MOST
            want = self._scope.want(min(self.free, most)) if self.hungry and self.free else None
            if want and not want.tasks:
                self.hungry, want = not self._scope.took(want, [], time.monotonic()), None
            if not (want or self._outbox.plain):
                return
            if not halving:
                return await self._exchange(*self._book(want, most))
            self._launch(want, most)

    async def store(self, *, wait: bool) -> None:
        """Store the completions and claim nothing."""
        if self._outbox.plain and self._overlaps and not (wait or self._under_way):
            self._launch(None, _MOST)
        elif self._outbox.plain:
            await self._exchange(*self._book(None, _MOST))

    async def land(self, *, cancel: bool = False) -> None:
        """Wait until none is on its way."""
        if cancel and self._flights:
            await asyncio.sleep(0)  # one that had not started would not hand its completions back
            for flight in self._flights:
                flight.cancel()
        if self._flights:
            await asyncio.wait(self._flights)

    def _book(self, want: ClaimRequest | None, most: int) -> tuple[ClaimRequest | None, list[Attempt]]:
        self._under_way += 1
        self._promised += want.limit if want else 0
        return want, self._outbox.take_plain(most)

    def _launch(self, want: ClaimRequest | None, most: int) -> None:
        async def fly(want: ClaimRequest | None, attempts: list[Attempt]) -> None:
            try:
                await self._exchange(want, attempts)
            except Exception as error:
                self._error = error
                self._landed([], [])

        flight = asyncio.create_task(fly(*self._book(want, most)))
        self._flights.add(flight)
        flight.add_done_callback(self._flights.discard)

    async def _exchange(self, want: ClaimRequest | None, attempts: list[Attempt]) -> None:
        done, claimant = self._outbox.done(attempts), self.claimant()
        watched = any(attempt.claim.watched for attempt in attempts)
        began, stirs = time.monotonic(), self._stirs
        try:
            completed, claims = await self._connection.read(
                lambda db: db.complete_and_claim(done, want, claimant, watched=watched)
            )
        except BaseException as error:
            self._backlog = False
            if isinstance(error, Contended) and self._host.store.single_writer:
                self._outbox.plain += attempts
            else:
                self._outbox.exchanged(attempts, ())
            raise
        finally:
            self._under_way -= 1
            self._promised -= want.limit if want else 0
        if attempts:
            self._outbox.exchanged(attempts, completed)
        if want:
            self._backlog = len(claims) == want.limit
            if self._scope.took(want, claims, began) and stirs == self._stirs:  # no wake-up came meanwhile
                self.hungry = False
        self._landed(attempts, claims)
