"""What a store must do. It keeps rows and finds them; what they mean is decided in `_jobs` and `_ops`.

A `StoreTransaction` is one atomic piece of work. An operation locks what it is about to change, decides in Python,
and writes; `commit` then applies all of it or none. A store may take real locks, or check at commit that nothing it
"locked" has changed, and raise `Contended` to have the operation run again. Either way:

- A transaction sees its own writes when it reads jobs by id or by key. Other reads need not show them.
- An edge is changed only under its blocker's lock, and a blocker result is taken only under its dependant's.
- Only `insert`, `complete_and_claim` and `promote_due` act without locks taken first. They are the hot path, and each
  is atomic by itself.
- Every time is read from the store's clock, in microseconds since the epoch.

`values.py` has what these methods take and give, and explains *lane*, *partition* and *gate*.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

from towline._db.address import Address
from towline._db.contract import CheckedWrite, Driver, Mode, Op, PoolSettings
from towline._jobs.outcome import Completion
from towline._jobs.row import Claim, NewRow, Row
from towline._store.values import (
    Admission,
    BlockerResult,
    Candidate,
    Claimant,
    ClaimedEntry,
    ClaimRequest,
    Edge,
    Filter,
    FinishedGroup,
    Head,
    Item,
    JournalEntry,
    JournalSpan,
    JournalWrite,
    NextDue,
    OrderKey,
    Record,
    RunningGroup,
    Schema,
    Span,
    StateCount,
)

Clock: TypeAlias = Callable[[], int]

# The only kinds of record that a store itself looks at.
#: Its names are the paused queues.
PAUSED = "paused"
#: Its names are tasks, none of whose jobs may start before the time that is its value.
THROTTLED = "throttled"


class Jobs(Protocol):
    """Storing jobs, finding them, and changing them under a lock."""

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        """Ascending ids, or None for a row whose `key_hash` is taken. No two of `rows` share one."""

    def insert_with_items(self, rows: Sequence[NewRow], items: Sequence[Item]) -> Op[list[int | None]]:
        """`insert` and `put_items`, atomically."""

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        """Those that exist, in any order. Without `payloads`, `args` and `output` are `UNREAD`."""

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        """The rows that have these `key_hash`es now, without payloads."""

    def payload_sizes(self, ids: Collection[int]) -> Op[dict[int, int]]:
        """The bytes in the arguments and output of each job that exists."""

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        """Like `read`, but current, and held until the transaction ends. `skip` leaves out rows that others hold."""

    def update(self, columns: Sequence[str], rows: Sequence[Row]) -> Op[None]: ...

    def delete(self, rows: Sequence[Row]) -> Op[None]:
        """With their history, their journals and the edges to them."""

    def append(self, entries: Sequence[tuple[int, int, str]]) -> Op[None]:
        """Add (job id, number, text) to histories. Each replaces the one `HISTORY_LIMIT` numbers before it."""

    def history(self, job_id: int) -> Op[list[str]]:
        """In the order of their numbers."""

    def next_due(self) -> Op[NextDue]: ...

    def urgent_due(self, limit: int, among: int) -> Op[list[int]]:
        """Of the `among` longest due jobs, the first `limit` in running order. Nothing unless more are due."""

    def promote_due(self, limit: int, ids: Sequence[int] = ()) -> Op[tuple[int, list[Head]]]:
        """Make scheduled and retrying jobs pending if they are due, longest due first, skipping locked ones.

        With `ids`, only those. Returns how many, and those of them that are in partitions.
        """


class Claims(Protocol):
    """Handing plain jobs to workers, and knowing who has which."""

    def complete_and_claim(
        self, done: Sequence[Completion], request: ClaimRequest | None, claimant: Claimant
    ) -> Op[tuple[Collection[int], list[Claim]]]:
        """Complete some jobs and claim others, with the same effect as the transitions `complete` and `start`.

        Returns the ids completed and the claims in key order. It may leave any completion undone, and does for
        one whose claim is lost. For a locked row it does that or raises `Contended`.
        No job that has dependants is completed unless some completion is `watched`.
        """

    def peek(self, request: ClaimRequest) -> Op[list[OrderKey]]:
        """What a claim would take, were it not for `max_bytes` and `ahead`."""

    def count_unclaimable(self, request: ClaimRequest) -> Op[int]:
        """How many of the first `request.limit` pending, plain jobs of any kind a claim would pass over."""

    def claims(self, holder: int) -> Op[list[tuple[int, int, str, int]]]:
        """The id, token, task and `started_at` of each job that it holds."""

    def running_groups(self) -> Op[list[RunningGroup]]:
        """Running jobs, by holder, task and queue."""


class Blockers(Protocol):
    """Which jobs wait on which.

    A blocker that finishes does not lock its dependants. It leaves each a `BlockerResult`, to be applied later.
    """

    def link(self, edges: Sequence[Edge]) -> Op[None]: ...

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        """One step's edges whose `seq` is past `after`, in order."""

    def failed_blockers(self, job_id: int, step: int, limit: int) -> Op[list[Edge]]:
        """One step's first edges to blockers that are dead or cancelled."""

    def owned(self, ids: Collection[int]) -> Op[list[int]]:
        """The blockers that were enqueued with any step of these jobs."""

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        """Every edge to these blockers, also from steps and jobs that are gone."""

    def add_blocker_results(self, blockers: Collection[int], policy: str | None, *, met: bool) -> Op[None]:
        """Leave results for the open edges to these blockers that have this policy (None is any).

        With `met` the edges are closed and counted; without it they stay open and the results name a failure.
        """

    def with_blocker_results(self, after: int, limit: int) -> Op[list[int]]:
        """Ids past `after`, ascending, of jobs that have results waiting."""

    def take_blocker_results(self, ids: Collection[int]) -> Op[list[BlockerResult]]:
        """Remove and return those of these jobs."""


