"""One reader of the store for all of a live application's followers."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from towline._client import following
from towline._common.errors import StoreError
from towline._db.contract import Op
from towline._jobs.job import Progress
from towline._jobs.states import FINISHED, RUNNING
from towline._ops import streams
from towline._ops.progress import progress_of
from towline._ops.streams import Stream
from towline._store.contract import StoreTransaction
from towline.web._store import WebStore

#: One round reads the values of at most this many places in streams. The others' turn comes next.
_PAGES_IN_A_ROUND: Final = 500
_AFTER_A_FAILURE: Final = 1.0

logger = logging.getLogger("towline")


class Status(NamedTuple):
    state: str | None  # None if there is no such job
    progress: Progress | None = None


@dataclass(eq=False)
class Follower:
    """What one browser has been given."""

    job: int
    positions: dict[str, int]
    status: Status | None = None
    #: Whether the job has finished or gone, and nothing is left to read.
    ended: bool = False
    #: Read for it, and not sent yet. Nothing more is read meanwhile, so a slow browser fills no buffer.
    unsent: dict[str, streams.ChunkPage] = field(default_factory=dict)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)


class _Round(NamedTuple):
    statuses: dict[int, Status]
    extents: dict[Stream, streams.Extent]
    pages: dict[tuple[Stream, int], streams.ChunkPage]


class SharedReader:
    """A round costs a few requests however many follow, and followers at one position share one page."""

    def __init__(self, store: WebStore) -> None:
        self._store = store
        #: Those that wait for news, the longest first.
        self._waiting: dict[Follower, None] = {}
        self._task: asyncio.Task[None] | None = None
        self._pause = following.SHORTEST_PAUSE

    async def wait(self, follower: Follower, seconds: float) -> bool:
        """Until it has news, or for so long. True if it has."""
        follower.has_news.clear()
        self._waiting[follower] = None
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await follower.has_news.wait()
        finally:
            self._waiting.pop(follower, None)
        return follower.has_news.is_set()

    async def _run(self) -> None:
        failing = False
        while self._waiting:
            asked = {follower: dict(follower.positions) for follower in self._waiting}
            began = time.monotonic()
            try:
                found = await self._store.read(_read, [(each.job, positions) for each, positions in asked.items()])
            except Exception as error:
                if not failing:
                    trace = None if isinstance(error, StoreError) else error
                    logger.warning("live output is delayed, since it cannot be read: %s", error, exc_info=trace)
                failing, self._pause = True, _AFTER_A_FAILURE
            else:
                failing = False
                if [each for each in asked if each in self._waiting and self._tell(each, found)]:
                    self._pause = following.SHORTEST_PAUSE
                else:
                    running = any(status.state == RUNNING for status in found.statuses.values())
                    self._pause = following.longer(self._pause, running=running)
            # However many jobs are followed, it leaves the store and the loop alone for half of the time.
            await asyncio.sleep(max(self._pause, min(time.monotonic() - began, _AFTER_A_FAILURE)))

    def _tell(self, follower: Follower, found: _Round) -> bool:
        status, caught_up = found.statuses.get(follower.job, Status(None)), True
        for topic, after in follower.positions.items() if status.state else ():
            stream = Stream(follower.job, topic)
            page = found.pages.get((stream, after), streams.ChunkPage([], after))
            caught_up &= page.after >= found.extents[stream].end
            if page.after != after:
                follower.unsent[topic] = page
        # A page that learns that the job has finished may stop listening, so it must have every value by then.
        finished = status.state is None or status.state in FINISHED
        follower.ended = finished and caught_up
        changed = status != follower.status and (caught_up or not finished)
        if changed:
            follower.status = status
        if changed or follower.unsent or follower.ended:
            del self._waiting[follower]
            follower.has_news.set()
        return follower.has_news.is_set()


def _read(db: StoreTransaction, followers: Collection[tuple[int, Mapping[str, int]]]) -> Op[_Round]:
    places = dict.fromkeys((Stream(job, topic), after) for job, at in followers for topic, after in at.items())
    rows, extents = yield from streams.extents(db, {job for job, _ in followers}, {stream for stream, _ in places})
    progress = yield from progress_of(db, list(rows.values()))
    behind = [(stream, after) for stream, after in places if after < extents[stream].end][:_PAGES_IN_A_ROUND]
    pages = yield from streams.pages(db, [(stream, after, extents[stream]) for stream, after in behind])
    statuses = {row.id: Status(row.state, progress.get(row.id)) for row in rows.values()}
    return _Round(statuses, extents, dict(zip(behind, pages, strict=True)))
