"""Storing what running handlers emit: one write for all the attempts in a process, at most every 50 ms."""

from __future__ import annotations

import asyncio
import contextvars
import time
from contextlib import suppress
from typing import Final

from towline._client.backend import Backend
from towline._common.errors import Contended, StoreError
from towline._jobs.emitted import Emitted
from towline._ops import streams
from towline._ops.transactions import transact
from towline._worker import logs
from towline._worker.emissions import Emissions

_EVERY: Final = 0.05
_BYTES_IN_A_WRITE: Final = 4 * 2**20
_AFTER_A_FAILURE: Final = 0.5


class LiveWriter:
    """It has a task only while values are waiting, so a worker whose handlers emit nothing pays nothing."""

    def __init__(self, backend: Backend, loop: asyncio.AbstractEventLoop) -> None:
        self._backend, self._loop = backend, loop
        #: The attempts that may have unwritten values, those that have waited longest first.
        self._waiting: dict[Emissions, None] = {}
        self._task: asyncio.Task[None] | None = None
        self._awake = self._closed = False

    def add(self, emissions: Emissions) -> None:
        """From any thread."""
        self._waiting[emissions] = None
        if not self._awake:
            self._awake = True
            with suppress(RuntimeError):  # the worker has stopped
                # In an empty context, or the task would keep this handler's variables, and log as its job.
                self._loop.call_soon_threadsafe(self._start, context=contextvars.Context())

    async def close(self) -> None:
        """What is unwritten has gone with its attempt's outcome, or is withdrawn."""
        self._closed = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=1)

    def _start(self) -> None:
        if not self._closed and (self._task is None or self._task.done()):
            self._task = self._loop.create_task(self._run())

    async def _run(self) -> None:
        failing = False
        while True:
            self._awake = False  # first, so that a thread which adds after the test below starts another task
            if self._closed or not self._waiting:
                return
            due = time.monotonic() + _EVERY
            try:
                await self._write()
                failing = False
            except Contended:
                pass
            except Exception as error:
                if not failing:
                    trace = None if isinstance(error, StoreError) else error
                    logs.logger.warning("live output is delayed, since it cannot be stored: %s", error, exc_info=trace)
                failing, due = True, time.monotonic() + _AFTER_A_FAILURE
            await asyncio.sleep(due - time.monotonic())

    async def _write(self) -> None:
        taken: dict[Emissions, list[Emitted]] = {}
        room = _BYTES_IN_A_WRITE
        for emissions in list(self._waiting):
            if room <= 0:
                break
            del self._waiting[emissions]
            if emitted := emissions.unwritten(room):
                taken[emissions] = emitted
                room -= sum(each.size for each in emitted)
                self._waiting[emissions] = None  # the next turn finds out whether any are left
        if not taken:
            return
        by_claim = {(emissions.claim.id, emissions.claim.token): emitted for emissions, emitted in taken.items()}
        holds = await self._backend.async_pool.run(transact(self._backend.store, streams.append, by_claim))
        for emissions, emitted in taken.items():
            held = holds.get((emissions.claim.id, emissions.claim.token))
            if held:
                emissions.written(emitted)
            elif held is not None:
                emissions.close()
