"""What a store must do. It keeps rows and finds them; what they mean is decided in `_jobs` and `_ops`.

A `Unit` is one atomic piece of work. An operation locks what it is about to change, decides in Python, and
writes; `commit` then applies all of it or none. A store may take real locks, or check at commit that nothing it
"locked" has changed, and raise `Contended` to have the operation run again. Either way:

- A unit sees its own writes when it reads jobs by id or by key. Other reads need not show them.
- An edge belongs to its blocker and a mark to its dependant: each is changed only under that job's lock.
- Only `insert`, `exchange` and `promote` act without locks taken first. They are the hot path, and each is atomic
  by itself.
- Every time is read from the store's clock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from towline._db.contract import Driver, Mode, Op, PoolSettings
from towline._jobs.row import Claim, NewRow, Row

if TYPE_CHECKING:
    from towline._db.address import Address

#: Jobs run in the order of these: minus the priority, `run_at`, the id.
OrderKey: TypeAlias = tuple[int, int, int]
Clock: TypeAlias = Callable[[], int]

#: The kind of record whose names are the paused queues. It is the only kind that a store itself looks at.
PAUSED = "paused"


class Completion(NamedTuple):
    """A plain completion."""

    job_id: int
    token: int
    output: str


class ClaimRequest(NamedTuple):
    """Up to `limit` pending, unlabelled jobs of these tasks, from these queues (None is all) unless paused."""

    limit: int
    tasks: Sequence[str]
    queues: Sequence[str] | None
    #: If given, look only in these (task, queue) lanes, without passing over any other jobs.
    lanes: Sequence[tuple[str, str]] | None = None
    #: A hint, in order: the last key claimed at each priority. The store may pass over what is before each.
    after: Sequence[OrderKey] = ()
    #: The claim ends with the job whose arguments bring its total to this size, so it always takes at least one.
    max_bytes: int = 8 * 2**20


class Claimant(NamedTuple):
    token: int
    holder: int
    worker: str


class Head(NamedTuple):
    """Where a job stands."""

    task: str
    queue: str
    part: str
    priority: int
    run_at: int
    id: int
    state: str

    @property
    def key(self) -> OrderKey:
        return -self.priority, self.run_at, self.id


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
    """News for a dependant: `met` more of its blockers are done, or the blocker `failed` asks to cancel it."""

    job: int
    step: int
    met: int
    failed: int | None


class Record(NamedTuple):
    value: str
    at: int  # when it was last put


class NextDue(NamedTuple):
    now: int
    due_at: int | None  # the earliest `run_at` of any scheduled or retrying job
    has_blocker_results: bool  # whether any marks wait to be folded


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
    """None matches everything."""

    states: Sequence[str] | None = None
    tasks: Sequence[str] | None = None
    queue: str | None = None
    key: str | None = None
    error_type: str | None = None
    since: int | None = None  # created then or later


class Schema(NamedTuple):
    version: int
    oldest_reader: int  # the earliest schema version whose code can still work with it
    installation: str  # random, made with the first migration


class Reader(Protocol):
    """Reads that take no locks, and write nothing."""

    def now(self) -> Op[int]: ...

    def schema(self) -> Op[Schema | None]:
        """None before the first migration. It never breaks a caller's transaction."""

    def read(self, ids: Collection[int], *, payloads: bool = False) -> Op[list[Row]]:
        """Those that exist, in any order. Without `payloads`, `args` and `output` are `UNREAD`."""

    def by_key(self, hashes: Collection[str]) -> Op[list[Row]]:
        """The rows that have these `key_hash`es now, without payloads."""

    def page(self, match: Filter, before: int | None, limit: int) -> Op[list[Row]]:
        """Newest first, from below the id `before`. It is short only when there are no more."""

    def history(self, job_id: int) -> Op[list[str]]:
        """In the order of their numbers."""

    def count_jobs(self) -> Op[list[StateCount]]: ...

    def failures(self) -> Op[list[tuple[str, str, str, int, int]]]:
        """Dead and retrying jobs by state, task and error type: how many, and the newest id."""

    def edges(self, job_id: int, step: int, after: int, limit: int) -> Op[list[Edge]]:
        """One step's edges whose `seq` is past `after`, in order."""

    def owned(self, ids: Collection[int]) -> Op[list[int]]:
        """The blockers that were enqueued with any step of these jobs."""

    def dependants(self, ids: Collection[int]) -> Op[list[Edge]]:
        """Every edge to these blockers, also from steps and jobs that are gone."""

    def with_blocker_results(self, after: int, limit: int) -> Op[list[int]]:
        """Ids past `after`, ascending, of jobs that have marks."""

    def next_due(self) -> Op[NextDue]: ...

    def peek(self, want: ClaimRequest) -> Op[list[OrderKey]]:
        """What a claim would take."""

    def count_unclaimable(self, want: ClaimRequest) -> Op[int]:
        """How many of the first `want.limit` pending, unlabelled jobs of any kind a claim would pass over."""

    def lane_heads(self, tasks: Sequence[str] | None) -> Op[list[Head]]:
        """For each task and queue with pending jobs, the first by `part` and then by key."""

    def partition_heads(self, task: str, queue: str, after: str, limit: int) -> Op[list[Head]]:
        """For each `part` past `after` in that lane, ascending, its first pending job."""

    def first_in_partitions(self, lines: Sequence[tuple[Head, int]]) -> Op[list[Head]]:
        """The first so many pending jobs with each head's task, queue and part."""

    def slots_in_use(self, gates: Collection[str]) -> Op[dict[str, int]]:
        """How many jobs at each gate have a `place` of zero or less. Gates with none may be left out."""

    def first_at_gates(self, gates: Collection[str]) -> Op[dict[str, Head]]:
        """At each gate, the job with the lowest `place` and then id."""

    def running_groups(self) -> Op[list[RunningGroup]]:
        """Running jobs, by holder, task and queue."""

    def claims(self, holder: int) -> Op[list[tuple[int, int, str, int]]]:
        """The id, token, task and `started_at` of each job that it holds."""

    def finished_groups(self) -> Op[list[FinishedGroup]]: ...

    def finished_before(self, group: FinishedGroup, until: int, limit: int) -> Op[list[int]]:
        """Ids on that shelf whose `kept_from` is `until` or earlier, oldest first."""

    def records(self, kind: str, names: Collection[str] | None = None) -> Op[dict[str, Record]]:
        """Small named texts: workers, schedules, rates, pauses, progress. Expired ones may linger."""


