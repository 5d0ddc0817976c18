"""When the worker sends which request to the store. This is a state machine: it does no I/O and reads no clock.

It is told why there may be something to do (`wake`), and how each request ended. `next_request` says what to send now,
and `wake_at` when to ask again. Each kind of request runs beside the others, so a slow one holds up no other kind:

    claim         stores plain completions and claims plain jobs, in one round trip
    outcomes      stores a batch of other outcomes; `slow_outcomes` stores those that could hold a batch up
    promote       makes pending the jobs that have come due or been unblocked
    label         puts jobs in their partitions, where they are not in them yet
    correct       stores what handlers say that their jobs really cost
    admit         claims jobs that wait in partitions, under limits, rates or `fair_by`
    choose_index  decides where claims look
    reconcile     compares the claims that the worker holds with those that the store says it holds
    reconnect     checks that the store works again, after any request has failed

Nothing is flushed on a timer: while one claim is on its way, the next batch forms by itself. Nor does this
poll: `wakeups.py` does, and calls `wake` through the dispatcher.
"""

from __future__ import annotations

import math
import random
from typing import Final, Literal, NamedTuple, TypeAlias

from towline._tasks.retry import Retry, backoff
from towline._worker.config import Timings

Kind: TypeAlias = Literal[
    "reconnect",
    "reconcile",
    "outcomes",
    "slow_outcomes",
    "promote",
    "choose_index",
    "label",
    "correct",
    "admit",
    "claim",
]

NEVER: Final = math.inf
MOST_ROWS: Final = 1000
MOST_BYTES: Final = 8 * 2**20

#: With fewer slots than this, a second claim at once is not worth its connection.
_WORTH_OVERLAPPING: Final = 8
#: A claim costs as much CPU as ten jobs in it do. So one for fewer slots than this is split only at a distance.
_WORTH_SPLITTING: Final = 20
#: If no claim has ever been quicker than this, most of their time is spent waiting, on a network or a disk.
_DISTANT: Final = 0.002
#: However little admissions and labelling find, a wake-up is acted on within this many seconds.
_LONGEST_PAUSE: Final = 0.25
#: These take turns unless one is slow, so that an idle worker needs one connection for them all.
_READS: Final[frozenset[Kind]] = frozenset({"reconcile", "promote", "choose_index", "label"})


class Request(NamedTuple):
    kind: Kind
    sent_at: float
    #: How many jobs it may claim. Those slots are kept for it until it ends.
    slots: int = 0
    #: The most completions that a claim carries, and the most bytes each way.
    rows: int = 0
    max_bytes: int = 0
    #: How many wake-ups there had been. One that comes while a claim is on its way outweighs that claim's empty reply.
    wakes: int = 0
    #: Whether it takes only jobs that may wait for a slot, and so keeps none from those that are waiting already.
    ahead: bool = False


class Admitted(NamedTuple):
    """What an admission found."""

    started: int
    #: "now" if more jobs can surely start, and "soon" if some may.
    again: Literal["now", "soon"] | None
    #: The seconds until one that is held up may be able to.
    next_in: float = NEVER
    #: Whether it met jobs that are still to be labelled.
    has_strays: bool = False


class Throttle:
    """Keeps a request that may find nothing to a small `share` of the time, after an allowance of 30 ms.

    Nothing is put off for more than `longest`, since time spent waiting on a busy machine is no measure of the work.
    """

    def __init__(self, longest: float, share: float = 0.03) -> None:
        self._share, self._longest = share, longest
        self.ready_at = 0.0

    def forgive(self) -> None:
        self.ready_at = 0.0

    def spend(self, seconds: float, now: float) -> None:
        start = max(self.ready_at, now - 0.03 / self._share)
        self.ready_at = min(start + seconds / self._share, now + self._longest)


