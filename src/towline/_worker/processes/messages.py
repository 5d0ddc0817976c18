"""What a worker and its child processes say to each other. It is all plain data: no object of the user's crosses."""

from __future__ import annotations

from typing import Any, TypeAlias

import msgspec

from towline._db.address import Address
from towline._jobs.events import Event
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Reason
from towline._jobs.row import Claim
from towline._store.values import Schema
from towline._tasks.flow import Limit, Rate
from towline._worker.attempt import Result
from towline._worker.processes.lookup import Place, Script


class _Message(msgspec.Struct, tag=True):
    pass


class Boot(_Message, kw_only=True):
    address: Address
    notify: str | bool | None
    schema: Schema | None
    worker: str
    max_payload: int
    meta: Place | None
    #: The main script, if it holds any of the registries.
    script: Script | None
    modules: list[str]
    registries: list[Place]
    log_levels: dict[str, int]
    listening: bool
    #: The descriptor to which it writes its stacks. See `dumps.py`.
    dumps: int | None
    #: The worker's defaults for its tasks, as far as an attempt needs them.
    limits: tuple[Limit, ...]
    rates: tuple[Rate, ...]
    fair_by: str | None
    logs: str | None


class Execute(_Message):
    claims: tuple[Claim, ...]
    #: The seconds since they were claimed.
    age: float
    is_repeat: bool = False


class Abort(_Message):
    reason: Reason


class Drain(_Message):
    pass


class Quit(_Message):
    pass


class Imported(_Message):
    #: The fingerprint of each task that it found, by name.
    tasks: dict[str, str]


class Ready(_Message):
    pass


class Broken(_Message):
    error: JobError


class Progressed(_Message):
    report: str  # JSON, whose numbers have no bound


class Spent(_Message):
    rule: int
    amount: int


class Logged(_Message):
    record: dict[str, Any]
    #: The id and token of the claim whose handler logged it, if one did.
    claim: tuple[int, int] | None


class Happened(_Message):
    event: Event


class TimedOut(_Message):
    stack: str


class Committing(_Message):
    """Sent beforehand, or the worker could see the job finished in the store and take its claim for lost."""


class Ended(_Message):
    result: Result
    #: Whether the child is to take no more.
    last: bool = False


ToChild: TypeAlias = Execute | Abort | Drain | Quit
FromChild: TypeAlias = (
    Imported | Ready | Broken | Progressed | Spent | Logged | Happened | TimedOut | Committing | Ended
)
