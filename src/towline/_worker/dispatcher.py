"""The worker's loop. It collects results, asks `Pacing` what to send, and sends each request as a task of its own.

`_dispatch` itself never waits, so no request can hold up another.
"""

from __future__ import annotations

import asyncio
import contextvars
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Final

from towline._common import clock
from towline._common.errors import Contended, StoreError
from towline._db.contract import Op, Unavailable
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Completion, any_watched
from towline._jobs.row import Claim
from towline._notify.contract import Wake
from towline._ops.flow import corrections
from towline._ops.flow.corrections import Correction
from towline._ops.transactions import LockedJobs, transact
from towline._store.contract import StoreTransaction
from towline._store.values import Claimant, ClaimRequest
from towline._worker import logs
from towline._worker.announcer import Announcer
from towline._worker.config import Config
from towline._worker.connection import Connection
from towline._worker.cursor import ClaimCursor
from towline._worker.executors.contract import Finish, HandlerExecutor
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.labelling import Labeller
from towline._worker.outbox import Outbox
from towline._worker.pacing import MOST_BYTES, NEVER, Kind, Pacing, Request
from towline._worker.partitions import Partitions
from towline._worker.prefetch import Prefetch
from towline._worker.process_state import WorkingDirectory
from towline._worker.promotion import Promoter
from towline._worker.reconciling import reconcile
from towline._worker.slots import Slots

#: How soon to come back for due jobs that another transaction has locked.
_LOCKED_RETRY: Final = 0.1
#: The longest that an admission waits for the completions that it counts on.
_COMPLETIONS_WITHIN: Final = 0.5

_STARTED: Final = attrgetter("started_at")
_DUE: Final = attrgetter("run_at", "created_at")


