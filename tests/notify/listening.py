"""A listener to assert on, and notifiers that stand in for other processes."""

import asyncio
import secrets
from contextlib import asynccontextmanager

from tests.support.waiting import async_until
from towline._db.address import parse
from towline._store.notifiers import notifier_for


def new_namespace():
    return f"t_{secrets.token_hex(5)}"


def apart(notify, namespace):
    """A notifier for a store of its own, which is never opened. So it hears of others only through `notify`."""
    return notifier_for(parse(f"sqlite:///{secrets.token_hex(5)}.db?namespace={namespace}"), notify)


class Heard:
    def __init__(self):
        self.wakes, self.draws, self.states = [], [], []

    def receive(self, wake, draw):
        self.wakes.append(wake)
        self.draws.append(draw)

    async def until(self, wake):
        await async_until(lambda: any(wake in heard for heard in self.wakes), what=f"{wake!r}")

    async def until_states(self, *states):
        await async_until(lambda: len(self.states) >= len(states), 60, what=f"the states {states}")
        assert self.states == list(states)


@asynccontextmanager
async def listening(notifier, *, connected=True):
    heard = Heard()
    task = asyncio.create_task(notifier.listen(heard.receive, heard.states.append))
    try:
        await asyncio.sleep(0)
        if connected:
            await heard.until_states(True)
        yield heard
        assert not task.done()
    finally:
        task.cancel()
        await asyncio.wait([task], timeout=30)
    assert task.cancelled()
