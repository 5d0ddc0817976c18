"""What must hold after any faults. Each rule is a pure function of the evidence, and yields what it objects to."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.records import ROLLED_BACK, TICK, order_of

RULES = []
#: The order of the jobs that Celery's canvas adds by itself.
CELERY = "celery"


class Violation(NamedTuple):
    rule: str
    detail: str


def check(evidence):
    return [Violation(each.__name__, detail) for each in RULES for detail in each(evidence)]


def rule(function):
    RULES.append(function)
    return function


@rule
def acknowledged_jobs_finish(evidence):
    owners = {job.id: order_of(job.name) for job in evidence.jobs}
    counts = Counter(owners.values())
    started = {name for name, _ in evidence.starts}
    for order in evidence.committed:
        yield from (f"job {each} of {order.name} is gone" for each in order.ids if owners.get(each) != order.name)
        if counts[order.name] != order.jobs:
            yield f"{order.name} has {counts[order.name]} jobs, not {order.jobs}"
        yield from (f"{name} never ran" for name in order.plain if name not in started)


@rule
def rolled_back_jobs_never_run(evidence):
    allowed = {order.name for order in evidence.orders if order.outcome != ROLLED_BACK} | {TICK, CELERY}
    yield from (f"{name} was not committed, and yet left a trace" for name in sorted(evidence.traces - allowed))


@rule
def effects_happen_once(evidence):
    apart = _to_cancel(evidence)
    written = Counter(name for name, *_ in evidence.effects if order_of(name) != TICK and name not in apart)
    expected = Counter(name for order in evidence.committed for name in order.effects)
    for name in written | expected:
        if written[name] != expected[name]:
            yield f"{name} was written {written[name]} times, not {expected[name]}"


@rule
def dependants_wait(evidence):
    return _early_starts(evidence, {step: names for order in evidence.orders for step, names in order.after.items()})


@rule
def one_job_per_tick(evidence):
    schedules = {name: Counter() for name in evidence.schedules}
    for effect in evidence.effects:
        if order_of(effect.name) == TICK:
            name, _, number = effect.name.rpartition("/")
            schedules.setdefault(name, Counter())[int(number)] += 1
    for name, ticks in schedules.items():
        if not ticks:
            yield f"{name} never ticked"
        for tick in range(min(ticks, default=0), max(ticks, default=-1) + 1):
            if ticks[tick] != 1:
                yield f"{name}/{tick} ran {ticks[tick]} times"


@rule
def limits_hold(evidence):
    return _past_limits(span for span in evidence.spans if not span.overridden)


@rule
def rates_hold(evidence):
    return _past_rates(spend for spend in evidence.spends if not spend.overridden)


@rule
def overrides_hold(evidence):
    yield from _past_limits(span for span in evidence.spans if span.overridden)
    yield from _past_rates(spend for spend in evidence.spends if spend.overridden)


@rule
def lines_keep_their_order(evidence):
    ahead = {step: [before] for order in evidence.orders for before, step in pairwise(order.line)}
    return _early_starts(evidence, ahead)


@rule
def cancels_are_final(evidence):
    """A job is cancelled or its write commits, never both. If the cancel said that it came first, it did."""
    states = {job.name: job.state for job in evidence.jobs}
    written = Counter(effect.name for effect in evidence.effects)
    for order in evidence.committed:
        for name in order.to_cancel:
            state = states.get(name)
            if name in order.cancelled and state != "cancelled":
                yield f"{name} was cancelled, and is {state}"
            elif written[name] != (state == "completed"):
                yield f"{name} is {state}, and was written {written[name]} times"


@rule
def a_claim_runs_once(evidence):
    """In particular, one that was taken ahead by `prefetch` is started or handed back, and never both."""
    starts = Counter(name for name, _ in evidence.starts if name in evidence.claims)
    for name, claims in evidence.claims.items():
        if starts[name] > claims:
            yield f"{name} started {starts[name]} times on {claims} claims"


@rule
def at_most_once_holds(evidence):
    """The release's workers know no such setting, so one of them may have recovered the job in between."""
    starts = {name: [] for order in evidence.orders for name in order.at_most_once}
    for name, at in evidence.starts:
        if name in starts:
            starts[name].append(at)
    for name, times in starts.items():
        for first, second in pairwise(sorted(times)):
            if not any(since < second and first < until for since, until in evidence.old_workers):
                yield f"{name} started again"


