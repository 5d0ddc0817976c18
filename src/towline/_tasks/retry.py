"""When a failed step runs again, and when it does not."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from typing import cast

from towline._common import clock
from towline._common.checks import check_count
from towline._common.errors import ConfigError, warn


@dataclass(frozen=True)
class Retry:
    """How often a failed step is tried again, and after how long.

    The wait after failure n is `min(delay * multiplier**(n-1), max_delay)`, give or take `jitter` of itself. So a
    `delay` over five minutes needs a higher `max_delay` too. The step dies at its `max_attempts`th failure (never, if
    that is None), once it has been lost with its worker `max_crashes` times, on an exception in `give_up_on`, or, if
    `only_on` is given, on one that is not in it.
    """

    max_attempts: int | None = 20
    delay: clock.Duration = 10
    multiplier: float = 2
    max_delay: clock.Duration = 300
    jitter: float = 0.1
    max_crashes: int = 5
    give_up_on: tuple[type[BaseException], ...] = ()
    only_on: tuple[type[BaseException], ...] | None = None

    def __post_init__(self) -> None:
        if self.max_attempts is not None:
            check_count(self.max_attempts, "Retry's max_attempts")
        check_count(self.max_crashes, "Retry's max_crashes")
        for name in ("delay", "max_delay"):
            object.__setattr__(self, name, clock.seconds(getattr(self, name), f"Retry's {name}"))
        delay, longest = cast(tuple[float, float], (self.delay, self.max_delay))
        if delay > longest and delay != Retry.delay:  # cutting the default delay is no surprise
            warn(f"Retry's delay of {delay:g} s is cut to its max_delay of {longest:g} s; raise max_delay too")
        if not (isinstance(self.multiplier, int | float) and 1 <= self.multiplier < math.inf):
            raise ConfigError(f"Retry's multiplier must be 1 or more, not {self.multiplier!r}")
        if not (isinstance(self.jitter, int | float) and 0 <= self.jitter <= 1):
            raise ConfigError(f"Retry's jitter must be from 0 to 1, not {self.jitter!r}")
        object.__setattr__(self, "give_up_on", _classes(self.give_up_on, "give_up_on"))
        if self.only_on is not None:
            object.__setattr__(self, "only_on", _classes(self.only_on, "only_on"))


def _classes(given: object, name: str) -> tuple[type[BaseException], ...]:
    kinds = tuple(given) if isinstance(given, tuple | list | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ConfigError(f"Retry's {name} takes exception classes, not {given!r}")
    return kinds


def backoff(retry: Retry, failures: int) -> float:
    """Seconds to wait after this many failures."""
    delay, longest = clock.seconds(retry.delay, "delay"), clock.seconds(retry.max_delay, "max_delay")
    try:
        wait = min(delay * float(retry.multiplier) ** (failures - 1), longest)
    except OverflowError:
        wait = longest if delay else 0
    return wait * random.uniform(1 - retry.jitter, 1 + retry.jitter)
