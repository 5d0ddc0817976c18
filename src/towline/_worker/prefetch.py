"""Jobs that are claimed before a slot is free for them, so that no slot waits for a claim. This does no I/O.

They are ordinary claims that have not started. So they are few, only of tasks that have been quick on this worker, and
go back if that turns out to be wrong.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from towline._jobs.row import Claim
from towline._worker.attempt import Attempt, Result
from towline._worker.config import Config
from towline._worker.handlers import Handler
from towline._worker.pacing import NEVER

#: A task is short once this many of its attempts in a row have been.
_SHORT_IN_A_ROW: Final = 3
#: After a claim ahead has found less than it asked for, the next would most likely do the same.
_PAUSE: Final = 0.05


class Prefetch:
    def __init__(self, config: Config, handlers: Mapping[str, Handler]) -> None:
        #: The tasks whose jobs may be claimed ahead.
        self.short: set[str] = set()
        self._concurrency, self._longest_wait = config.concurrency, config.timings.prefetch_wait
        self._longest_attempt = config.timings.short_attempt - config.next_job_delay
        #: For each task that could ever be short, how many of its attempts in a row have been.
        self._streaks = {name: 0 for name, each in handlers.items() if not (each.flow or each.policy.at_most_once)}
        #: What is left of each claim, and when it came.
        self._waiting: deque[tuple[list[Claim], float]] = deque()
        self._count = 0
        self._paused_until = 0.0

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def overdue_at(self) -> float:
        """When to `give_up`, unless the oldest job has started by then."""
        return self._waiting[0][1] + self._longest_wait if self._waiting else NEVER

    def held(self) -> set[tuple[int, int]]:
        """The id and token of each job that waits here."""
        return {(claim.id, claim.token) for claims, _ in self._waiting for claim in claims}

    def room(self, running: Iterable[Attempt], now: float) -> int | None:
        """How many more jobs may wait here: one for each slot that will soon be free. None if none may be claimed."""
        if not self.short or now < self._paused_until:
            return None
        long = len([attempt for attempt in running if attempt.claims[0].task not in self.short])
        return self._concurrency - long - self._count

    def add(self, claims: list[Claim], now: float, *, full: bool) -> None:
        """`full` says that the claim got all that it asked for."""
        if claims:
            self._waiting.append((claims, now))
            self._count += len(claims)
        if not full:
            self._paused_until = now + _PAUSE

    def take(self, most: int, now: float) -> Iterator[tuple[list[Claim], float]]:
        """The oldest, in groups, each with the seconds that it has waited."""
        while most > 0 and self._waiting:
            claims, since = self._waiting[0]
            taken = claims[:most]
            del claims[:most]
            if not claims:
                self._waiting.popleft()
            most, self._count = most - len(taken), self._count - len(taken)
            yield taken, now - since

    def drop(self, lost: set[tuple[int, int]]) -> None:
        """Forget those of these claims, each an id and a token, that still wait here."""
        for claims, _ in self._waiting:
            claims[:] = [claim for claim in claims if (claim.id, claim.token) not in lost]
        self._waiting = deque(each for each in self._waiting if each[0])
        self._count = sum(len(claims) for claims, _ in self._waiting)

    def give_up(self) -> set[tuple[int, int]]:
        """Empty it, and return what it `held`. Each task has to prove short again."""
        held = self.held()
        self._waiting.clear()
        self._count, self._streaks = 0, dict.fromkeys(self._streaks, 0)
        self.short.clear()
        return held

    def ended(self, results: Iterable[tuple[Attempt, Result]], now: float) -> None:
        for attempt, _ in results:
            claim = attempt.claims[0]
            if claim.task not in self._streaks:
                continue
            if now - attempt.began > self._longest_attempt:
                self._streaks[claim.task] = 0
                self.short.discard(claim.task)
            elif claim.task not in self.short:
                self._streaks[claim.task] += 1
                if self._streaks[claim.task] >= _SHORT_IN_A_ROW:
                    self.short.add(claim.task)