class FlowControl(Protocol):
    """The reads by which a worker chooses among jobs that have a limit, a rate or an ordering."""

    def lane_heads(self, tasks: Sequence[str] | None) -> Op[list[Head]]:
        """For each lane with pending jobs, the first by `part` and then by key."""

    def lane_heads_page(self, start: str, limit: int) -> Op[tuple[list[Head], str]]:
        """The same for about `limit` lanes of any task, and the next `start`: "" begins and ends the walk."""

    def partition_heads(self, task: str, queue: str, after: str, limit: int) -> Op[list[Head]]:
        """For each `part` past `after` in that lane, ascending, its first pending job."""

    def next_partitions(self, afters: Sequence[tuple[str, str, str]]) -> Op[list[Head]]:
        """For each task, queue and part, the first pending job in that lane's next partition, if it has one."""

    def first_in_partitions(self, partitions: Sequence[tuple[str, str, str, int]]) -> Op[list[Head]]:
        """The first so many pending jobs with each task, queue and part, in order."""

    def candidates(self, partitions: Sequence[tuple[str, str, str, int]]) -> Op[list[Candidate]]:
        """`first_in_partitions`, for tasks whose jobs run in batches."""

    def slots_in_use(self, gates: Collection[str], ending: Collection[int] = ()) -> Op[dict[str, int]]:
        """How many jobs at each gate have a `place` of zero or less. Gates with none may be left out.

        A store that `combines` leaves out the jobs that are `ending`. No other is given any.
        """

    def first_at_gates(self, gates: Collection[str]) -> Op[dict[str, Head]]:
        """At each gate, the job with the lowest `place` and then id."""


class Lists(Protocol):
    """Sorted lists, for what must be found by its order without reading the rest: pointers, timers, schedules."""

    def items(self, spans: Sequence[Span], tags: Collection[str] | None = None) -> Op[list[list[Item]]]:
        """Those of each span, in order. With `tags`, only items that have one of them count."""

    def put_items(self, items: Sequence[Item]) -> Op[None]:
        """Each takes the place of any that has its name. No two of them share one."""

    def drop_items(self, items: Sequence[Item]) -> Op[None]:
        """Those that still have the same stamp."""

    def lock_items(self, span: Span) -> Op[list[Item]]:
        """Those of a span of one list, held until the transaction ends. It may pass over any that others hold."""

    def lock_item(self, initial: Item) -> Op[Item]:
        """The item with that name, held until the transaction ends. If there is none, `initial` is put and returned."""


