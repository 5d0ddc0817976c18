"""A store with nothing above it, under a clock that stands still."""

from msgspec.structs import replace

from towline._drivers.address import parse
from towline._model.row import NewRow
from towline._ops.units import reading
from towline._store import open_store
from towline._store.contract import Claimant

START = 1_800_000_000_000_001
CLAIMANT = Claimant(2**62 - 1, 2**61 + 1, "worker 'é'")


def new(state="pending", **fields):
    return replace(NewRow(state, "t", "{}", "default", 0, "", 0), **fields)


class Bench:
    """Any method of a `Unit` can be called on it, and is then run as a unit of its own."""

    def __init__(self, url):
        self.time = START
        self.store = open_store(parse(url))
        self.store.clock = lambda: self.time
        self.pool = self.store.driver.pool(self.store.settings(4, 30, 10))

    def __enter__(self):
        self.migrate()
        self.schema()
        return self

    def __exit__(self, *exc_info):
        self.pool.close()

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.run(lambda unit: getattr(unit, name)(*args, **kwargs))

    def run(self, op, tx=None):
        return (self.pool if tx is None else self.store.driver.borrow(tx)).run(reading(self.store, op))

    def under_lock(self, ids, op):
        def locked(unit):
            yield from unit.lock(ids)
            return (yield from op(unit))

        return self.run(locked)

    def row(self, job):
        [row] = self.read([job], payloads=True)
        return row

    def claim(self, want):
        return self.exchange([], want, CLAIMANT)[1]

    def change(self, job, **values):
        def op(unit):
            [row] = yield from unit.lock([job])
            for name, value in values.items():
                setattr(row, name, value)
            yield from unit.update(list(values), [row])

        self.run(op)

    def remove(self, job):
        def op(unit):
            yield from unit.delete((yield from unit.lock([job])))

        self.run(op)

    def tie(self, *edges):
        self.under_lock({job for edge in edges for job in (edge.job, edge.blocker)}, lambda unit: unit.link(edges))

    def marks(self, job):
        return self.under_lock([job], lambda unit: unit.take_marks([job]))
