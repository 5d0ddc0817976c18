"""Limits, rates and fairness, and the partition that a job waits in.

A job's partition (its `part`) is a pure function of its task's flow control and its arguments, so a producer and a
worker agree on it without talking. It reads `signature.tenant.limits.rates`. The signature stands for the rules that
made it, so a worker that meets another one knows that the code has changed. The tenant is the value of `fair_by`, and
the rest are the values of each rule's `per`. That of a batch task's own `per` comes last.

A gate is what one limit or rate counts: all of a task's or a group's jobs, or those with one value of `per`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Final, TypeAlias

import msgspec

from towline._common import clock
from towline._common.checks import check_count
from towline._common.errors import ConfigError, Fatal
from towline._common.stored import digest
from towline._common.text import brief, period

#: Of each kind, for one task. A partition's name has a word for each, and must fit its column.
_MOST_RULES: Final = 6
#: The one argument of a batch task's jobs.
ITEM: Final = "item"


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
    With `cost`, a start counts as the value of the argument of that name, rounded up.
    """

    count: int
    seconds: clock.Duration = 1
    _: KW_ONLY
    per: str | None = None
    group: str | None = None
    cost: str | None = None

    def __post_init__(self) -> None:
        _check(self)
        object.__setattr__(self, "seconds", clock.seconds(self.seconds, "a Rate's seconds", zero=False))
        if self._window >= clock.FOREVER:
            raise ConfigError("a Rate's seconds must be finite")

    @cached_property
    def _window(self) -> int:
        return clock.micros(clock.seconds(self.seconds, "seconds"))

    def __str__(self) -> str:
        amount = f"{self.count} {self.cost}" if self.cost else self.count
        return f"{amount} every {period(self._window / clock.SECOND)}{_scope(self)}"


Rule: TypeAlias = Limit | Rate


@dataclass(frozen=True)
class Batching:
    """The options of `@tasks.batch`. Its JSON is part of the stored format."""

    size: int
    wait: int  # microseconds
    per: str | None = None

    def __str__(self) -> str:
        scope = f" for each {self.per}" if self.per else ""
        return f"batches of up to {self.size}{scope}, within {self.wait / clock.SECOND:g} s"


def _check(rule: Rule) -> None:
    kind = type(rule).__name__
    check_count(rule.count, f"a {kind}'s count")
    for name in ("per", "group", "cost"):
        value = getattr(rule, name, None)
        if value is not None and not (isinstance(value, str) and value.isprintable() and value):
            raise ConfigError(f"a {kind}'s {name} must be a name, not {value!r}")


def _scope(rule: Rule) -> str:
    return (f" for each {rule.per}" if rule.per else "") + (f" in the group {rule.group}" if rule.group else "")


def check_rules(kind: type[Rule], value: object, what: str) -> tuple[Rule, ...]:
    """The value of a `limit` or `rate` option. An ordered limit comes first, since a job queues at its first limit."""
    if value is None or isinstance(value, kind):
        return (value,) if value else ()
    name = kind.__name__
    if not isinstance(value, list | tuple) or not all(isinstance(rule, kind) for rule in value):
        raise ConfigError(f"{what} must be a {name}, such as {name}(5), or a list of them, not {brief(value)}")
    groups = [rule.group for rule in value]
    if None in groups or len(set(groups)) < len(groups):
        raise ConfigError(f"{what} is a list, so each {name} in it needs a group of its own, to be known by")
    if len(value) > _MOST_RULES:
        raise ConfigError(f"{what} may list at most {_MOST_RULES} rules, not {len(value)}")
    ordered = [rule for rule in value if getattr(rule, "ordered", False)]
    if len(ordered) > 1:
        raise ConfigError(f"{what} has two ordered limits, which could each wait for the other; keep one of them")
    return (*ordered, *(rule for rule in value if rule not in ordered))


def rule_name(rule: Rule, task: str) -> str:
    """What a rule is called in the store. The name of each of its gates starts with this and a dot."""
    return _digest([type(rule).__name__.lower(), rule.group, None if rule.group else task], 6)