class Journals(Protocol):
    """What is kept with each job besides its history. A job's journal is changed only under that job's lock."""

    def journal(self, job_id: int, kind: str) -> Op[list[JournalEntry]]:
        """Its entries of that kind, by name and then `seq`."""

    def journal_pages(self, spans: Sequence[JournalSpan]) -> Op[list[list[JournalEntry]]]:
        """The entries of each span, in order."""

    def count_journal(self, job_id: int, kind: str) -> Op[int]: ...

    def add_to_journal(self, entry: JournalEntry) -> Op[bool]:
        """Put it unless one has its identity, even outside our snapshot. Its value must differ from that one's."""

    def put_journal(self, entries: Sequence[JournalEntry]) -> Op[None]:
        """Each takes the place of any that has its identity. No two of them share one."""

    def trim_journal(self, job_id: int, kind: str, name: str, before: int, start: int = 0) -> Op[None]:
        """Drop the entries of that series whose `seq` is from `start` up to but not including `before`."""

    def with_journals(self, after: int, limit: int) -> Op[list[int]]:
        """Ids past `after`, ascending, that have any entry, whether or not the job still exists."""

    def drop_journals(self, ids: Collection[int], kind: str | None = None) -> Op[None]:
        """All the entries of these jobs, or those of one kind."""


class Reports(Protocol):
    """Reads over many jobs, for people and for retention."""

    def page(self, match: Filter, before: int | None, limit: int, *, payloads: bool = True) -> Op[list[Row]]:
        """Newest first, from below the id `before`. It is short only when there are no more."""

    def sift(self, match: Filter, patterns: Sequence[str], ids: range, limit: int) -> Op[tuple[list[Row], int]]:
        """Like `page` without payloads, but among these ids. Also returns the lowest id that it looked at.

        It may leave out a job if some pattern is nowhere in its task, origin, queue, worker, key, meta, error,
        arguments, output or `extra`, with their ASCII in lower case. A pattern has only `a-z0-9_` and `[^a-z0-9]`,
        which mean the same in a regular expression, a glob and Lua.
        """

    def count_jobs(self) -> Op[list[StateCount]]: ...

    def failures(self) -> Op[list[tuple[str, str, str, int, int]]]:
        """Dead and retrying jobs by state, task and error type: how many, and the newest id."""

    def count_due(self, until: int, limit: int) -> Op[int]:
        """How many scheduled and retrying jobs are due by then, up to `limit`."""

    def behind_failures(self, among: int, limit: int) -> Op[list[tuple[int, str]]]:
        """Blocked jobs whose step still waits on a dead or a cancelled job: each one's id, with that state.

        It need look behind only `among` jobs in each of the two states, and prefers the newest.
        """

    def finished_groups(self, start: str, limit: int) -> Op[tuple[list[FinishedGroup], str]]:
        """A page of them, as in `lane_heads_page`."""

    def finished_before(self, group: FinishedGroup, until: int, limit: int) -> Op[list[int]]:
        """Ids in that group whose `kept_from` is `until` or earlier, oldest first."""


class StoreTransaction(Jobs, Claims, Blockers, FlowControl, Lists, Journals, Reports, Protocol):
    """Those seven, and what they all rest on: the transaction, the clock, the schema and named records."""

    mode: Mode
    #: Tells the time in place of the database's own clock.
    clock: Clock | None
    #: Whether this is a `CombiningTransaction`.
    combines: bool

    def together(self, *reads: Op[Any]) -> Op[list[Any]]:
        """The results of reads that do not depend on each other. None sees an earlier state than one before it."""

    def begin(self) -> Op[None]:
        """Make all that follows one transaction. Locks and writes do so by themselves, the hot path apart."""

    def commit(self) -> Op[None]: ...
    def rollback(self) -> Op[None]: ...
    def now(self) -> Op[int]: ...

    def schema(self) -> Op[Schema | None]:
        """None before the first migration. It never breaks a caller's transaction."""

    def missing_parts(self) -> Op[Collection[str]]:
        """The tables, indexes and the like that have gone from an installed schema. `migrate` rebuilds them."""

    def migrate(self) -> Op[None]:
        """Safe to repeat and to race."""

    def uninstall(self) -> Op[None]:
        """Remove the whole namespace."""

    def records(self, kind: str, names: Collection[str] | None = None) -> Op[dict[str, Record]]:
        """Small named texts: workers, schedules, rates, pauses, progress. Expired ones may linger."""

    def some_records(self, kind: str, limit: int) -> Op[dict[str, Record]]:
        """Any `limit` of them, or all if there are fewer, without reading the rest."""

    def lock_record(self, kind: str, name: str) -> Op[str]:
        """Its value, or "" if it is new. Transactions that lock one record take effect one after the other."""

    def lock_records(self, kind: str, names: Collection[str]) -> Op[dict[str, str]]:
        """The same for several, in the order of their names."""

    def put(self, kind: str, values: Mapping[str, str], lifetime: int | None = None) -> Op[None]: ...
    def drop(self, kind: str, names: Collection[str]) -> Op[None]: ...

    def expire(self, limit: int) -> Op[int]:
        """Drop records that are past their lifetime."""


