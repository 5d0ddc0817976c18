"""What producers were told, kept outside the store. An order is in doubt from before it is sent until its answer."""

from dataclasses import asdict

from tests.chaos import journal
from tests.chaos.invariants import ACKNOWLEDGED, Order


def intend(directory, order):
    journal.append(directory / "ledger", **asdict(order))


def acknowledge(directory, order, refs):
    journal.append(directory / "ledger", name=order.name, outcome=ACKNOWLEDGED, ids=[ref.id for ref in refs])


def read(directory):
    orders = {}
    for record in journal.read(directory / "ledger"):
        orders.setdefault(record["name"], {}).update(record)
    return [Order(**fields) for fields in orders.values()]
