"""Outcomes on their way to the store. A claim is ours until its outcome is stored or turns out to be lost."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Final

from towline._common.errors import Contended
from towline._db.contract import DiskFull
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending, Outcome, Verdict
from towline._ops import settle
from towline._ops.transactions import LockedJobs
from towline._store.contract import Completion
from towline._worker.announcer import Announcer, Exceptions
from towline._worker.attempt import Attempt
from towline._worker.connection import Connection

_BATCH: Final = 1000
#: How often an outcome may fail by itself, on a store that takes other writes, before a failure takes its place.
_STRIKES: Final = 5


@dataclass(slots=True)
class _Letter:
    outcome: Outcome
    attempt: Attempt | None  # None for a claim that we never knew we had
    alone: bool = False  # it was in a batch that failed
    strikes: int = 0
    locked: int = 0
    due_at: float = 0.0


class Outbox:
    def __init__(
        self, announcer: Announcer, stored: Callable[[LockedJobs, Exceptions], None], *, keep_frames: bool
    ) -> None:
        #: Plain completions, which ride with the next claim.
        self.plain: list[Attempt] = []
        self._letters: list[_Letter] = []
        self._announcer, self._stored, self._keep_frames = announcer, stored, keep_frames

    def __bool__(self) -> bool:
        return bool(self.plain or self._letters)

    @property
    def due_at(self) -> float:
        return min((letter.due_at for letter in self._letters), default=math.inf) if self._letters else math.inf

    def holds(self) -> set[tuple[int, int]]:
        outcomes = [*(each.outcome for each in self.plain), *(each.outcome for each in self._letters)]
        return {(outcome.job_id, outcome.token) for outcome in outcomes if outcome}

    def post(self, outcome: Outcome, attempt: Attempt | None) -> None:
        self._letters.append(_Letter(outcome, attempt))

    def take_plain(self, most: int) -> list[Attempt]:
        attempts, self.plain = self.plain[:most], self.plain[most:]
        return attempts

    @staticmethod
    def done(attempts: list[Attempt]) -> list[Completion]:
        return [Completion(each.claim.id, each.claim.token, each.outcome.output) for each in attempts]  # type: ignore[union-attr, arg-type]

    def exchanged(self, attempts: list[Attempt], completed: Collection[int]) -> None:
        """Those that the exchange left undone go the long way, which finds out why."""
        if len(completed) == len(attempts) and not self._announcer.attentive:
            return
        ids = [attempt.claim.id for attempt in attempts]
        # If we hold two claims on one job, its id does not say which of them was honoured.
        completed = set(completed) if len(set(ids)) == len(ids) else set()
        for attempt in attempts:
            if attempt.claim.id not in completed:
                self.post(attempt.outcome, attempt)  # type: ignore[arg-type]
            elif self._announcer.attentive:
                self._announcer.ended("job.completed", attempt)

    async def deliver(self, connection: Connection) -> None:
        now = time.monotonic()
        due = [letter for letter in self._letters if letter.due_at <= now]
        if together := [letter for letter in due if not letter.alone][:_BATCH]:
            await self._send(connection, together)
        for letter in sorted((each for each in due if each.alone), key=lambda each: each.strikes):
            await self._send(connection, [letter])

    async def _send(self, connection: Connection, letters: list[_Letter]) -> None:
        try:
            verdicts, changes = await connection.write(settle.settle, [letter.outcome for letter in letters])
        except Contended:
            if connection.store.single_writer:
                raise
            for letter in letters:
                self._postpone(letter)
                letter.alone = True
            return
        except Exception as error:
            for letter in letters:
                # On a full disk a beat may fit where an outcome does not, through no fault of the outcome's.
                letter.strikes += letter.alone and not isinstance(error, DiskFull)
                letter.alone = True
                if letter.strikes >= _STRIKES and letter.attempt:
                    why = JobError("StoreError", f"the store would not take this attempt's outcome: {error}"[:2000])
                    claim, retry = letter.attempt.claim, letter.attempt.handler.settings.retry
                    letter.outcome = Outcome(claim.id, claim.token, Ending.FAILED, error=why, retry=retry)
            raise
        finished = {
            id(letter) for letter, verdict in zip(letters, verdicts, strict=True) if verdict is not Verdict.LOCKED
        }
        self._letters = [letter for letter in self._letters if id(letter) not in finished]
        exceptions = {letter.outcome.job_id: letter.attempt.exception for letter in letters if letter.attempt}
        self._stored(changes, exceptions)
        announced = {row.id for row, _ in changes.happened}
        for letter, verdict in zip(letters, verdicts, strict=True):
            if verdict is Verdict.LOCKED:
                self._postpone(letter)
            elif attempt := letter.attempt:
                attempt.let_go(keep_frames=self._keep_frames)
                repeat = verdict is Verdict.APPLIED and attempt.claim.id not in announced
                if repeat and letter.outcome.ending is Ending.COMPLETED:  # stored before, but the reply was lost
                    self._announcer.ended("job.completed", attempt)
                elif verdict is Verdict.LOST and not attempt.reason:
                    reason = await connection.read(settle.why_lost, attempt.claim)
                    self._announcer.ended("job.aborted", attempt, reason=reason)

    def _postpone(self, letter: _Letter) -> None:
        letter.due_at = time.monotonic() + min(0.02 * 2 ** min(letter.locked, 10), 1)
        letter.locked += 1
