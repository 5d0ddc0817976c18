"""What producers were told, kept outside the store. An order is in doubt from before it is sent until its answer."""

from tests.chaos import journal
from tests.chaos.records import ACKNOWLEDGED, Order


def intend(directory, order):
    journal.append(directory / "ledger", **{field: value for field, value in vars(order).items() if value})


def acknowledge(directory, order, refs):
    amend(directory, order, outcome=ACKNOWLEDGED, ids=[ref.id for ref in refs])


def amend(directory, order, **fields):
    journal.append(directory / "ledger", name=order.name, **fields)


def enqueue(client, directory, order, *calls):
    """For the harness's own orders."""
    intend(directory, order)
    refs = client.enqueue_many(calls)
    acknowledge(directory, order, refs)
    return refs


def read(directory):
    orders = {}
    for record in journal.read(directory / "ledger"):
        orders.setdefault(record["name"], {}).update(record)
    return [Order(**fields) for fields in orders.values()]
