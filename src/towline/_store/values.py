"""The values that a store takes and gives. `contract.py` says what it does with them.

Three words recur. A *lane* is one task in one queue. A *partition* is the jobs of a lane that share their gates and
their tenant, and the column `part` names it; it is "" for plain jobs, which any worker may claim at once. A *gate* is
what one limit or rate counts. The column `gate` names that of a job's first limit, at which the job has a `place`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from towline._jobs import extra
from towline._jobs.row import Claim, Row

#: Jobs run in the order of these: minus the priority, `run_at`, the id.
OrderKey: TypeAlias = tuple[int, int, int]
#: The names of the records of the kind "schema".
SCHEMA_RECORDS = ("version", "oldest_reader", "installation")


class ClaimRequest(NamedTuple):
    """Up to `limit` pending, plain jobs of these tasks, from these queues (None is all), unless held back."""

    limit: int
    tasks: Sequence[str]
    queues: Sequence[str] | None
    #: If given, look only in these (task, queue) lanes, without passing over any other jobs.
    lanes: Sequence[tuple[str, str]] | None = None
    #: A hint, in order: the last key claimed at each priority. The store may pass over what is before each.
    after: Sequence[OrderKey] = ()
    #: The claim ends with the job whose arguments bring its total to this size, so it always takes at least one.
    max_bytes: int = 8 * 2**20
    #: For a claim ahead of free slots: it ends before the first job that has a key, or that is not of these tasks.
    ahead: Sequence[str] | None = None


class Claimant(NamedTuple):
    token: int  # new for each claim; an outcome is stored only while the job still has it
    holder: int  # one run of a worker, which has its own heartbeat
    worker: str  # the worker's id, for people to read


class Head(NamedTuple):
    """A job's place in the order of its lane and partition."""

    task: str
    queue: str
    part: str
    priority: int
    run_at: int
    id: int
    state: str
    #: When it expires. Only `first_in_partitions` and `first_at_gates` need say.
    deadline: int | None = None

    @classmethod
    def of(cls, row: Row) -> Head:
        deadline = extra.deadline_of(row) if row.extra else None
        return cls(row.task, row.queue, row.part, row.priority, row.run_at, row.id, row.state, deadline)

    @property
    def key(self) -> OrderKey:
        return -self.priority, self.run_at, self.id


class Candidate(NamedTuple):
    """A pending job, with what decides which batch it may join."""

    head: Head
    crashes: int
    size: int  # the bytes in its arguments


class Edge(NamedTuple):
    """Step `step` of `job` waits on `blocker`."""

    job: int
    step: int
    seq: int
    blocker: int
    policy: str
    owned: int  # 1 if the blocker was enqueued with the step
    closed: int  # 1 once it has been counted as done


class BlockerResult(NamedTuple):
    """Left for a dependant: `met` more of its blockers are done, or the blocker `failed` is to cancel it."""

    job: int
    step: int
    met: int
    failed: int | None


class Record(NamedTuple):
    value: str
    at: int  # when it was last put


class Item(NamedTuple):
    """An entry in one of the store's sorted lists. None of its texts has a control character."""

    name: str  # unique among all lists, and at most 255 bytes
    list: str
    sort_key: str  # in ASCII
    tag: str  # a read can ask for some tags only, and "" matches any
    value: str  # JSON
    stamp: int  # tells it from the others that have had its name


class Span(NamedTuple):
    """The first `limit` items of a list, with sort keys from `start` up to but not including `stop`.

    With no list it is of all items, and goes by their names. It must then be read with no tags.
    """

    list: str | None
    start: str
    stop: str
    limit: int


class JournalEntry(NamedTuple):
    """Something kept with a job, such as one attempt's log. The first four fields identify it, and sort it.

    A name that must be unique has one entry, at `seq` 0. In a series, the writer makes `seq` rise under the job's lock:
    from one of the row's totals or, if the newest may be dropped, from a counter that it keeps in another entry.
    """

    job: int
    kind: str
    name: str  # at most 255 bytes, with no control character; "" if its kind has only one series
    seq: int  # not negative
    step: int  # the step that it belongs to, or 0 if it belongs to the whole job
    value: str  # JSON


class JournalSpan(NamedTuple):
    """The first `limit` entries of one series whose `seq` is `start` or more."""

    job: int
    kind: str
    name: str
    start: int
    limit: int


class JournalWrite(NamedTuple):
    """Entries to put in one job's journal, and the kind, name and `before` of a series to trim."""

    put: Sequence[JournalEntry]
    trim: tuple[str, str, int] | None = None


class ClaimedEntry(NamedTuple):
    """An entry to put if its job is running under `claim`. `extra` is as in `write_journal`."""

    claim: Claim
    entry: JournalEntry
    extra: str | None


class Start(NamedTuple):
    job: Head
    gate: str | None
    place: int | None
    #: The time at which a rate has counted it. Otherwise it starts as it is written, after the job whose slot it takes.
    started_at: int | None


class Admission(NamedTuple):
    """Jobs to start and what goes with that, if nothing that they were chosen by has changed."""

    claimant: Claimant
    now: int
    #: Records of the kind "lock", to take before anything is checked.
    locks: Sequence[str]
    #: The most slots that may be in use at each gate.
    slots: Mapping[str, int]
    #: The kind, name and value of records that must be so, with "" for one that must not exist.
    unchanged: Sequence[tuple[str, str, str]]
    #: Each job must be as its head says, and not be locked.
    starts: Sequence[Start]
    #: The kind, name, value and least lifetime of records to put.
    puts: Sequence[tuple[str, str, str, int]]
    drop_items: Sequence[Item]
    put_items: Sequence[Item]


class NextDue(NamedTuple):
    now: int
    due_at: int | None  # the earliest `run_at` of any scheduled or retrying job
    has_blocker_results: bool  # whether any wait to be applied


class StateCount(NamedTuple):
    state: str
    task: str
    queue: str
    jobs: int
    oldest: int | None  # the earliest `run_at`, for pending jobs


class RunningGroup(NamedTuple):
    holder: int
    task: str
    queue: str
    jobs: int
    oldest: int  # the earliest `started_at`


class FinishedGroup(NamedTuple):
    """The completed, or the cancelled, jobs of one task and queue."""

    state: str
    task: str
    queue: str
    oldest: int  # the earliest `kept_from`


class Filter(NamedTuple):
    """The filters that a store applies; `_jobs/contents.py` has the others. None matches everything."""

    states: Sequence[str] | None = None
    tasks: Sequence[str] | None = None
    queue: str | None = None
    key: str | None = None
    error_type: str | None = None
    since: int | None = None  # created then or later
    until: int | None = None  # created before then


class Schema(NamedTuple):
    version: int
    oldest_reader: int  # the earliest schema version whose code can still work with it
    installation: str  # random, made with the first migration
    #: Put before each table's name, so that a caller's connection finds the tables that ours do.
    qualifier: str = ""
    #: The database's encoding, if it cannot hold every character.
    narrow_encoding: str | None = None

    @classmethod
    def from_records(cls, records: Mapping[str, Record], qualifier: str = "") -> Schema | None:
        """None unless all of `SCHEMA_RECORDS` are there."""
        if len(records) < len(SCHEMA_RECORDS):
            return None
        version, oldest_reader, installation = (records[name].value for name in SCHEMA_RECORDS)
        return cls(int(version), int(oldest_reader), installation, qualifier)