@rule
def checkpoints_never_change(evidence):
    """Every run of a function is given the value of the one call whose write committed."""
    for name, value in evidence.replays:
        if (saved := _value(evidence, name)) != value:
            yield f"{name} gave {value}, and was saved with {saved}"


@rule
def results_are_passed_on(evidence):
    return _wrong_values(evidence, (each for order in evidence.committed for each in order.results.items()))


@rule
def messages_arrive_once_in_order(evidence):
    return _wrong_values(evidence, (each for order in evidence.committed for each in order.messages.items()))


@rule
def readers_see_what_committed(evidence):
    """Once it has obeyed each rewind, a reader holds the values of the run that completed the job."""
    for name, chunks, live in evidence.readings:
        reader, shown = f"a {'live' if live else 'late'} reader of {name}", []
        for position, value, rewind_to in chunks:
            if rewind_to is None:
                shown.append((position, value))
            else:
                shown = [each for each in shown if each[0] <= rewind_to]
        if any(before[0] >= after[0] for before, after in pairwise(chunks)):
            yield f"{reader} was given positions that do not rise: {chunks}"
        if not live and len(shown) != len(chunks):
            yield f"{reader} was given values that were withdrawn: {chunks}"
        if (text := ",".join(value for _, value in shown)) != _value(evidence, name):
            yield f"{reader} has {text}, not {_value(evidence, name)}"


@rule
def batch_members_get_their_own_results(evidence):
    yield from (f"{name} has the output {output}" for name, output in evidence.batch_outputs if output != name)


@rule
def nothing_is_left(evidence):
    to_cancel = _to_cancel(evidence)
    for job in evidence.jobs:
        if job.state != "completed" and not (job.state == "cancelled" and job.name in to_cancel):
            yield f"job {job.id} of {order_of(job.name)} is {job.state}"


def peaks(spans):
    """The most claims that each (gate, limit) had at once."""
    changes = defaultdict(list)
    for span in spans:
        changes[span.gate, span.limit] += [(span.start, 1), (span.end, -1)]
    return _highest(changes)


def busiest_windows(spends):
    """The most that each (gate, count) spent in any one window."""
    changes = defaultdict(list)
    for spend in spends:
        changes[spend.gate, spend.count] += [(spend.at, spend.cost), (spend.at + spend.window, -spend.cost)]
    return _highest(changes)


def _highest(changes):
    most = Counter()
    for gate, moments in changes.items():
        total = 0
        for _, change in sorted(moments):
            total += change
            most[gate] = max(most[gate], total)
    return most


def _past_limits(spans):
    for (gate, limit), peak in peaks(spans).items():
        if peak > limit:
            yield f"{gate} had {peak} claims at once, with a limit of {limit}"


def _past_rates(spends):
    for (gate, count), spent in busiest_windows(spends).items():
        if spent > count:
            yield f"{gate} spent {spent} in one window, with a rate of {count}"


def _early_starts(evidence, blockers):
    for step, at in evidence.starts:
        for name in blockers.get(step, ()):
            if name not in evidence.written or at < evidence.written[name].at:
                yield f"{step} started before {name} was done"


def _wrong_values(evidence, expected):
    for name, value in expected:
        if _value(evidence, name) != value:
            yield f"{name} was given {_value(evidence, name)}, not {value}"


def _value(evidence, name):
    return evidence.written[name].value if name in evidence.written else None


def _to_cancel(evidence):
    return {name for order in evidence.orders for name in order.to_cancel}
