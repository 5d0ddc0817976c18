"""When the faults come: in storms of a few that overlap. The seed fixes their kinds, targets, offsets and lengths."""

import random
import time
from concurrent.futures import ThreadPoolExecutor


def storms(kinds, seed, sizes):
    """Without end. They are dealt from a shuffled deck, so that every kind comes equally often."""
    chance, deck = random.Random(seed), []
    while True:
        storm = []
        for _ in range(chance.choice(sizes)):
            deck = deck or chance.sample(kinds, len(kinds))
            storm.append((deck.pop(), random.Random(chance.random())))
        yield storm


def unleash(storm, fleet):
    """Return the names of the faults that hit something, once all are over."""

    def strike(fault, chance):
        time.sleep(chance.uniform(0, 2))
        return fault(fleet, chance)

    with ThreadPoolExecutor(len(storm)) as threads:
        strikes = [(fault, threads.submit(strike, fault, chance)) for fault, chance in storm]
    return [fault.__name__ for fault, outcome in strikes if outcome.result() is not False]
