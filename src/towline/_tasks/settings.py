"""The options of a task, which a registry and a worker can also give as defaults."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Protocol, TypedDict, runtime_checkable

from towline._common import clock
from towline._common.checks import check_flag, check_name, check_queue
from towline._common.defaults import KEEP, LEASE
from towline._common.errors import ConfigError, TowlineError
from towline._common.text import brief, suggest
from towline._tasks.flow import Batching, Limit, Rate, check_rules
from towline._tasks.retry import Retry
from towline._tasks.step import Step


@dataclass(frozen=True)
class Settings:
    """How a task runs. Durations are seconds."""

    retry: Retry = field(default_factory=Retry)
    timeout: float | None = None
    lease: float = LEASE
    keep: float = KEEP  # math.inf keeps finished jobs for ever
    process: bool = False
    logs: Literal["failed", "all"] | None = None
    limit: tuple[Limit, ...] = ()
    rate: tuple[Rate, ...] = ()
    fair_by: str | None = None
    at_most_once: bool = False
    on_dead: Step | None = None  # with no arguments yet
    batch: Batching | None = None


@runtime_checkable
class AnyTask(Protocol):
    """A `Task`, as the option `on_dead` needs it."""

    def _as_on_dead(self, what: str) -> Step: ...


class RunOptions(TypedDict, total=False):
    """The options that a worker reads, and so the only ones that it can give defaults for."""

    retry: Retry
    timeout: clock.Duration | None
    lease: clock.Duration
    keep: clock.Duration | None
    process: bool
    logs: Literal["failed", "all"] | None
    limit: Limit | Sequence[Limit] | None
    rate: Rate | Sequence[Rate] | None
    fair_by: str | None
    at_most_once: bool
    on_dead: AnyTask | None


class TaskOptions(RunOptions, total=False):
    queue: str
    priority: int
    expires: clock.Duration | None


def check_options(options: Mapping[str, object], where: str, *, also: Iterable[str] = ()) -> dict[str, Any]:
    """Check the options given to `where`. `also` names its other keywords, to suggest for a misspelt one."""
    checked = {}
    for name, value in options.items():
        if name not in _CHECKS:
            known = [*_CHECKS, *also]
            hint = suggest(name, known) or f" Its options are {', '.join(known)}."
            raise ConfigError(f"{where} has no option {name!r}.{hint}")
        checked[name] = _CHECKS[name](value, f"the {name} option of {where}")
    return checked


def check_priority(value: object, what: str, error: type[TowlineError] = ConfigError) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not -100 <= value <= 100:
        raise error(f"{what} must be a whole number from -100 to 100, not {brief(value)}")
    return int(value)


def _time_limit(value: object, what: str) -> float | None:
    seconds = math.inf if value is None else clock.seconds(value, what, zero=False)
    return None if seconds == math.inf else seconds


def _lease(value: object, what: str) -> float:
    seconds = clock.seconds(value, what, zero=False)
    if seconds == math.inf:
        raise ConfigError(f"{what} must be finite, or a lost worker's jobs would never run again")
    return seconds


def _retry(value: object, what: str) -> Retry:
    if not isinstance(value, Retry):
        raise ConfigError(f"{what} must be a Retry, such as Retry(max_attempts=1), not {brief(value)}")
    return value


def _logs(value: object, what: str) -> object:
    if value not in (None, "failed", "all"):
        raise ConfigError(f'{what} must be "failed", "all" or None, not {brief(value)}')
    return value


def _on_dead(value: object, what: str) -> Step | None:
    if not (value is None or isinstance(value, AnyTask)):
        raise ConfigError(f"{what} must be a task that takes job_id, not {brief(value)}")
    return None if value is None else value._as_on_dead(what)


_CHECKS: dict[str, Callable[[object, str], object]] = {
    "retry": _retry,
    "timeout": _time_limit,
    "lease": _lease,
    "keep": lambda value, what: math.inf if value is None else clock.seconds(value, what),
    "process": check_flag,
    "logs": _logs,
    "limit": partial(check_rules, Limit),
    "rate": partial(check_rules, Rate),
    "fair_by": lambda value, what: None if value is None else check_name(value, what, ConfigError),
    "at_most_once": check_flag,
    "on_dead": _on_dead,
    "expires": _time_limit,
    "queue": lambda value, what: check_queue(value, what, ConfigError),
    "priority": check_priority,
}
