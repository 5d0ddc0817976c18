"""A producer process: `python -m tests.chaos.producer NAME`. It enqueues until the file `stop` appears."""

import itertools
import logging
import random
import sys
import time
from contextlib import closing

import towline
from tests.chaos import effects, journal, ledger, member, orders  # noqa: F401, since `orders` fills KINDS
from tests.chaos.kinds import KINDS, Producer, insist
from tests.chaos.records import ROLLED_BACK, Order
from tests.support.stores import connect, family

#: Until batches can make up for them, plain jobs are kept this few.
_BULK_IN_UPGRADE = 80
_DRIVERS = ("sqlite3", "psycopg", "pymysql", "redis", "kombu")


def alone(client, order, calls):
    return client.enqueue_many(calls)


def keyed(client, order, calls):
    """Repeats the enqueue until it has been answered twice. Its keys must make that harmless."""
    calls = [call.using(key=f"{order.name}/{number}", key_until=86_400) for number, call in enumerate(calls)]
    return insist(client.enqueue_many, calls) + insist(client.enqueue_many, calls)


def in_transaction(client, order, calls):
    url = member.url()
    with closing(connect(url, autocommit=False)) as connection:
        tx = connection.pipeline() if family(url) == "redis" else connection
        effects.write(tx, [f"{order.name}/order"])
        refs = client.enqueue_many(calls, tx=tx)
        commit, rollback = (tx.execute, tx.reset) if family(url) == "redis" else (tx.commit, tx.rollback)
        if order.outcome == ROLLED_BACK:
            time.sleep(0.02)  # time for a worker to take what it should not see
            return rollback()
        commit()
        return refs


def produce(order, producer):
    chance, kind = producer.chance, KINDS[order.kind]
    if not (calls := kind.make(order, producer)):
        return
    send = kind.send or chance.choice([alone, alone, keyed, in_transaction, in_transaction])
    if send is keyed and len(calls) > 100 and chance.random() < 0.8:  # it costs as much as running them
        send = alone
    if send is in_transaction and kind.reads and family(member.url()) == "redis":
        send = alone
    if send is in_transaction:
        order.effects.append(f"{order.name}/order")
        if chance.random() < 0.3:
            order.outcome = ROLLED_BACK
    ledger.intend(journal.directory(), order)
    if (refs := send(producer.client, order, calls)) is not None:
        ledger.acknowledge(journal.directory(), order, refs)
        if kind.then:
            kind.then(order, producer, refs)


def rounds(producer, settings):
    """The kinds' names, dealt from a shuffled deck."""
    for _ in range(settings["rounds"]) if settings["rounds"] else itertools.count():
        upgraded = (journal.directory() / "upgraded").exists()
        producer.bulk = settings["bulk"] if upgraded else min(settings["bulk"], _BULK_IN_UPGRADE)
        deck = [name for name in settings["kinds"] or KINDS if name in KINDS and (upgraded or not KINDS[name].new)]
        yield from producer.chance.sample(deck, len(deck))


def may_go_on(directory):
    while not (directory / "stop").exists():
        if time.time() - (directory / "permit").stat().st_mtime < 0.4:
            return True
        time.sleep(0.03)
    return False


def main(name):
    settings = member.set_up(name)
    if not settings["released"]:
        from tests.chaos import new_orders
    with member.client() as client:
        producer = Producer(client, random.Random(f"{settings['seed']} {name}"), settings["bulk"])
        for number, kind in enumerate(rounds(producer, settings)):
            if not may_go_on(journal.directory()):
                break
            try:
                produce(Order(f"{name}-{number}", kind), producer)
            except Exception as error:
                # The producer's own connection may fail too, which each driver says in its own way.
                if not isinstance(error, towline.StoreError) and type(error).__module__.split(".")[0] not in _DRIVERS:
                    raise
                logging.warning("%s-%d is in doubt: %r", name, number, error)
                time.sleep(0.2)
        if not settings["released"]:
            new_orders.wait_for_the_reader()


if __name__ == "__main__":
    main(*sys.argv[1:])
