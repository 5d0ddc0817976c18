"""What must hold after any faults. These are pure functions of the evidence, and import nothing of the harness.

Every step has a name, `<order>/<anything>`. Times are `time.monotonic()`, which one machine's processes share.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

ACKNOWLEDGED, ROLLED_BACK, IN_DOUBT = "acknowledged", "rolled back", "in doubt"
#: The order that scheduled jobs belong to. Their steps are named `tick/<number of the tick>`.
TICK = "tick"


@dataclass
class Order:
    """One atomic enqueue, and all that should come of it. One that is in doubt must happen wholly or not at all."""

    name: str
    outcome: str = IN_DOUBT
    ids: list[int] = field(default_factory=list)  # what the enqueue returned
    jobs: int = 0  # with those that its steps enqueue
    effects: list[str] = field(default_factory=list)  # written in a transaction
    plain: list[str] = field(default_factory=list)  # steps that write nothing
    after: dict[str, list[str]] = field(default_factory=dict)  # a step, and the effects that it waits for


class Effect(NamedTuple):
    name: str
    began: float  # when the attempt that wrote it started
    at: float


class Stored(NamedTuple):
    id: int
    order: str
    state: str


class Span(NamedTuple):
    """A time for which a claim held one of the `limit` slots at a gate."""

    gate: str
    limit: int
    start: float
    end: float


@dataclass
class Evidence:
    orders: list[Order]
    jobs: list[Stored]
    effects: list[Effect]
    starts: list[tuple[str, float]]  # of every attempt, whatever became of it
    spans: list[Span] = field(default_factory=list)


class Violation(NamedTuple):
    rule: str
    detail: str


def order_of(name):
    return name.partition("/")[0]


def check(evidence):
    return [Violation(rule.__name__, detail) for rule in RULES for detail in rule(evidence)]


def acknowledged_jobs_finish(evidence):
    jobs = {job.id: job for job in evidence.jobs}
    counts = Counter(job.order for job in evidence.jobs)
    started = {name for name, _ in evidence.starts}
    for order in _committed(evidence):
        for job_id in order.ids:
            if job_id not in jobs or jobs[job_id].order != order.name:
                yield f"job {job_id} of {order.name} is gone"
        if counts[order.name] != order.jobs:
            yield f"{order.name} has {counts[order.name]} jobs, not {order.jobs}"
        yield from (f"{name} never ran" for name in order.plain if name not in started)


def rolled_back_jobs_never_run(evidence):
    allowed = {order.name for order in evidence.orders if order.outcome != ROLLED_BACK} | {TICK}
    yield from (f"{name} was not committed, and yet left a trace" for name in sorted(_seen(evidence) - allowed))


def effects_happen_once(evidence):
    written = Counter(effect.name for effect in evidence.effects if order_of(effect.name) != TICK)
    expected = Counter(name for order in _committed(evidence) for name in order.effects)
    for name in written | expected:
        if written[name] != expected[name]:
            yield f"{name} was written {written[name]} times, not {expected[name]}"


def dependants_wait(evidence):
    written = {effect.name: effect.at for effect in evidence.effects}
    blockers = {step: names for order in evidence.orders for step, names in order.after.items()}
    for step, at in evidence.starts:
        for name in blockers.get(step, ()):
            if name not in written or at < written[name]:
                yield f"{step} started before {name} was done"


def one_job_per_tick(evidence):
    ticks = Counter(int(each.name.partition("/")[2]) for each in evidence.effects if order_of(each.name) == TICK)
    for tick in range(min(ticks, default=0), max(ticks, default=-1) + 1):
        if ticks[tick] != 1:
            yield f"tick {tick} ran {ticks[tick]} times"


def limits_hold(evidence):
    for (gate, limit), peak in peaks(evidence.spans).items():
        if peak > limit:
            yield f"{gate} had {peak} claims at once, with a limit of {limit}"


def nothing_is_left(evidence):
    yield from (f"job {job.id} of {job.order} is {job.state}" for job in evidence.jobs if job.state != "completed")


RULES = [
    acknowledged_jobs_finish,
    rolled_back_jobs_never_run,
    effects_happen_once,
    dependants_wait,
    one_job_per_tick,
    limits_hold,
    nothing_is_left,
]


def peaks(spans):
    """The most claims that each (gate, limit) had at once."""
    changes = defaultdict(list)
    for gate, limit, start, end in spans:
        changes[gate, limit] += [(start, 1), (end, -1)]
    most = Counter()
    for gate, moments in changes.items():
        held = 0
        for _, change in sorted(moments):
            held += change
            most[gate] = max(most[gate], held)
    return most


def _seen(evidence):
    names = [*(name for name, _ in evidence.starts), *(effect.name for effect in evidence.effects)]
    return {*map(order_of, names), *(job.order for job in evidence.jobs)}


def _committed(evidence):
    seen = _seen(evidence)
    return [
        order
        for order in evidence.orders
        if order.outcome == ACKNOWLEDGED or (order.outcome == IN_DOUBT and order.name in seen)
    ]
