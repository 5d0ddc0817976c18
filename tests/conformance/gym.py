"""For watching which jobs a limit lets run."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import towline
from tests.support.waiting import async_until


class Gym:
    """Handlers that run until the test lets them go."""

    def __init__(self, client):
        self.client = client
        self.running = {}
        self.started = []

    async def hold(self, name):
        self.started.append(name)
        self.running[name] = asyncio.get_running_loop().create_future()
        try:
            if error := await self.running[name]:
                raise error
        finally:
            del self.running[name]

    def release(self, name, error=None):
        self.running[name].set_result(error)

    async def expect(self, *names):
        """Exactly these run, also once the worker has had every chance to start another."""
        await async_until(lambda: set(self.running) == set(names), what=f"{names} to run, not {list(self.running)}")
        for _ in range(2):
            await self.client.wait(await self.client.enqueue(towline.call("probe", priority=-100)), timeout=30)
        assert set(self.running) == set(names)

    @asynccontextmanager
    async def workers(self, tasks, count=1, **options):
        probes = towline.Registry()

        @probes.task
        async def probe():
            pass

        async with AsyncExitStack() as stack:
            for _ in range(count):
                await stack.enter_async_context(
                    towline.Worker(self.client, tasks, probes, shutdown_timeout=0, **options)
                )
            yield
