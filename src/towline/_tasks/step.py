"""A call in the form that stores take: checked, encoded, and free of any reference to code."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

OnFailure: TypeAlias = Literal["wait", "cancel", "run"]


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its JSON is part of the stored format, since that is how a job keeps its fallback. Times are microseconds."""

    task: str
    args: str  # one JSON object
    queue: str = "default"
    priority: int = 0
    part: str = ""  # its partition, if its task has flow control
    gate: str | None = None  # the ordered limit at which it queues; see `flow.py`
    delay: int = 0
    run_at: int | None = None  # takes the place of `delay`
    meta: dict[str, str] | None = None
    key: str | None = None
    key_until: Literal["finished", "started"] | int = "finished"
    replace: bool = False
    blockers: tuple[int | Step, ...] = ()
    on_failure: OnFailure = "wait"
    fallback: Step | None = None
    tick: int | None = None  # the scheduled instant, when a schedule made it
    zone: str | None = None
    expires_at: int | None = None
    expires_after: int | None = None  # counts from when it is first due; it has at most one of the two
    #: For a step with a key, its task's older names. None if it was called by name. `transitions` never stores this.
    aliases: tuple[str, ...] | None = None
    inherit: bool | None = None
    own_priority: bool = False  # the call gave `priority`, so that it outranks an inherited one