class Dispatcher:
    def __init__(
        self,
        config: Config,
        host: Host,
        handlers: Mapping[str, Handler],
        announcer: Announcer,
        holder: int,
        rejoin: Callable[[Connection], Awaitable[None]],
        in_place: Callable[[Finish], HandlerExecutor] | None = None,
    ) -> None:
        """`holder` is this start of the worker, and `rejoin` raises unless the store takes its writes."""
        self._host, self.announcer, self._holder, self._rejoin = host, announcer, holder, rejoin
        timings, single_writer = config.timings, host.store.single_writer
        limits = host.backend, timings.request_timeout, timings.lock_wait
        #: Claims have a connection to themselves, and a second for overlapping. Everything else shares a few.
        self.claims = Connection(*limits)
        self._second = Connection(*limits, fallback=self.claims)
        self.background = Connection(*limits, size=3, fallback=self.claims)
        # Where there is one write lock, queueing on one connection is quicker than contending for it.
        self._writer = self.claims if single_writer else self.background

        self.slots = Slots(config, host, handlers, self.dispatch_soon, in_place)
        self.outbox = Outbox(announcer, self._pass_on, keep_frames=config.keep_frames)
        self._prefetch = Prefetch(config, handlers) if config.prefetch else None
        self._flows = {name: each.flow for name, each in handlers.items() if each.flow}
        self._in_child = {name for name, each in handlers.items() if each.settings.process}
        plain = [name for name in handlers if name not in self._flows]
        self._all_tasks = self._cursor = ClaimCursor(plain, config.queues, timings)
        #: For while every child process is busy.
        self._other_tasks = ClaimCursor([name for name in plain if name not in self._in_child], config.queues, timings)
        self.partitions = Partitions(self.background, self._writer, timings, self.stored)
        self.labeller = Labeller(self._flows, self.background, self._writer, timings)
        self._promoter = Promoter(self.background, self._writer)
        self._waits_for_completions = not timings.one_at_a_time
        self.pacing = Pacing(
            config.concurrency,
            timings,
            config.recovery,
            claims=bool(plain),
            admits=bool(self._flows),
            overlaps=not single_writer,
        )
        self._senders: dict[Kind, Callable[[Request], Awaitable[None]]] = {
            "claim": self._claim,
            "outcomes": self._store_outcomes,
            "slow_outcomes": self._store_outcomes,
            "promote": self._promote,
            "label": self._label,
            "correct": self._correct,
            "admit": self._admit,
            "choose_index": self._choose_index,
            "reconcile": self._reconcile,
            "reconnect": self._reconnect,
        }
        self._loop = asyncio.get_running_loop()
        #: Whoever asks for a dispatch, a handler's context variables must not pass into the next jobs.
        self._context = contextvars.copy_context()
        self._requests: set[asyncio.Task[None]] = set()
        #: The tokens of the claims and admissions that are on their way.
        self._tokens: set[int] = set()
        self._random = random.Random(secrets.randbits(128))  # its own, since the application may seed the module's
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = NEVER
        self._running = self._scheduled = self._claiming = False
        #: Set after each dispatch, for whoever waits for it to be idle or drained.
        self.changed = asyncio.Event()
        #: Since when other transactions' locks have kept every claim from getting through.
        self.contended_since: float | None = None
        self.last_error: Exception | None = None
        self.jobs_started = 0
        #: Set where the process is the worker's own.
        self.directory: WorkingDirectory | None = None
        #: Called when it has filled every slot, and when jobs have come due, of which no wake-up tells other workers.
        self.on_full: Callable[[], None] = lambda: None
        self.on_due: Callable[[], None] = lambda: None

    @property
    def holding(self) -> bool:
        """Whether any job is this worker's, or may be about to be."""
        prefetched = bool(self._prefetch and self._prefetch.waiting)
        return self.slots.busy or prefetched or not self.outbox.empty or self.pacing.changing_jobs

    def start(self) -> None:
        self._running = True
        self.dispatch_soon()

    async def stop(self) -> None:
        """Cancel the requests that are on their way. If one was a claim, the next `start` hands its jobs back."""
        self._running = False
        if self._timer:
            self._timer.cancel()
        self._timer_at = NEVER
        await asyncio.sleep(0)  # a task that is cancelled before its first turn cannot tidy up
        if self._tokens:
            self.pacing.schedule("reconcile", 0)
        for request in self._requests:
            request.cancel()
        if self._requests:
            await asyncio.wait(self._requests, timeout=1)

    async def close(self) -> None:
        await asyncio.gather(self.claims.close(), self._second.close(), self.background.close())

    def wake(self, *, thoroughly: bool = False) -> None:
        """There may be new jobs in the store. `thoroughly` skips every shortcut in finding them."""
        now, cursor = time.monotonic(), self._cursor
        self.pacing.wake("work", now)
        if self._flows:
            self.labeller.wake(hurry=thoroughly)
        cursor.wake()
        if thoroughly:
            self.pacing.wake("limit_freed", now)
        if thoroughly or cursor.choose_at <= now:
            self.pacing.schedule("choose_index", 0)
        elif cursor.lanes is not None:
            self.pacing.schedule("choose_index", cursor.choose_at)
        self.dispatch_soon()

    def reconcile(self) -> None:
        """The store may have taken a job from us, or given us one whose reply was lost."""
        self.pacing.wake("lost_claim", time.monotonic())
        self.dispatch_soon()

    def report_spent(self, claim: Claim, rule: int, amount: int) -> None:
        """From any thread: add `amount` to what a start cost under its task's rule at that position."""
        flow = self._flows[claim.task]
        self.partitions.corrections.append(
            Correction(flow, corrections.gate_of(flow, claim.args, rule), claim.started_at, amount)
        )
        with suppress(RuntimeError):  # the worker has stopped
            self._loop.call_soon_threadsafe(self._correct_soon)

    def _correct_soon(self) -> None:
        self.pacing.schedule("correct", 0)
        self.dispatch_soon()

    def retry_now(self) -> None:
        """If the store has failed, try it again without waiting out the backoff."""
        self.pacing.retry_now()
        self.dispatch_soon()

    def stored(self, jobs: LockedJobs) -> None:
        """Announce changes that have been committed, and wake whoever they concern."""
        self.announcer.changed(jobs, {})
        self._pass_on(jobs.wake_up())

    async def leaves_work(self) -> bool:
        """Whether jobs that this worker could run may be waiting."""
        if self._flows or self._cursor.lanes is not None:  # there is no cheap way to tell
            return True
        request = self._cursor.request(1, MOST_BYTES, time.monotonic())._replace(after=())
        return bool(await self.background.transact(lambda db: db.peek(request)))

    def dispatch_soon(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._dispatch, context=self._context)

    def _dispatch(self) -> None:
        self._scheduled, now = False, time.monotonic()
        pacing, outbox = self.pacing, self.outbox
        if results := self.slots.collect():
            outbox.add(results)
            if self.directory:
                self.directory.check(self.slots.running)
            if self._flows and any(attempt.handler.settings.limit for attempt, _ in results):
                self.partitions.ended(attempt.claims[0].id for attempt, result in results if result.commit)
                pacing.wake("limit_freed", now)
        free, room, overdue_at = self._free_slots(now) - outbox.slots_held, None, NEVER
        if prefetch := self._prefetch:
            prefetch.ended(results, now)
            free -= self._start_prefetched(prefetch, free - pacing.slots_promised, now)
            room, overdue_at = prefetch.room(self.slots.running, now), prefetch.overdue_at
        if outbox.quick:
            pacing.schedule("outcomes", 0)
        if outbox.slow:
            pacing.schedule("slow_outcomes", outbox.slow_due_at)
        waiting = len(outbox.completions)  # a claim takes its share of these only once its task runs
        while self._running and (request := pacing.next_request(now, free, waiting, room)):
            waiting = max(waiting - request.rows, 0)
            task = self._loop.create_task(self._send(request))
            self._requests.add(task)
            task.add_done_callback(self._requests.discard)
        if self._running and (wake_at := min(pacing.wake_at(now), overdue_at)) != self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = wake_at
            if wake_at < NEVER:
                self._timer = self._loop.call_later(min(wake_at - now, 3600) + 0.0005, self._on_timer)
        self.changed.set()

    def _on_timer(self) -> None:
        self._timer_at = NEVER
        self.dispatch_soon()

    def _free_slots(self, now: float) -> int:
        """Busy children limit the claims of their own tasks, and while all are busy, only other tasks are claimed."""
        free, processes, cursor = self.slots.free, self.slots.processes, self._all_tasks
        if processes and processes.crowded:
            if room := processes.room:
                free = min(free, room)
            else:
                cursor = self._other_tasks
        if cursor is not self._cursor:
            self._cursor = cursor
            self.wake()
        return free

    def _start_prefetched(self, prefetch: Prefetch, free: int, now: float) -> int:
        """Returns how many slots they took. If they should not wait any longer, it hands them all back instead."""
        processes, before = self.slots.processes, len(self.slots.running)
        stopping = self._host.draining or self.outbox.throttling or (processes and processes.crowded)
        if stopping or prefetch.overdue_at <= now:
            self.outbox.release(prefetch.give_up())
        for claims, waited in prefetch.take(free, now):
            self._start(claims, waited=waited)
        return len(self.slots.running) - before

    async def _send(self, request: Request) -> None:
        try:
            await self._senders[request.kind](request)
        except (Contended, asyncio.CancelledError) as error:
            self.pacing.contended(request, time.monotonic())
            if request.kind == "claim":
                self.contended_since = self.contended_since or request.sent_at
            if not isinstance(error, Contended):
                raise
        except Exception as error:
            self._failed(request, error)
        finally:
            self.dispatch_soon()

    def _failed(self, request: Request, error: Exception) -> None:
        was_connected, self.last_error = self.pacing.connected, error
        self.pacing.failed(request, time.monotonic())
        if not isinstance(error, StoreError):
            logs.logger.error(
                "the worker's %s request failed; this is a fault in Towline", request.kind, exc_info=error
            )
        if was_connected:
            cause = JobError("StoreError" if isinstance(error, Unavailable) else type(error).__name__, str(error))
            self.announcer.of_worker("worker.disconnected", error=cause, exception=error)
        elif request.kind == "reconnect":
            log = logs.logger.debug if self.pacing.failures["reconnect"] % 10 else logs.logger.warning
            log("the store still fails: %s", error)

    async def _claim(self, request: Request) -> None:
        outbox, cursor = self.outbox, self._cursor
        sent = outbox.take_completions(request.rows, request.max_bytes)
        # If large outputs were left behind, catch up with those before taking on more.
        slots = request.slots if len(sent) == request.rows or not outbox.completions else 0
        wanted = cursor.request(slots, request.max_bytes, request.sent_at) if slots else None
        prefetch = self._prefetch if wanted and request.ahead else None
        if wanted and prefetch:
            wanted = wanted._replace(ahead=list(prefetch.short))
        claims: list[Claim] = []
        ids: Collection[int] = ()
        completions = [Completion.of(attempt.claims[0], outcome) for attempt, outcome in sent]
        if sent or (wanted and wanted.tasks):
            try:
                ids, claims = await self._complete_and_claim(completions, wanted)
            except BaseException as error:
                if isinstance(error, Contended) and self._host.store.single_writer:
                    outbox.put_back(sent)
                else:
                    outbox.completed(sent, (), contended=isinstance(error, Contended))
                raise
        now, self.contended_since = time.monotonic(), None
        outbox.completed(sent, ids)
        # A character is at most four bytes, so a claim this large may have been cut short by its size.
        full = len(claims) == slots or 4 * sum([len(claim.args) for claim in claims]) >= request.max_bytes
        # A claim ahead may have stopped at a job that it must not take, so finding little says nothing of the rest.
        moved = wanted if claims or not prefetch else None
        exhausted = bool(moved and cursor.advance(moved, claims, full or bool(prefetch), now - request.sent_at, now))
        self.pacing.claimed(request, now, full=full and bool(claims), exhausted=exhausted and cursor is self._cursor)
        if wanted and cursor.choose_at <= now:
            self.pacing.schedule("choose_index", 0)
        if any_watched(completions):
            self.pacing.wake("due", now)
        if self._flows and self.partitions.ended(ids):
            self.pacing.wake("limit_freed", now)
        if prefetch:
            prefetch.add(claims, now, full=full)
        else:
            self._start(claims)

    async def _complete_and_claim(
        self, completions: Sequence[Completion], wanted: ClaimRequest | None
    ) -> tuple[Collection[int], list[Claim]]:
        claimant, store, first = self._new_claimant(), self.claims.store, not self._claiming

        def op(db: StoreTransaction) -> Op[tuple[Collection[int], list[Claim]]]:
            request = wanted if wanted and wanted.tasks else None
            return db.complete_and_claim(completions, request, claimant)

        self._claiming = True
        try:
            return await (self.claims if first else self._second).run(transact(store, op))
        finally:
            self._tokens.discard(claimant.token)
            self._claiming &= not first

    async def _admit(self, request: Request) -> None:
        """Completions that are on their way free slots under limits, so it waits for them, or counts on them."""
        flows, outbox = self.labeller.admissible(self._flows), self.outbox
        if self._cursor is self._other_tasks:
            flows = {name: flow for name, flow in flows.items() if name not in self._in_child}
        ending = outbox.completing_under_limits() if self._waits_for_completions else {}

        async def landed() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_COMPLETIONS_WITHIN):
                    while not ending.keys().isdisjoint(outbox.completing_under_limits()):
                        self.changed.clear()
                        await self.changed.wait()

        simple = all(len(flow.limits) == 1 and not (flow.ordered or flow.rates) for flow in ending.values())
        if not (simple and self.claims.store.combines):
            await landed()
            ending = {}
        claimant = self._new_claimant()
        try:
            plain = self._cursor.request(request.slots, MOST_BYTES, request.sent_at)
            claims, batches, result = await self.partitions.admit(flows, plain, claimant, list(ending), landed)
        finally:
            self._tokens.discard(claimant.token)
        self.pacing.admitted(request, time.monotonic(), result)
        self._start(claims, batches)

    async def _label(self, request: Request) -> None:
        found, next_in = await self.labeller.run()
        self.pacing.labelled(request, time.monotonic(), found=found, next_in=next_in)
        if found:
            self.on_due()

    async def _correct(self, request: Request) -> None:
        await self.partitions.store_corrections()
        self.pacing.succeeded(request)
        self.pacing.wake("limit_freed", time.monotonic())  # a start may have cost less than was taken for it

    def _new_claimant(self) -> Claimant:
        # Random, since a failover can rewind a counter. One request takes a job only once, so its jobs can share it.
        self._tokens.add(token := self._random.getrandbits(62))
        return Claimant(token, self._holder, self._host.worker)

    def _start(self, claims: list[Claim], batches: Sequence[Sequence[int]] = (), waited: float = 0.0) -> None:
        if self._host.draining:  # the drain began while they were on their way, and its deadline may have passed
            self.outbox.release((claim.id, claim.token) for claim in claims)
        elif claims:
            self.jobs_started += len(claims)
            claims = self.outbox.without_expired(claims, int(waited * clock.SECOND))
            activity = self.outbox.activity
            activity.started += len(claims)
            activity.waited += max(sum(map(_STARTED, claims)) - sum(map(max, map(_DUE, claims))), 0)
            self.slots.start(claims, self.announcer.started if self.announcer.verbose else None, batches, waited)
            if not self.slots.free:
                self.on_full()

    async def _store_outcomes(self, request: Request) -> None:
        pending = self.outbox.take_quick() if request.kind == "outcomes" else self.outbox.take_slow()
        await self.outbox.store(self._writer, pending)
        self.pacing.succeeded(request)
        if self._flows and any(each.attempt is None or each.attempt.handler.flow for each in pending):
            self.partitions.ended(each.outcome.job_id for each in pending)
            self.pacing.wake("limit_freed", time.monotonic())

    def _pass_on(self, wake: Wake) -> None:
        if wake:
            self._host.backend.notifier.send(wake)
            self.wake()

    async def _promote(self, request: Request) -> None:
        due = await self.background.transact(lambda db: db.next_due())
        next_in = NEVER if due.due_at is None else (due.due_at - due.now) / clock.SECOND
        if next_in <= 0:
            next_in = _LOCKED_RETRY
            if await self._promoter.promote_due():
                next_in = 0
                self.wake()
                self.on_due()
        if due.has_blocker_results:
            applied, jobs = await self._promoter.unblock()
            self.stored(jobs)
            if applied:
                self.wake()
            else:
                next_in = min(next_in, _LOCKED_RETRY)
        self.pacing.promoted(request, time.monotonic(), next_in=next_in)

    async def _choose_index(self, request: Request) -> None:
        cursor = self._cursor
        survey = await self.background.transact(cursor.survey)
        now = time.monotonic()
        if cursor.choose_index(survey, now - request.sent_at, now):
            self.pacing.may_claim()
        # Jobs that were enqueued while their task had flow control are in partitions, where no plain claim looks.
        if await self.labeller.unlabel([head for head in survey.heads if head.part]):
            self.wake(thoroughly=True)
        else:
            cursor.page = survey.next_page
        self.pacing.succeeded(request)

    async def _reconcile(self, request: Request) -> None:
        await reconcile(self.background, self._holder, self.slots, self.outbox, self._prefetch, self._tokens)
        self.pacing.reconciled(request, time.monotonic())

    async def _reconnect(self, request: Request) -> None:
        with suppress(Contended):  # the store is there, if busy
            await self._rejoin(self.background)
        self.pacing.reconnected(request, time.monotonic())
        self.announcer.of_worker("worker.reconnected")
        self.wake()