@dataclass(frozen=True, eq=False)
class Flow:
    """All the flow control of one task."""

    task: str
    limits: tuple[Limit, ...] = ()
    rates: tuple[Rate, ...] = ()
    fair_by: str | None = None
    #: As plain JSON, for calls that leave an argument out.
    defaults: Mapping[str, object] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    #: With this, the rules name fields of the argument `item`. `stored_as` gives their keys in its JSON.
    batch: Batching | None = None
    stored_as: Mapping[str, str] = field(default_factory=dict)
    #: For how many microseconds a batch's members can find each other.
    keep: int = 0

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """By their names in the store, limits first."""
        rules: tuple[Rule, ...] = (*self.limits, *self.rates)
        return {rule_name(rule, self.task): rule for rule in rules}

    @cached_property
    def arguments(self) -> set[str]:
        """Those that the rules read."""
        pers = (rule.per for rule in self.rules.values())
        return set(filter(None, (self.fair_by, self.batch_per, *pers, *(rate.cost for rate in self.rates))))

    @cached_property
    def batch_per(self) -> str | None:
        return self.batch.per if self.batch else None

    @cached_property
    def ordered(self) -> bool:
        return any(limit.ordered for limit in self.limits)

    @cached_property
    def by_tenant_alone(self) -> bool:
        """Whether no rule is for each value of anything but the tenant."""
        return {self.batch_per, *(rule.per for rule in self.rules.values())} <= {None, self.fair_by}

    @cached_property
    def has_costs(self) -> bool:
        return any(rate.cost for rate in self.rates)

    @cached_property
    def signature(self) -> str:
        pers = [[rule.per for rule in rules] or [None] for rules in (self.limits, self.rates)]
        shape = [self.fair_by, *(each[0] if len(each) == 1 else each for each in pers)]
        shape += [[ITEM, self.batch_per]] if self.batch else []
        return _digest([shape, self.ordered and next(iter(self.rules))], 3)

    @cached_property
    def by_name(self) -> dict[str, Flow]:
        """These rules under the task's name and under each alias, as the code that had that name applies them."""
        return {name: replace(self, task=name, aliases=()) for name in (self.task, *self.aliases)}

    @cached_property
    def signatures(self) -> tuple[str, ...]:
        """A partition that starts with any of these was made by these rules, under one of the task's names."""
        return tuple({flow.signature: None for flow in self.by_name.values()})

    @cached_property
    def locks(self) -> tuple[str, ...]:
        """What an admission locks. Its aliases' rules are there so as to take turns with code that has an older name.

        Tasks whose first lock is the same also share their tenants' turns.
        """
        return tuple({name: None for flow in self.by_name.values() for name in flow.rules}) or (self.task,)

    def partition_for(self, args: str) -> tuple[str, str | None]:
        """A job's `part`, and the `gate` at which it queues if its limit is ordered."""
        values = self.values(args)

        def words(*names: str | None) -> str:
            return "-".join([word(values.get(name)) if name else "" for name in names])

        limits, rates = words(*[rule.per for rule in self.limits]), words(*[rule.per for rule in self.rates])
        part = f"{self.signature}.{words(self.fair_by)}.{limits}.{rates}"
        if self.batch_per:
            part += f"-{words(self.batch_per)}"
        return part, self.gates(part)[0] if self.ordered else None

    def gates(self, part: str) -> list[str]:
        """One for each of `rules`."""
        _, _, limits, rates = (part.rpartition("-")[0] if self.batch_per else part).split(".")
        if len(self.rules) == 1:
            return [f"{self.locks[0]}.{limits or rates}"]
        words = (limits.split("-") if self.limits else []) + (rates.split("-") if self.rates else [])
        return [f"{name}.{value}" for name, value in zip(self.rules, words, strict=True)]

    def same_gates(self, gate: str) -> Collection[str]:
        """A gate is named after its task. This gives it under each of the task's names, which count as one gate."""
        if not self.aliases:
            return (gate,)
        name, _, value = gate.partition(".")
        return {f"{rule_name(self.rules[name], task)}.{value}" for task in self.by_name}

    def override_names(self, rule: Rule) -> list[str]:
        """The names that an override of this rule may have."""
        return [*filter(None, [rule.group]), *(self.by_name if len(self.rules) == 1 else ())]

    def costs(self, args: str) -> list[int]:
        """What a start costs under each of `rules`. Raises `Fatal` for a job that could never start."""
        values, costs = self.values(args), [1] * len(self.limits)
        for rate in self.rates:
            cost = values.get(rate.cost) if rate.cost else 1
            if isinstance(cost, bool) or not isinstance(cost, int | float) or cost < 0:
                fix = "; pass an int or a float, since a Decimal is stored as text" if isinstance(cost, str) else ""
                raise Fatal(
                    f"{rate.cost} is its cost under a rate, so it must be a number from 0 up, not {brief(cost)}{fix}"
                )
            if cost > rate.count:
                raise Fatal(f"it costs {cost} {rate.cost}, more than all of its rate of {rate}; split the job")
            costs.append(math.ceil(cost))
        return costs

    def values(self, args: str) -> Mapping[str, object]:
        """A job's values of `arguments`, and perhaps others."""
        try:
            values = msgspec.json.decode(args, type=dict[str, object]) if self.arguments else {}
        except (ValueError, RecursionError):
            values = {}  # it still needs a partition, to be claimed and made dead with the reason
        if self.batch:
            item = values.get(ITEM)
            keys = {name: self.stored_as.get(name, name) for name in self.arguments}
            values = {name: item[key] for name, key in keys.items() if isinstance(item, dict) and key in item}
        return {**self.defaults, **values} if self.defaults else values


def tenant_of(part: str) -> str:
    """The word for the value of `fair_by`, or "" if the task has none."""
    return part.split(".", 2)[1]


def word(value: object) -> str:
    """A value in letters and digits. Ids are not hashed, so that partitions with close ids are close on disk.

    1 and 1.0 get different words. Stored jobs and version 1's workers use these too, so merging the two would give
    one value two gates during a deploy.
    """
    if type(value) is int and 0 <= value < 10**15:
        return f"{len(str(value)):x}{value}"
    return "x" + _digest(value, 8)


def integer_of(text: str) -> int | None:
    """The value that a `word` stands for, unless that was hashed."""
    return None if text.startswith("x") else int(text[1:])


def _digest(value: object, size: int) -> str:
    return digest(msgspec.json.encode(value, order="deterministic"), size)
