"""Limits, rates and turn-taking, and the partition that a job waits in.

A job's partition (its `part`) is a pure function of its task's flow control and its arguments, so a producer and a
worker agree on it without talking. It begins with a signature of the rules that made it: a worker that meets another
signature knows that the code has changed, and works out the partition again.

A gate is what one limit or rate counts: all of a task's or a group's jobs, or those with one value of `per`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import msgspec

from towline._common import clock
from towline._common.errors import ConfigError
from towline._common.stored import digest


@dataclass(frozen=True)
class Limit:
    """At most `count` steps run at once across the fleet: in all, or for each value of the argument named `per`.

    Tasks whose limits name one `group` share it. With `ordered`, which needs a count of 1, steps run in the order in
    which they could first run, and one that is being retried keeps its place.
    """

    count: int
    _: KW_ONLY
    per: str | None = None
    group: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        _check(self)
        if self.ordered and self.count != 1:
            raise ConfigError(f"an ordered limit runs one step at a time; use Limit(1, ...), not {self.count}")

    def __str__(self) -> str:
        return f"{self.count} at a time{' in order' if self.ordered else ''}{_scope(self)}"


@dataclass(frozen=True)
class Rate:
    """No window of `seconds` holds more than `count` starts across the fleet, retries included.

    With `per`, that holds for each value of the argument of that name. Tasks whose rates name one `group` share it.
    """

    count: int
    seconds: clock.Duration = 1
    _: KW_ONLY
    per: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        _check(self)
        object.__setattr__(self, "seconds", clock.seconds(self.seconds, "a Rate's seconds", zero=False))
        if self._window >= clock.FOREVER:
            raise ConfigError("a Rate's seconds must be finite")

    @property
    def _window(self) -> int:
        return clock.micros(clock.seconds(self.seconds, "seconds"))

    def __str__(self) -> str:
        return f"{self.count} every {self.seconds:g} s{_scope(self)}"


def _check(rule: Limit | Rate) -> None:
    kind = type(rule).__name__
    if isinstance(rule.count, bool) or not isinstance(rule.count, int) or rule.count < 1:
        raise ConfigError(f"a {kind}'s count must be a whole number from 1 up, not {rule.count!r}")
    for name, value in (("per", rule.per), ("group", rule.group)):
        if value is not None and not (isinstance(value, str) and value.isprintable() and value):
            raise ConfigError(f"a {kind}'s {name} must be a name, not {value!r}")


def _scope(rule: Limit | Rate) -> str:
    return (f" for each {rule.per}" if rule.per else "") + (f" in the group {rule.group}" if rule.group else "")


class Gates(NamedTuple):
    """What the jobs of one partition share: their `fair_by` value, and the gates of their limit and their rate."""

    turn: str
    limit: str | None
    rate: str | None


@dataclass(frozen=True)
class Flow:
    """All the flow control of one task."""

    task: str
    limit: Limit | None = None
    rate: Rate | None = None
    fair_by: str | None = None
    #: As plain JSON, for calls that leave an argument out.
    defaults: Mapping[str, object] = field(default_factory=dict, compare=False)
    aliases: tuple[str, ...] = ()

    @cached_property
    def arguments(self) -> tuple[str | None, str | None, str | None]:
        return self.fair_by, self.limit.per if self.limit else None, self.rate.per if self.rate else None

    @cached_property
    def ordered(self) -> bool:
        return self.limit is not None and self.limit.ordered

    @cached_property
    def limit_name(self) -> str | None:
        return self._name("limit", self.limit)

    @cached_property
    def rate_name(self) -> str | None:
        return self._name("rate", self.rate)

    @cached_property
    def signature(self) -> str:
        return _digest([self.arguments, self.ordered and self.limit_name], 3)

    @cached_property
    def by_name(self) -> dict[str, Flow]:
        """These rules under the task's name and under each alias, as the code that had that name applies them."""
        return {name: replace(self, task=name, aliases=()) for name in (self.task, *self.aliases)}

    def same_gates(self, gate: str) -> Collection[str]:
        """A gate is named after its task. This gives it under each of the task's names, which count as one gate."""
        rule, _, value = gate.partition(".")
        names = (flow.limit_name if rule == self.limit_name else flow.rate_name for flow in self.by_name.values())
        return {f"{name}.{value}" for name in names} if self.aliases else (gate,)

    def partition_for(self, args: str) -> tuple[str, str | None]:
        """A job's `part`, and the `gate` at which it queues if its limit is ordered."""
        try:
            values = msgspec.json.decode(args, type=dict[str, object]) if any(self.arguments) else {}
        except (ValueError, RecursionError):
            values = {}  # it still needs a partition, to be claimed and made dead with the reason
        if self.defaults:
            values = {**self.defaults, **values}
        part = ".".join([self.signature, *(_word(values.get(name)) if name else "" for name in self.arguments)])
        return part, self.gates(part).limit if self.ordered else None

    def made(self, part: str) -> bool:
        """Whether these rules made this partition, under any of the task's names."""
        return part.startswith(self.signature) or any(part.startswith(each.signature) for each in self.by_name.values())

    def gates(self, part: str) -> Gates:
        _, turn, limit, rate = part.split(".")
        return Gates(
            turn, self.limit_name and f"{self.limit_name}.{limit}", self.rate_name and f"{self.rate_name}.{rate}"
        )

    def _name(self, kind: str, rule: Limit | Rate | None) -> str | None:
        return _digest([kind, rule.group, None if rule.group else self.task], 6) if rule else None


def _word(value: object) -> str:
    """A value in letters and digits. Ids are not hashed, so that partitions with close ids are close on disk."""
    if type(value) is int and 0 <= value < 10**15:
        return f"{len(str(value)):x}{value}"
    return "x" + _digest(value, 8)


def _digest(value: object, size: int) -> str:
    return digest(msgspec.json.encode(value, order="deterministic"), size)
