"""A producer process: `python -m tests.chaos.producer NAME SEED BULK`. It enqueues until the file `stop` appears."""

import itertools
import logging
import random
import sys
import time
from contextlib import closing

import towline
from tests.chaos import effects, journal, ledger, member, orders
from tests.chaos.invariants import ROLLED_BACK, Order
from tests.support.stores import connect, family


class DriverError(Exception):
    """The producer's own connection failed, which each driver says in its own way."""


def alone(client, order, calls):
    return client.enqueue_many(calls)


def keyed(client, order, calls):
    """Repeats the enqueue until it has been answered twice. Its keys must make that harmless."""
    calls = [call.using(key=f"{order.name}/{number}", key_until=86_400) for number, call in enumerate(calls)]
    answers = []
    while len(answers) < 2:
        try:
            answers.append(client.enqueue_many(calls))
        except towline.StoreError:
            time.sleep(0.1)
    return answers[0] + answers[1]


def in_transaction(client, order, calls):
    url = member.url()
    try:
        with closing(connect(url, autocommit=False)) as connection:
            tx = connection.pipeline() if family(url) == "redis" else connection
            effects.write(tx, f"{order.name}/order")
            refs = client.enqueue_many(calls, tx=tx)
            commit, rollback = (tx.execute, tx.reset) if family(url) == "redis" else (tx.commit, tx.rollback)
            if order.outcome == ROLLED_BACK:
                time.sleep(0.02)  # time for a worker to take what it should not see
                return rollback()
            commit()
            return refs
    except Exception as error:
        if type(error).__module__.partition(".")[0] in ("sqlite3", "psycopg", "pymysql", "redis"):
            raise DriverError(repr(error)) from error
        raise


def produce(client, order, producer):
    chance = producer.chance
    kind = chance.choice(orders.KINDS)
    send = chance.choice([alone, alone, keyed, in_transaction, in_transaction])
    if send is in_transaction and kind in orders.WITH_BLOCKERS and family(member.url()) == "redis":
        send = alone  # a pipeline takes plain enqueues only
    calls = kind(order, producer)
    if send is in_transaction:
        order.effects.append(f"{order.name}/order")
        if chance.random() < 0.3:
            order.outcome = ROLLED_BACK
    ledger.intend(journal.directory(), order)
    if refs := send(client, order, calls):
        ledger.acknowledge(journal.directory(), order, refs)
        if kind is orders.singles:
            producer.recent = dict(zip(order.effects, refs[: len(calls)], strict=False))


def main(name, seed, bulk):
    producer, directory = orders.Producer(random.Random(f"{seed} {name}"), int(bulk)), journal.directory()
    with member.client(name) as client:
        for number in itertools.count():
            while not (directory / "stop").exists() and time.time() - (directory / "permit").stat().st_mtime > 0.4:
                time.sleep(0.03)
            if (directory / "stop").exists():
                return
            try:
                produce(client, Order(f"{name}-{number}"), producer)
            except (towline.StoreError, DriverError) as error:
                logging.warning("%s-%d is in doubt: %r", name, number, error)
                time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
