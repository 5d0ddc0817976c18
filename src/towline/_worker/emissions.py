"""What one attempt has emitted, from `ctx.emit` until it is stored."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol

from towline._common.errors import InvalidJob
from towline._db.contract import Op
from towline._jobs.emitted import Count, Emitted, Segment
from towline._jobs.row import Claim, Row
from towline._ops import streams
from towline._store.contract import StoreTransaction

#: The caps on one attempt. They also bound its memory while the store is down.
MOST_VALUES: Final = 1_000_000
MOST_BYTES: Final = 16 * 2**20
MOST_TOPICS: Final = 1_000
#: A segment ends with the value that brings it to this size.
_SEGMENT_BYTES: Final = 32 * 2**10


class Once(Protocol):
    """A call of `ctx.once`."""

    over: bool


class _Topic:
    def __init__(self, name: str) -> None:
        self.name = name
        self.unwritten: list[Segment] = []
        #: How many bytes the last of those may still take: none, once it has been handed out to be stored.
        self.room = 0
        self.end = self.kept = Count()
        self.started = False
        #: The call of `once` that has emitted here and is not saved yet, and where its values begin.
        self.once: Once | None = None
        self.before_once = Count()
        #: The last two asyncio tasks to emit outside `once`, the latest last.
        self.tasks: tuple[Any, Any] = (None, None)

    def take_turn(self, once: Once | None) -> None:
        """Tentative values must be the end of their stream, and those outside `once` must come in one order."""
        interleaved = self.once is not None and self.once is not once
        if once is None and not interleaved and (task := _current_task()) is not self.tasks[1]:
            earlier, latest = self.tasks
            interleaved = bool(task and latest and task is earlier and not latest.done())
            self.tasks = latest, task
        if interleaved:
            raise InvalidJob(
                f"two parts of this handler emit on the topic {self.name!r} at once, so a later run could not tell "
                "their values apart; give each a topic of its own, or let one finish first"
            )
        if once is not self.once:
            self.once, self.before_once, self.room = once, self.end, 0

    def add(self, value: str, size: int) -> None:
        inside = self.once is not None
        self.end = Count(self.end.values + 1, self.end.outside + (not inside))
        if self.room <= 0:
            self.unwritten.append(Segment([], inside, self.end))
            self.room = _SEGMENT_BYTES
        segment = self.unwritten[-1]
        segment.values.append(value)
        segment.end = self.end
        self.room -= size

    def up_to(self, end: Count) -> Emitted:
        self.room = 0
        return Emitted(self.name, [each for each in self.unwritten if each.end.values <= end.values], end, self.started)

    def stored(self, end: Count) -> None:
        self.unwritten, self.started = [each for each in self.unwritten if each.end.values > end.values], True


class Emissions:
    """Any thread may use it. `once` is a call of `ctx.once` that is in progress, and None stands for the rest."""

    def __init__(self, claim: Claim, on_emit: Callable[[Emissions], None]) -> None:
        self.claim, self._on_emit = claim, on_emit
        #: Whether the handler has ended or lost its job. The background writer then leaves the rest alone.
        self._closed = False
        self._topics: dict[str, _Topic] = {}
        #: What each checkpoint that is on its way to the store will keep.
        self._keeping: dict[Once | None, list[Emitted]] = {}
        self._values = self._bytes = 0
        self._lock = threading.Lock()

    def add(self, name: str, value: str, once: Once | None) -> None:
        size = len(value) if value.isascii() else len(value.encode())
        with self._lock:
            if self._closed:
                return
            topic = self._topics.get(name)
            if self._values >= MOST_VALUES or self._bytes + size > MOST_BYTES:
                raise InvalidJob(
                    f"one attempt may emit {MOST_VALUES:,} values, of {MOST_BYTES // 2**20} MiB in all; "
                    "store large data elsewhere and emit a reference, or return a call to go on in a new step"
                )
            if topic is None:
                if len(self._topics) >= MOST_TOPICS:
                    raise InvalidJob(f"one attempt may emit on {MOST_TOPICS:,} topics; put what varies in the value")
                topic = self._topics[name] = _Topic(name)
            if topic.once and topic.once.over:  # it failed, so the attempt will, and nothing after it can be kept
                return
            topic.take_turn(once)
            topic.add(value, size)
            self._values, self._bytes = self._values + 1, self._bytes + size
        self._on_emit(self)

    def unwritten(self, max_bytes: int) -> list[Emitted]:
        """For the background writer. It ends with the segment that reaches `max_bytes`, over all the topics."""
        taken = []
        with self._lock:
            for topic in () if self._closed else self._topics.values():
                end = None
                for segment in topic.unwritten:
                    if max_bytes <= 0:
                        break
                    end, max_bytes = segment.end, max_bytes - sum(map(len, segment.values))
                if end:
                    taken.append(topic.up_to(end))
        return taken

    def written(self, emitted: Sequence[Emitted]) -> None:
        with self._lock:
            for each in emitted:
                self._topics[each.topic].stored(each.end)

    def has_unkept(self) -> bool:
        with self._lock:
            return any(topic.end != topic.kept for topic in self._topics.values())

    def keep(self, db: StoreTransaction, row: Row, once: Once | None) -> Op[None]:
        """With a checkpoint, once its job is locked: keep what `once` emitted, and what came from outside any."""
        with self._lock:
            emitted = self._keeping[once] = self._to_keep(once)
        yield from streams.keep(db, row, emitted)

    def saved(self, once: Once | None) -> None:
        """That checkpoint has committed."""
        with self._lock:
            for each in self._keeping.pop(once, ()):
                topic = self._topics[each.topic]
                topic.stored(each.end)
                topic.kept = max(topic.kept, each.end, key=lambda count: count.values)
            for topic in self._topics.values() if once else ():
                if topic.once is once:
                    topic.once, topic.room = None, 0

    def close(self) -> tuple[Emitted, ...]:
        """Take no more. Returns what is to be kept if the step completes, continues or parks."""
        with self._lock:
            self._closed = True
            return tuple(self._to_keep(None))

    def _to_keep(self, once: Once | None) -> list[Emitted]:
        emitted = []
        for topic in self._topics.values():
            of_another = topic.once is not None and topic.once is not once
            end = topic.before_once if of_another else topic.end
            # Its own checkpoint keeps more, and a transaction too old to see that would undo it.
            if end.values > topic.kept.values and not (of_another and topic.once in self._keeping):
                emitted.append(topic.up_to(end))
        return emitted


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
