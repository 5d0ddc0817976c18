"""What a worker and its child processes say to each other. It is all plain data: no object of the user's crosses."""

from __future__ import annotations

from typing import Any, TypeAlias

import msgspec

from towline._db.address import Address
from towline._jobs.events import Event
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Ending
from towline._jobs.row import Claim
from towline._store.contract import Schema
from towline._tasks.step import Step
from towline._worker.attempt import Reason
from towline._worker.processes.lookup import MAIN, MAIN_AGAIN, Place, Script


class _Message(msgspec.Struct, tag=True):
    pass


class Boot(_Message, kw_only=True):
    address: Address
    notify: str | bool | None
    schema: Schema | None
    worker: str
    max_payload: int
    meta: Place | None
    #: To run, if it holds any of what follows.
    script: Script | None
    modules: list[str]
    registries: list[Place]
    log_levels: dict[str, int]
    listening: bool


class Run(_Message):
    claim: Claim


class Abort(_Message):
    reason: Reason


class Drain(_Message):
    pass


class Quit(_Message):
    pass


class Ready(_Message):
    tasks: set[str]


class Broken(_Message):
    error: JobError


class Progressed(_Message):
    report: str  # JSON, whose numbers have no bound


class Logged(_Message):
    record: dict[str, Any]


class Happened(_Message):
    event: Event


class Committing(_Message):
    pass


class Committed(_Message):
    """The attempt ended, and its own transaction stored the outcome."""

    events: list[Event] | None
    wake: int


class Ended(_Message):
    ending: Ending
    output: str | None
    step: Step | None
    error: JobError | None
    delay: int
    run_at: int | None
    #: The classes of what it raised, by `class_name`.
    raised: list[str]
    reason: Reason | None


Order: TypeAlias = Run | Abort | Drain | Quit
News: TypeAlias = Ready | Broken | Progressed | Logged | Happened | Committing | Committed | Ended


def class_name(kind: type) -> str:
    return f"{MAIN if kind.__module__ == MAIN_AGAIN else kind.__module__}.{kind.__qualname__}"
