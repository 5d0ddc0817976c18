"""What producers enqueue once the release's last worker has stopped."""

import threading

from tests.chaos import journal, new_tasks, tasks
from tests.chaos.kinds import insist, kind, names, writers
from tests.chaos.orders import GATES, cancel_some

_reader = threading.Lock()


def _follow(order, producer, refs):
    """One job at a time, since a reader polls."""

    def read():
        try:
            chunks = insist(chunks_of, producer.client, refs[0])
            journal.note("readings", name=order.effects[0], chunks=chunks)
        finally:
            _reader.release()

    if _reader.acquire(blocking=False):
        threading.Thread(target=read, daemon=True).start()


def wait_for_the_reader():
    with _reader:
        pass


def chunks_of(client, job):
    return [(each.position, each.value, each.rewind_to) for each in client.follow(job, new_tasks.words)]


@kind(new=True)
def batches(order, producer):
    return [new_tasks.batched.bind({"name": name}) for name in writers(order, producer.chance.randint(1, 9))]


@kind(new=True)
def bulk_batches(order, producer):
    count = producer.chance.randint(producer.bulk // 2 + 1, producer.bulk)
    return [new_tasks.batched_widely.bind({"name": name}) for name in writers(order, count)]


@kind(new=True, then=cancel_some)
def cancelled_batches(order, producer):
    order.to_cancel = names(order, 4)
    return [new_tasks.batched.bind({"name": name}).using(priority=5) for name in order.to_cancel]


@kind(new=True)
def costs(order, producer):
    chance, gate = producer.chance, producer.chance.randrange(GATES)
    most = chance.choice([2, new_tasks.TOKENS * 2 // 3])  # so that each of its two rates is sometimes the tighter
    return [new_tasks.costed.bind(name, gate, chance.randint(1, most)) for name in writers(order, chance.randint(4, 8))]


@kind(new=True)
def overrides(order, producer):
    group, count = producer.chance.choice([("seats", 1), ("calls", 2)])
    insist(producer.client.override, group, count, value=order.name)
    return [new_tasks.overridden.bind(name, order.name, group, count) for name in writers(order, 4)]


@kind(new=True)
def risks(order, producer):
    steps = writers(order, 3)
    order.at_most_once = [f"{name}.risky" for name in steps]
    return [
        new_tasks.risky.bind(name, producer.chance.uniform(0, 0.3)).otherwise(tasks.atomic.bind(name)) for name in steps
    ]


@kind(new=True)
def functions(order, producer):
    task = producer.chance.choice([new_tasks.function, new_tasks.async_function])
    name, *parts = writers(order, producer.chance.randint(3, 6) if task is new_tasks.function else 3)
    order.effects += [f"{name}.a", f"{name}.b", *([f"{name}.c"] if task is new_tasks.async_function else [])]
    order.after = {**{part: [f"{name}.a"] for part in parts}, f"{name}.b": parts, name: [f"{name}.b"]}
    order.results[name] = ",".join(parts)
    return [task.bind(name, parts)]


@kind(new=True)
def messages(order, producer):
    [name], count = writers(order, 1), producer.chance.randint(2, 4)
    order.effects += [f"{name}.invite", f"{name}.sender"]
    order.jobs += 1
    order.messages[name] = ",".join(str(number + 1) for number in range(count))
    return [new_tasks.receiver.bind(name, count)]


@kind(new=True, then=_follow)
def streams(order, producer):
    return [new_tasks.narrator.bind(*writers(order, 1))]


@kind(new=True)
def schedules(order, producer):
    """Making a schedule again must keep its position."""
    insist(new_tasks.put_schedule, producer.client, producer.chance.choice(new_tasks.RUN_TIME_SCHEDULES))
    return []
