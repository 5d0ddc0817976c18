"""The evidence that the rules judge, as plain data.

Every step has a name, `<order>/<anything>`. Times are `time.monotonic()`, which one machine's processes share, except
those that come from a job's history, which are the store's.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

ACKNOWLEDGED, ROLLED_BACK, IN_DOUBT = "acknowledged", "rolled back", "in doubt"
#: The order that scheduled jobs belong to. Their steps are named `tick/<schedule>/<number of the tick>`.
TICK = "tick"


@dataclass
class Order:
    """One atomic enqueue, and all that should come of it. One that is in doubt must happen wholly or not at all."""

    name: str
    kind: str = ""
    outcome: str = IN_DOUBT
    ids: list[int] = field(default_factory=list)  # what the enqueue returned
    jobs: int = 0  # with those that its steps enqueue
    effects: list[str] = field(default_factory=list)  # written in a transaction
    plain: list[str] = field(default_factory=list)  # steps that write nothing
    after: dict[str, list[str]] = field(default_factory=dict)  # a step, and the effects that it waits for
    line: list[str] = field(default_factory=list)  # steps in the order in which they joined an ordered line
    to_cancel: list[str] = field(default_factory=list)  # jobs that write, unless a cancel comes first
    cancelled: list[str] = field(default_factory=list)  # those for which the cancel said that it had
    at_most_once: list[str] = field(default_factory=list)
    results: dict[str, str] = field(default_factory=dict)  # a step, and what its children or its canvas must give it
    messages: dict[str, str] = field(default_factory=dict)  # a function, and the messages that it is sent


class Effect(NamedTuple):
    name: str
    began: float  # when the attempt that wrote it started
    at: float
    value: str = "-"  # what that attempt was given, or made up


class Stored(NamedTuple):
    id: int
    name: str  # of its last step
    state: str


class Span(NamedTuple):
    """A time for which a claim held one of the `limit` slots at a gate."""

    gate: str
    limit: int
    start: float
    end: float
    overridden: bool = False


class Spend(NamedTuple):
    """What a start cost under a rate of `count` in `window`. These times are microseconds."""

    gate: str
    count: int
    window: int
    at: int
    cost: int = 1
    overridden: bool = False


class Reading(NamedTuple):
    """A job's live output, as one reader was given it."""

    name: str
    chunks: list  # each a position, a value and a position to rewind to
    live: bool  # or else the reader came after the job had finished


@dataclass
class Evidence:
    orders: list[Order]
    jobs: list[Stored]
    effects: list[Effect]
    starts: list[tuple[str, float]]  # of every attempt, whatever became of it
    spans: list[Span] = field(default_factory=list)
    spends: list[Spend] = field(default_factory=list)
    schedules: list[str] = field(default_factory=list)  # those that should have ticked
    claims: dict[str, int] = field(default_factory=dict)  # how many each plain step had, if it started more than once
    replays: list[tuple[str, str]] = field(default_factory=list)  # what a checkpoint gave, in each run that passed it
    readings: list[Reading] = field(default_factory=list)
    batch_outputs: list[tuple[str, str]] = field(default_factory=list)  # each member's name, and its job's output
    old_workers: list[tuple[float, float]] = field(default_factory=list)  # when each of the release's lived

    @cached_property
    def written(self):
        return {effect.name: effect for effect in self.effects}

    @cached_property
    def traces(self):
        """The names of the orders that anything came of."""
        names = [*(name for name, _ in self.starts), *self.written, *(job.name for job in self.jobs)]
        return set(map(order_of, names))

    @cached_property
    def committed(self):
        return [
            order
            for order in self.orders
            if order.outcome == ACKNOWLEDGED or (order.outcome == IN_DOUBT and order.name in self.traces)
        ]


def order_of(name):
    return name.partition("/")[0]
