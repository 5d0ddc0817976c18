"""`client.follow`, for both clients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from towline._client.arguments import JobLike
from towline._client.core import Core, Sleep
from towline._common.errors import JobNotFound, SchemaError, StoreError
from towline._common.text import brief
from towline._db.contract import Op
from towline._jobs.emitted import Chunk
from towline._jobs.states import FINISHED, RUNNING
from towline._ops import streams
from towline._store.contract import StoreTransaction
from towline._tasks import codec
from towline._tasks.call import BadArguments, job_id
from towline._tasks.topic import Topic, topic_name

#: A reader looks this often while values are coming, and ever less often while they are not.
SHORTEST_PAUSE: Final = 0.015
#: No stream gets this far, and every store can compare it.
LAST_POSITION: Final = 2**53


def longer(pause: float, *, running: bool) -> float:
    return min(pause * 1.2, 0.1 if running else 0.25)


def pager(
    core: Core, job: JobLike, topic: Topic[Any] | str, after: int | None
) -> Callable[[int | None], Op[tuple[list[Chunk[Any]], int | None]]]:
    """Each page waits until there is a chunk, or the job has finished."""
    stream = streams.Stream(job_id(job), topic_name(topic))
    decode = topic._decode if isinstance(topic, Topic) else codec.plain
    if after is not None and not (type(after) is int and 0 <= after < LAST_POSITION):
        raise BadArguments(f"after must be a chunk's position, not {brief(after)}")
    caught_up = reached = False

    def fetch(cursor: int | None) -> Op[tuple[list[Chunk[Any]], int | None]]:
        nonlocal caught_up, reached
        position, pause = cursor or after or 0, SHORTEST_PAUSE
        while True:
            if caught_up:
                yield Sleep(pause)
            try:
                state, extent, (chunks, position) = yield from core.read(None, _look, stream, position)
            except StoreError as error:  # the job outlasts an outage, so its reader should too
                if isinstance(error, SchemaError) or not reached:
                    raise
                caught_up, pause = True, longer(pause, running=False)
                continue
            caught_up, reached = position >= extent.end, True
            finished = caught_up and state in FINISHED
            if chunks or finished:
                page = [Chunk(value and decode(value), at, rewind_to) for at, value, rewind_to in chunks]
                return page, None if finished else position
            pause = longer(pause, running=state == RUNNING)

    return fetch


def _look(
    db: StoreTransaction, stream: streams.Stream, after: int
) -> Op[tuple[str, streams.Extent, streams.ChunkPage]]:
    rows, extents = yield from streams.extents(db, [stream.job], [stream])
    if not rows:
        raise JobNotFound(stream.job)
    [page] = yield from streams.pages(db, [(stream, after, extents[stream])])
    return rows[stream.job].state, extents[stream], page