class NotifyingTransaction(StoreTransaction, Protocol):
    """A transaction of a store that can send a wake-up with its own commit."""

    def insert_and_notify(self, row: NewRow, message: str) -> Op[tuple[int, bool]]:
        """The id of a row that has no key, and whether the message went too. It never waits in order to send."""


class CombiningTransaction(StoreTransaction, Protocol):
    """A transaction of a store that can do several things in one round trip."""

    def admit(self, admission: Admission) -> Op[list[Claim] | None]:
        """Atomically. None, with nothing written, unless all its conditions hold."""

    def write_journal(self, claim: Claim, change: JournalWrite, extra: str | None) -> Op[bool]:
        """Atomically, under the job's lock. False, with nothing written, unless the job is running under that claim.

        Given `extra`, it also stores that and zeroes the failures and crashes, and needs the old one to be the claim's.
        """

    def write_journals(self, writes: Sequence[ClaimedEntry]) -> Op[list[bool]]:
        """The same for entries of several jobs, and False too for one whose job another has locked."""

    def write_together(self, *writes: Op[None]) -> Op[None]:
        """Writes that return nothing, touch different rows, and do not read what another writes."""


def in_turn(reads: Sequence[Op[Any]]) -> Op[list[Any]]:
    """`together`, for a store that does not combine reads."""
    results = []
    for read in reads:
        results.append((yield from read))
    return results


def side_by_side(reads: Sequence[Op[Any]], send_as_one: Callable[[list[Any]], Op[Sequence[Any]]]) -> Op[list[Any]]:
    """`together`, for a store that does. The reads' next requests go as one, until none of them has another."""
    results: list[Any] = [None] * len(reads)
    replies: dict[int, Any] = dict.fromkeys(range(len(reads)))
    while True:
        asked: dict[int, Any] = {}
        for index, reply in replies.items():
            try:
                asked[index] = reads[index].send(reply)
            except StopIteration as end:
                results[index] = end.value
        if not asked:
            return results
        replies = dict(zip(asked, (yield from send_as_one(list(asked.values()))), strict=True))


@dataclass(frozen=True)
class Store(ABC):
    """One namespace of one database. It holds no connection and never changes; `replace` makes a variant."""

    address: Address
    driver: Driver
    #: Tells the time in place of the database's own clock.
    clock: Clock | None = None
    #: What the last check of the schema found. Only a store that has it may be used on a caller's connection.
    schema: Schema | None = None
    #: Seconds for connecting, for each request, and for which a transaction of ours may sit idle.
    timeout: float = 30.0
    #: Seconds for which a request waits for another's lock before it is `Contended`.
    lock_wait: float = 25.0
    #: Whether first use migrates it.
    self_migrating: bool = False

    driver_class: ClassVar[type[Any]]  # called with the address
    #: Whether one writer locks out all others.
    single_writer: ClassVar[bool] = False
    #: As its transactions say.
    combines: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.schema:
            self.driver.identify_by(self._is_reached)

    def _is_reached(self, mode: Mode) -> Op[bool]:
        """Whether the connection that runs this leads to this store, and not to another one with the same names."""
        found = yield from self.transaction(mode).schema()
        return bool(found and self.schema and found.installation == self.schema.installation)

    @property
    @abstractmethod
    def version(self) -> int:
        """The schema version that this code writes."""

    def pool_settings(self, size: int) -> PoolSettings:
        """For a pool on which this store's transactions will run."""
        return PoolSettings(size, self.timeout, self.lock_wait)

    def checked_completion(self, done: Completion) -> CheckedWrite | None:
        """What `complete_and_claim` does with only this, in a form that a COMMIT can follow, if there is one."""
        return None

    @abstractmethod
    def transaction(self, mode: Mode) -> StoreTransaction: ...

    @abstractmethod
    def warnings(self, db: Any) -> Op[list[str]]:
        """The server's settings that can lose jobs, each with its remedy. `db` is one of this store's transactions."""

    @abstractmethod
    def script(self) -> str:
        """What `migrate` does to an empty database, for people who run their own migrations."""
