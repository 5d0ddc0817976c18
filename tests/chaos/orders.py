"""What producers enqueue, as far as the release can too. `new_orders.py` and `canvas.py` have the rest."""

import time
from itertools import pairwise

from tests.chaos import journal, ledger, tasks
from tests.chaos.kinds import kind, names, writers

#: How many values each rule's `per` takes.
GATES = 8


def _remember(order, producer, refs):
    producer.recent = dict(zip(order.effects, refs[: order.jobs], strict=False))


def _note_place(order, producer, refs):
    producer.last_in_line[producer.client.get(refs[0]).args["gate"]] = order.line[-1]


def cancel_some(order, producer, refs):
    """They may be pending, claimed ahead, running or completing at this moment."""
    for name, ref in zip(order.to_cancel, refs, strict=False):
        time.sleep(producer.chance.uniform(0, 0.02))
        if producer.chance.random() < 0.7 and producer.client.cancel(ref):
            order.cancelled.append(name)
            ledger.amend(journal.directory(), order, cancelled=order.cancelled)


@kind()
def bulk(order, producer):
    """The only jobs that write nothing. They are kept far fewer than `bulk_batches` makes."""
    order.plain += names(order, producer.chance.randint(1, producer.bulk // 4 + 1))
    return [tasks.plain.bind(name) for name in order.plain]


@kind(then=_remember)
def singles(order, producer):
    return [
        tasks.atomic.bind(name)
        if producer.chance.random() < 0.5
        else tasks.staged.bind(name, producer.chance.uniform(0, 0.1))
        for name in writers(order, producer.chance.randint(1, 16))
    ]


@kind()
def chains(order, producer):
    firsts = writers(order, producer.chance.randint(1, 2))
    for name in firsts:
        steps = [name, f"{name}.2", f"{name}.2.3", f"{name}.2.3.child"]
        order.effects += steps[1:]
        order.after |= {step: [before] for before, step in pairwise(steps)}
        order.jobs += 1
    return [tasks.chain.bind(name) for name in firsts]


@kind(reads=True)
def fan_in(order, producer):
    name, *parts = writers(order, producer.chance.randint(3, 9))
    order.after[name] = parts
    return [tasks.join.bind(name, parts).after(*map(tasks.staged.bind, parts))]


@kind()
def fan_out(order, producer):
    name, *parts = writers(order, producer.chance.randint(3, 9))
    order.effects.append(f"{name}.join")
    order.after[f"{name}.join"] = [name, *parts]
    return [tasks.fan_out.bind(name, parts)]


@kind(reads=True)
def latecomer(order, producer):
    """Waits on jobs that exist already, and may be pending, running or completing at this moment."""
    [name] = writers(order, 1)
    order.after[name] = list(producer.recent)
    call = tasks.atomic.bind(name)
    return [call.after(*producer.recent.values()) if producer.recent else call]


@kind()
def limits(order, producer):
    gate = producer.chance.randrange(GATES)
    return [tasks.limited.bind(name, gate) for name in writers(order, producer.chance.randint(2, 6))]


@kind(then=_note_place)
def lines(order, producer):
    """Their priorities must not reorder them, and they come after this producer's last order for that line."""
    chance, gate = producer.chance, producer.chance.randrange(GATES)
    steps = writers(order, chance.randint(2, 5))
    order.line = [producer.last_in_line[gate], *steps] if gate in producer.last_in_line else steps
    return [tasks.ordered.bind(name, gate).using(priority=chance.randrange(3)) for name in steps]


@kind()
def rates(order, producer):
    gate = producer.chance.randrange(GATES)
    return [tasks.rated.bind(name, gate) for name in writers(order, producer.chance.randint(2, 2 * tasks.RATE))]


@kind(then=cancel_some)
def cancels(order, producer):
    """They go to the front, or behind a backlog every cancel would find its job pending."""
    order.to_cancel = names(order, 4)
    return [tasks.staged.bind(name, producer.chance.uniform(0, 0.1)).using(priority=5) for name in order.to_cancel]
