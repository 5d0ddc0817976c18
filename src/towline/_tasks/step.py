"""A call in the form that stores take: checked, encoded, and free of any reference to code."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

OnFailure: TypeAlias = Literal["wait", "cancel", "run"]


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its JSON is part of the stored format: a job keeps its fallback this way."""

    task: str
    args: str  # one JSON object
    queue: str = "default"
    priority: int = 0
    part: str = ""  # the label that its task's flow control gives it
    gate: str | None = None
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
