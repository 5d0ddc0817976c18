"""The settings of a task that decide what follows an attempt which did not succeed."""

from __future__ import annotations

from typing import Final, TypeAlias

import msgspec

from towline._common import clock
from towline._common.errors import Fatal
from towline._tasks.retry import Retry, backoff
from towline._tasks.settings import Settings
from towline._tasks.step import Step

#: What the main script is called in a child process, so that its guarded part does not run there.
MAIN_IN_CHILD: Final = "__towline_main__"

#: For each exception that an attempt raised (a group has several), the names of the classes that it is an instance of.
Raised: TypeAlias = frozenset[frozenset[str]]


class Policy(msgspec.Struct, frozen=True, omit_defaults=True):
    """It names classes and holds no code, so a worker can publish it for whoever has to recover its jobs.

    Its JSON, and so each default, is part of the stored format. Times are microseconds.
    """

    max_attempts: int | None = 20
    max_crashes: int = 5
    delay: int = 10 * clock.SECOND
    multiplier: float = 2
    max_delay: int = 300 * clock.SECOND
    jitter: float = 0.1
    give_up_on: tuple[str, ...] = ()
    only_on: tuple[str, ...] | None = None
    at_most_once: bool = False
    on_dead: Step | None = None
    process: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Policy:
        retry = settings.retry
        delay, longest = (clock.micros(clock.seconds(each, "a delay")) for each in (retry.delay, retry.max_delay))
        return cls(
            max_attempts=retry.max_attempts,
            max_crashes=retry.max_crashes,
            delay=min(delay, longest),
            multiplier=float(retry.multiplier),
            max_delay=longest,
            jitter=float(retry.jitter),
            give_up_on=tuple(map(class_name, retry.give_up_on)),
            only_on=None if retry.only_on is None else tuple(map(class_name, retry.only_on)),
            at_most_once=settings.at_most_once,
            on_dead=settings.on_dead,
            process=settings.process,
        )

    def backoff(self, failures: int) -> int:
        delay, longest = self.delay / clock.SECOND, self.max_delay / clock.SECOND
        return clock.micros(backoff(Retry(None, delay, self.multiplier, longest, self.jitter), failures))

    def retries(self, raised: Raised) -> bool:
        """Whether every one of these exceptions may be retried."""
        fatal = class_name(Fatal), *self.give_up_on
        return all(
            names.isdisjoint(fatal) and (self.only_on is None or not names.isdisjoint(self.only_on)) for names in raised
        )


def class_name(kind: type) -> str:
    return f"{'__main__' if kind.__module__ == MAIN_IN_CHILD else kind.__module__}.{kind.__qualname__}"


def class_names(*kinds: type) -> frozenset[str]:
    """The names of these classes and of all their bases."""
    return frozenset(class_name(base) for kind in kinds for base in kind.__mro__)