class Pacing:
    def __init__(
        self, concurrency: int, timings: Timings, recovery: Retry, *, claims: bool, admits: bool, overlaps: bool
    ) -> None:
        """`claims` and `admits` say that the worker has plain tasks, and tasks with flow control. `overlaps` says that
        the store can serve two claims at once."""
        self._concurrency, self._timings, self._recovery = concurrency, timings, recovery
        self._claims, self._admits = claims, admits
        #: When each kind of request other than a claim is next due. Of two that are due, the first here goes first.
        self._due: dict[Kind, float] = {
            "reconnect": NEVER,
            "reconcile": NEVER,
            "outcomes": NEVER,
            "slow_outcomes": NEVER,
            "choose_index": 0,
            "promote": 0,
            "label": 0 if admits else NEVER,
            "correct": NEVER,
            "admit": 0 if admits else NEVER,
        }
        self._in_flight: list[Request] = []
        self._slots_reserved = 0
        #: The slots that jobs claimed ahead must leave for the other requests that are on their way.
        self.slots_promised = 0
        #: Until when claims leave the free slots alone, for the sake of each of these.
        self._head_starts: dict[Kind, float] = {}
        self._goes_first: set[Kind] = {"promote", "choose_index", "label", "admit"}
        self._claim_next = False

        self._may_have_work = True
        self._wakes = 0
        #: Whether the last claim was full. Behind such a backlog two claims may be on their way at once, so that
        #: the store and this process work side by side.
        self._backlog = False
        self._half = min(concurrency // 2, MOST_ROWS) if overlaps and concurrency >= _WORTH_OVERLAPPING else 0
        self._quickest_claim = NEVER
        #: How many times batches have been halved, because they timed out.
        self._halvings = 0

        #: Whether a job may have come due or been unblocked since the last promotion.
        self._may_promote = True
        self._promoted_at = 0.0
        self._admitted = Admitted(0, "now" if admits else None)
        self._admission_slots = 1
        self._admissions = Throttle(min(timings.longest_throttle, _LONGEST_PAUSE), share=0.05)
        self._may_label = admits
        self._labellings = Throttle(timings.longest_throttle, share=0.05)
        self._reconciliations = Throttle(timings.longest_throttle)

        #: How many times in a row each kind has failed, and before when it is not tried again.
        self.failures: dict[Kind, int] = {}
        self._retry_at: dict[Kind, float] = {}
        self.connected = True

    @property
    def changing_jobs(self) -> bool:
        return any(each.kind in ("claim", "admit", "outcomes", "slow_outcomes") for each in self._in_flight)

    @property
    def unsure_of_claims(self) -> bool:
        """Whether a request that failed may have claimed jobs, which only a reconciliation would find."""
        reconciling = self._due["reconcile"] == 0 or any(each.kind == "reconcile" for each in self._in_flight)
        return reconciling or not self.connected

    @property
    def idle(self) -> bool:
        """Whether, as far as it knows, no job can start now."""
        due = self._may_have_work or self._may_promote or self._may_label or self._admitted.again
        return not (due or self._in_flight or self.unsure_of_claims or self._due["choose_index"] == 0)

    @property
    def jobs_held_up(self) -> bool:
        """Whether some job is waiting for a limit or a rate that will let it start in the end."""
        return self._admitted.next_in < NEVER

    def wake(self, reason: Literal["work", "due", "limit_freed", "lost_claim"], now: float) -> None:
        """There may be new work; or only jobs to promote, or room under a limit; or our claims may have changed."""
        if reason == "lost_claim":
            return self.schedule("reconcile", self._reconciliations.ready_at)
        if reason == "work":
            self.may_claim()
            if self._admits:
                self._may_label = True
                self.schedule("label", self._labellings.ready_at)
        if reason != "limit_freed":
            every = self._timings.promote_every
            self._may_promote = True
            self.schedule("promote", max(self._promoted_at, now - every / 2) + every)
        if reason != "due" and self._admits:
            self.schedule("admit", 0 if reason == "limit_freed" else self._admissions.ready_at)
            self._goes_first.add("admit")
            if self._admitted.again != "now":
                self._admitted = self._admitted._replace(again="soon")

    def retry_now(self) -> None:
        if not self.connected:
            self._due["reconnect"] = 0

    def may_claim(self) -> None:
        self._may_have_work = True
        self._wakes += 1

    def schedule(self, kind: Kind, at: float) -> None:
        if at < self._due[kind]:
            self._due[kind] = at

    def next_request(self, now: float, free: int, completions: int, room: int | None = None) -> Request | None:
        """`free` counts the worker's empty slots, and `completions` the plain completions that wait to be stored.

        `room` is how many more jobs may wait for a slot, or None if none may be claimed ahead.
        """
        if self._in_flight and self._timings.one_at_a_time:
            return None
        free -= self._slots_reserved
        # Jobs that wait here take each slot as it comes free, so an admission would never find one.
        ahead = max(free + room, 0) if room is not None and self._backlog and self._due["admit"] > now else 0
        free = max(free, 0)
        if self._may_promote and not self._may_have_work:
            self._due["promote"] = 0
        if self._claim_next:
            self._claim_next = False
            if request := self._next_claim(now, free, completions, ahead):
                return request
        for kind, due_at in self._due.items() if min(self._due.values()) <= now else ():
            if due_at <= now and self._can_send(kind, now, free or ahead):
                # Completions may hold the very slots under a limit that an admission would look for.
                if kind == "admit" and (request := self._next_claim(now, 0, completions)):
                    return request
                return self._send_beside_claims(kind, now, free)
        if self._head_starts and max(self._head_starts.values()) > now:
            free = ahead = 0
        return self._next_claim(now, free, completions, ahead)

    def wake_at(self, now: float) -> float:
        """When to ask again, unless something happens before then."""
        times = [*self._due.values(), *self._head_starts.values(), *self._retry_at.values()]
        if (first := min(times)) > now:
            return first
        if any(self._due[kind] <= now for kind in _READS):
            times += (each.sent_at + self._timings.head_start for each in self._in_flight if each.kind in _READS)
        return min((at for at in times if at > now), default=NEVER)

    def claimed(self, request: Request, now: float, *, full: bool, exhausted: bool) -> None:
        """`full` says that it got all that it asked for, and `exhausted` that there is surely nothing more."""
        self.succeeded(request)
        if request.slots:
            self._backlog = full
        if full:
            self._quickest_claim = min(self._quickest_claim, now - request.sent_at)
        if exhausted and request.wakes == self._wakes:
            self._may_have_work = False
        # A claim that found little proves nothing: the jobs of one that timed out may not have been handed back yet.
        if self._halvings and (full or not request.slots) and now - request.sent_at < self._timings.request_timeout / 8:
            self._halvings -= 1

    def promoted(self, request: Request, now: float, *, next_in: float) -> None:
        """`next_in` is the seconds until there will be more to promote: zero if there may be now."""
        self.succeeded(request)
        self._promoted_at = now
        self.schedule("promote", now + next_in)
        if not next_in:
            self._goes_first.add("promote")  # they may outrank the jobs that are pending
            self._claim_next = True

    def admitted(self, request: Request, now: float, result: Admitted) -> None:
        self.succeeded(request)
        woken = self._due["admit"] < NEVER
        self._admitted = result._replace(again="soon") if woken and result.again != "now" else result
        self._claim_next = result.started < request.slots  # or admissions in a row could keep plain jobs waiting
        filled = result.started == request.slots and result.again == "now"
        self._admission_slots = max(4 * result.started if filled else result.started, 1)
        if result.started:
            self._admissions.forgive()
        else:
            self._admissions.spend(now - request.sent_at, now)
        if result.has_strays:
            self._may_label = True
            self.schedule("label", self._labellings.ready_at)
        if result.again == "now":
            self.schedule("admit", 0)
            if result.started:
                self._goes_first.add("admit")
        elif (pause := 0 if result.again else result.next_in) < NEVER:
            self.schedule("admit", max(now + pause, self._admissions.ready_at))

    def labelled(self, request: Request, now: float, *, found: bool, next_in: float) -> None:
        """`found` says that more jobs may now be able to start."""
        self.succeeded(request)
        self._may_label |= not next_in
        self.schedule("label", now + next_in)
        if found:
            self.wake("limit_freed", now)
        elif next_in:
            self._labellings.spend(now - request.sent_at, now)

    def reconciled(self, request: Request, now: float) -> None:
        self.succeeded(request)
        self._reconciliations.spend(now - request.sent_at, now)

    def reconnected(self, request: Request, now: float) -> None:
        self.succeeded(request)
        self.connected, self._due["reconnect"] = True, NEVER
        self.wake("work", now)
        self._due["reconcile"] = 0

    def succeeded(self, request: Request) -> None:
        self._ended(request)
        if self.failures or self._retry_at:
            self.failures.pop(request.kind, None)
            self._retry_at.pop(request.kind, None)

    def contended(self, request: Request, now: float) -> None:
        """Another transaction was in the way, and nothing was written."""
        self._repeat(request, now + random.uniform(0.001, 0.01))
        if request.kind == "admit":
            self._admissions.spend(now - request.sent_at, now)
            self._retry_at["admit"] = max(self._retry_at["admit"], self._admissions.ready_at)

    def failed(self, request: Request, now: float) -> None:
        """That kind of request waits until the store has been seen to work. The others go on until they fail too."""
        kind = request.kind
        count = self.failures[kind] = self.failures.get(kind, 0) + 1
        if kind == "reconnect":
            self._ended(request)
            self.schedule("reconnect", now + backoff(self._recovery, count + 1))
            return
        self._repeat(request, now + backoff(self._recovery, count) if count > 1 else now)
        if kind in ("claim", "admit") and now - request.sent_at >= 0.9 * self._timings.request_timeout:
            self._halvings = min(self._halvings + 2, 10)
        if self.connected:
            self.connected = False
            self.schedule("reconnect", now + backoff(self._recovery, 1))

    def _repeat(self, request: Request, at: float) -> None:
        self._ended(request)
        self._retry_at[request.kind] = at
        if request.kind == "claim":
            self._backlog = False
        else:
            self.schedule(request.kind, 0)
        if request.kind == "admit":
            self._admitted, self._admission_slots = Admitted(0, "soon"), 1
        self._may_promote |= request.kind == "promote"
        self._may_label |= request.kind == "label"

    def _ended(self, request: Request) -> None:
        self._in_flight.remove(request)
        self._slots_reserved -= request.slots
        self.slots_promised -= 0 if request.ahead else request.slots
        self._head_starts.pop(request.kind, None)

    def _must_wait(self, kind: Kind, now: float) -> bool:
        if kind != "reconnect" and not self.connected and (kind in self.failures or "reconnect" in self.failures):
            return True
        return now < self._retry_at.get(kind, 0)

    def _can_send(self, kind: Kind, now: float, free: int) -> bool:
        if self._must_wait(kind, now) or (not free and kind in ("admit", "choose_index")):
            return False
        recently = now - self._timings.head_start
        return not any(
            each.kind == kind or ({each.kind, kind} <= _READS and each.sent_at > recently) for each in self._in_flight
        )

    def _send_beside_claims(self, kind: Kind, now: float, free: int) -> Request:
        self._due[kind], slots = NEVER, 0
        if kind in self._goes_first and kind not in self._retry_at:
            self._head_starts[kind] = now + self._timings.head_start
        self._goes_first.discard(kind)
        if kind == "promote":
            self._may_promote = False
        elif kind == "label":
            self._may_label = False
        elif kind == "admit":
            slots = min(free, self._slots_for_admission(), max(MOST_ROWS >> self._halvings, 1))
        return self._send(Request(kind, now, slots))

    def _slots_for_admission(self) -> int:
        """If it is slow, plain jobs must still find a slot. Beside them, it has about as many as it has been using."""
        if not self._claims:
            return self._concurrency
        wanted = self._admission_slots if self._may_have_work or "admit" in self._retry_at else self._concurrency
        return max(min(wanted, self._concurrency - 1), 1)

    def _next_claim(self, now: float, free: int, completions: int, ahead: int = 0) -> Request | None:
        """`ahead` is how many jobs it could take in all, if it took only those that may wait for a slot."""
        if (self._retry_at or not self.connected) and self._must_wait("claim", now):
            return None
        half = min(2 * self._half, MOST_ROWS) if ahead else self._half
        distant = self._quickest_claim >= _DISTANT
        rows = half if self._backlog and half and (distant or 2 * half >= _WORTH_SPLITTING) else MOST_ROWS
        slots = min(ahead or free, rows) if self._may_have_work else 0
        if claims := self._in_flight and [each.kind for each in self._in_flight].count("claim"):
            # Slots that wait for the first claim to end share the next one, but at a distance that wait costs more.
            if claims > 1 or not (self._backlog and half) or slots < (1 if distant else half):
                return None
        elif not (slots or completions):
            return None
        if completions > 2 * self._concurrency:  # batches end many jobs in one slot
            rows = MOST_ROWS
        if halvings := self._halvings:
            rows = max(rows >> halvings, 1)
        max_bytes = MOST_BYTES >> halvings
        return self._send(Request("claim", now, min(slots, rows), rows, max_bytes, self._wakes, bool(ahead and slots)))

    def _send(self, request: Request) -> Request:
        self._in_flight.append(request)
        self._slots_reserved += request.slots
        self.slots_promised += 0 if request.ahead else request.slots
        return request