class StoreTransaction(Reader, Protocol):
    mode: Mode

    def begin(self) -> Op[None]:
        """Make all that follows one transaction. Locks and writes do so by themselves, the hot three apart."""

    def commit(self) -> Op[None]: ...
    def rollback(self) -> Op[None]: ...

    def migrate(self) -> Op[None]:
        """Safe to repeat and to race."""

    def uninstall(self) -> Op[None]:
        """Remove the whole namespace."""

    def insert(self, rows: Sequence[NewRow]) -> Op[list[int | None]]:
        """Ascending ids, or None for a row whose `key_hash` is taken. No two of `rows` share one."""

    def complete_and_claim(
        self, done: Sequence[Completion], want: ClaimRequest | None, claimant: Claimant, *, watched: bool = False
    ) -> Op[tuple[Collection[int], list[Claim]]]:
        """Complete jobs and claim others, as `Journal.complete` and `Journal.start` would.

        Returns the ids completed and the claims in key order. It may leave any completion undone, and does for
        one whose claim is lost. For a locked row it does that or raises `Contended`.
        A job with dependants has its edges closed and marked; unless `watched` says to expect such jobs, they are
        left undone too, or nobody would know to fold their marks.
        """

    def promote_due(self, limit: int) -> Op[int]:
        """Make scheduled and retrying jobs pending if they are due, longest due first, skipping locked ones."""

    def lock(self, ids: Collection[int], *, skip: bool = False, payloads: bool = False) -> Op[list[Row]]:
        """Like `read`, but current and held to the end of the unit. `skip` leaves out rows that others hold."""

    def update(self, columns: Sequence[str], rows: Sequence[Row]) -> Op[None]: ...

    def delete(self, rows: Sequence[Row]) -> Op[None]:
        """With their history and the edges to them."""

    def append(self, entries: Sequence[tuple[int, int, str]]) -> Op[None]:
        """Add (job id, number, text) to histories. Each replaces the one `HISTORY_LIMIT` numbers before it."""

    def link(self, edges: Sequence[Edge]) -> Op[None]: ...

    def add_blocker_results(self, blockers: Collection[int], policy: str | None, *, met: bool) -> Op[None]:
        """Leave marks for the open edges to these blockers that have this policy (None is any).

        With `met` the edges are closed and counted; without it they stay open and the marks name a failure.
        """

    def take_blocker_results(self, ids: Collection[int]) -> Op[list[BlockerResult]]:
        """Remove and return the marks of these jobs."""

    def lock_record(self, kind: str, name: str) -> Op[str]:
        """Its value, or "" if it is new. Units that lock one record take effect one after the other."""

    def put(self, kind: str, values: Mapping[str, str], lifetime: int | None = None) -> Op[None]: ...
    def drop(self, kind: str, names: Collection[str]) -> Op[None]: ...

    def expire(self, limit: int) -> Op[int]:
        """Drop records that are past their lifetime."""


class Carrier(StoreTransaction, Protocol):
    """A unit of a store that can send a wake-up with its own commit."""

    def insert_waking(self, row: NewRow, message: str) -> Op[tuple[int, bool]]:
        """The id of a row that has no key, and whether the message went too. It never waits in order to send."""


class Store(Protocol):
    address: Address
    driver: Driver
    #: Replaces the store's own clock, in tests.
    clock: Clock | None
    #: The schema version that this code writes.
    version: int
    #: Whether first use migrates it.
    self_migrating: bool
    #: Whether one writer locks out all others.
    single_writer: bool

    def settings(self, size: int, timeout: float, lock_wait: float) -> PoolSettings: ...
    def transaction(self, mode: Mode) -> StoreTransaction: ...

    def script(self) -> str:
        """What `migrate` does to an empty database, for people who run their own migrations."""
