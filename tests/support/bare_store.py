"""A store with nothing above it, under a clock that stands still."""

import dataclasses

from msgspec.structs import replace

from towline._db.address import parse
from towline._jobs.row import NewRow
from towline._ops.transactions import transact
from towline._store import open_store
from towline._store.values import Claimant

START = 1_800_000_000_000_001
CLAIMANT = Claimant(2**62 - 1, 2**61 + 1, "worker 'é'")


def new(state="pending", **fields):
    return replace(NewRow(state, "t", "{}", "default", 0, "", 0), **fields)


class Bench:
    """Any method of a `StoreTransaction` can be called on it, and is then run as a transaction of its own."""

    def __init__(self, url):
        self.time = START
        self.store = dataclasses.replace(open_store(parse(url), lambda: self.time), lock_wait=10)
        self.pool = self.store.driver.pool(self.store.pool_settings(4))

    def __enter__(self):
        self.migrate()
        self.store = dataclasses.replace(self.store, schema=self.schema())
        return self

    def __exit__(self, *exc_info):
        self.pool.close()

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.run(lambda db: getattr(db, name)(*args, **kwargs))

    def run(self, op, tx=None):
        return (self.pool if tx is None else self.store.driver.caller_tx(tx)).run(transact(self.store, op))

    def under_lock(self, ids, op):
        def locked(db):
            yield from db.lock(ids)
            return (yield from op(db))

        return self.run(locked)

    def row(self, job):
        [row] = self.read([job], payloads=True)
        return row

    def claim(self, want):
        return self.complete_and_claim([], want, CLAIMANT)[1]

    def change(self, job, **values):
        def op(db):
            [row] = yield from db.lock([job])
            for name, value in values.items():
                setattr(row, name, value)
            yield from db.update(list(values), [row])

        self.run(op)

    def remove(self, job):
        def op(db):
            yield from db.delete((yield from db.lock([job])))

        self.run(op)

    def tie(self, *edges):
        self.under_lock({job for edge in edges for job in (edge.job, edge.blocker)}, lambda db: db.link(edges))

    def marks(self, job):
        return self.under_lock([job], lambda db: db.take_blocker_results([job]))


def set_clock(client, clock):
    """Replace the store's clock, for this client and the workers made from it later."""
    backend = client._core.backend
    backend.store = dataclasses.replace(backend.store, clock=clock)


def set_timeout(client, seconds):
    """Give the client's requests this deadline. Call it before the client's first use."""
    backend = client._core.backend
    backend.store = dataclasses.replace(backend.store, timeout=seconds)
    return client
