"""What producers enqueue. Each kind returns its calls, and fills in on the order what should come of them."""

from dataclasses import dataclass, field
from itertools import pairwise
from random import Random

from tests.chaos import tasks


@dataclass
class Producer:
    chance: Random
    bulk: int
    recent: dict = field(default_factory=dict)  # some jobs that it has just enqueued, by name


def bulk(order, producer):
    order.plain += _names(order, producer.chance.randint(1, producer.bulk))
    order.jobs = len(order.plain)
    return [tasks.plain.bind(name) for name in order.plain]


def singles(order, producer):
    names = _writers(order, producer.chance.randint(1, 8))
    return [
        tasks.atomic.bind(name)
        if producer.chance.random() < 0.5
        else tasks.staged.bind(name, producer.chance.uniform(0, 0.1))
        for name in names
    ]


def chains(order, producer):
    names = _writers(order, producer.chance.randint(1, 2))
    for name in names:
        steps = [name, f"{name}.2", f"{name}.2.3", f"{name}.2.3.child"]
        order.effects += steps[1:]
        order.after |= {step: [before] for before, step in pairwise(steps)}
        order.jobs += 1
    return [tasks.chain.bind(name) for name in names]


def fan_in(order, producer):
    name, *parts = _writers(order, producer.chance.randint(3, 9))
    order.after[name] = parts
    return [tasks.join.bind(name, parts).after(*map(tasks.staged.bind, parts))]


def fan_out(order, producer):
    name, *parts = _writers(order, producer.chance.randint(3, 9))
    order.effects.append(f"{name}.join")
    order.after[f"{name}.join"] = [name, *parts]
    return [tasks.fan_out.bind(name, parts)]


def latecomer(order, producer):
    """Waits on jobs that exist already, and may be pending, running or completing at this moment."""
    [name] = _writers(order, 1)
    order.after[name] = list(producer.recent)
    call = tasks.atomic.bind(name)
    return [call.after(*producer.recent.values()) if producer.recent else call]


def limits(order, producer):
    task, gate = producer.chance.choice([tasks.limited, tasks.ordered]), producer.chance.randrange(4)
    return [task.bind(name, gate) for name in _writers(order, producer.chance.randint(2, 6))]


def batches(order, producer):
    return [tasks.batched.bind({"name": name}) for name in _writers(order, producer.chance.randint(1, 9))]


KINDS = [bulk, singles, chains, fan_in, fan_out, latecomer, limits, batches]
WITH_BLOCKERS = [fan_in, latecomer]


def _names(order, count):
    return [f"{order.name}/{number}" for number in range(count)]


def _writers(order, count):
    names = _names(order, count)
    order.effects += names
    order.jobs += count
    return names
