"""What a kind of order is. Its function returns the calls, and fills in on the order what should come of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import towline

KINDS = {}


class Kind(NamedTuple):
    make: Callable
    #: Whether it uses what the release lacks, and so has to wait until the upgrade is over.
    new: bool = False
    #: Whether its enqueue has to read, which a Redis pipeline cannot.
    reads: bool = False
    #: The one way in which it can be sent, if there is only one.
    send: Callable | None = None
    #: Called with the order, the producer and the refs, once the enqueue is acknowledged.
    then: Callable | None = None


@dataclass
class Producer:
    client: towline.Client
    chance: Random
    bulk: int
    recent: dict = field(default_factory=dict)  # some jobs that it has just enqueued, by name
    last_in_line: dict = field(default_factory=dict)  # by gate, the last step that it knows to have joined


def kind(**options):
    def register(make):
        KINDS[make.__name__] = Kind(make, **options)
        return make

    return register


def names(order, count):
    order.jobs += count
    return [f"{order.name}/{number}" for number in range(count)]


def writers(order, count):
    order.effects += (found := names(order, count))
    return found


def insist(request, *args, **options):
    """Repeat a request until it is answered."""
    while True:
        try:
            return request(*args, **options)
        except towline.StoreError:
            time.sleep(0.1)
