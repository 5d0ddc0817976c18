"""What a durable function remembers, and what it parks for. All the JSON here is part of the stored format."""

from __future__ import annotations

from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._jobs.job import Job
from towline._tasks.step import Step

#: The kind of their entries in a job's journal.
CHECKPOINT: Final = "checkpoint"
#: The `seq` of a step's edges to its children counts from here, which tells them from the blockers of its call.
FIRST_CHILD: Final = 2**30


class Key(NamedTuple):
    """Identifies a checkpoint among those of its step."""

    kind: str  # the method of `ctx` that made it
    name: str
    repeat: int  # how many times that kind and name had come up before

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" + (f" #{self.repeat + 1}" if self.repeat else "")


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """A wait has one from when it first parks, which is replaced when it is over. Times are microseconds."""

    at: int
    #: True for a wait that has not given its result yet.
    open: bool = False
    #: The JSON of what `once` returned or `receive` took. A `receive` that timed out has none.
    value: str | None = None
    #: What gives `value` its type: a function as `module:name`, or a topic's name.
    source: str | None = None
    #: When a sleep ends, or a `receive` times out.
    until: int | None = None
    children: tuple[int, ...] = ()
    #: A short hash of each child's call, end to end.
    calls: str = ""
    #: How many further entries hold the children's results, and the number of the first.
    pages: int = 0
    first_page: int = 0
    #: The positions of the children whose failures are to be read again.
    forgotten: tuple[int, ...] = ()


class ChildResult(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """How a child ended. `task` is the one that it was enqueued as."""

    id: int
    task: str
    step: int
    output: str | None
    failed: Job | None = None


class Parking(msgspec.Struct, frozen=True):
    """A wait that cannot end yet. Whichever comes first wakes the job: the time, a message, or the last child."""

    key: Key
    #: None if it has parked here before. The store fills in the ids of `children`.
    new: Checkpoint | None
    until: int = clock.FOREVER
    topic: str | None = None
    #: How many messages had been sent to the job when it was claimed. It has seen all of those.
    messages_seen: int = 0
    #: Calls to enqueue or, if it has parked here before, the ids of those that are unfinished.
    children: tuple[int | Step, ...] = ()
