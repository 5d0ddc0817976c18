"""A batch from its claim until each member has an outcome: which members the handler is called with next. No I/O."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Final, TypeAlias

from msgspec.structs import replace

from towline._common.text import plural, printable
from towline._jobs.outcome import Ending, Outcome
from towline._jobs.row import Claim
from towline._worker import failures, logs
from towline._worker.attempt import Attempt, Commit, Control, Result

#: Each for one member, which is how the outbox takes them.
Results: TypeAlias = list[tuple[Attempt, Result]]

#: A call that ends so may have one item to blame.
_HALVED: Final = (Ending.FAILED, Ending.FATAL, Ending.CANCELLED)
_RELEASED: Final = Outcome(0, 0, Ending.RELEASED)
#: For a member that has committed: its event is still to be made, or another member's result carries it.
_COMPLETED_PLAINLY: Final = Result(commit=Commit(None, 0))
_ANNOUNCED: Final = Result(commit=Commit([], 0))


class BatchRun:
    def __init__(self, first: Attempt) -> None:
        handler = first.handler
        assert handler.settings.batch
        #: The call in progress.
        self.call = first
        #: The members of the calls to come, the next one last.
        self._waiting: list[Sequence[Claim]] = []
        #: The member whose row holds the batch's slot under a limit. Its outcome frees that, so it is stored last.
        self._slot_holder = first.claims[-1] if handler.settings.limit else None
        self._held_back: Results = []
        self._lost: set[int] = set()
        self._failed_in_a_row = 0
        # One bad item of two fails twice in a row, which must not pass for an outage.
        self._most_failures = max(math.ceil(2 * math.log2(handler.settings.batch.size)), 3)

    def claims(self) -> Iterator[Claim]:
        """Those that have not been passed on to the outbox."""
        yield from self.call.claims
        for some in (*self._waiting, *(attempt.claims for attempt, _ in self._held_back)):
            yield from some

    def reconcile(self, stored: Collection[tuple[int, int]]) -> Claim | None:
        """Note the members that the store no longer has as ours. Returns one of them if the call should stop.

        It goes on for the sake of the others, unless its slot under a limit has gone.
        """
        self._lost.update(claim.id for claim in self.claims() if (claim.id, claim.token) not in stored)
        if self._slot_holder and self._slot_holder.id in self._lost:
            return self._slot_holder
        return self.call.claims[0] if self._lost.issuperset(claim.id for claim in self.call.claims) else None

    def ended(self, result: Result, *, has_slot: bool) -> tuple[Results, Attempt | None]:
        """Given how the call ended: the results that are final, and the next call if there is one.

        It lacks a slot for that if the call's thread runs on past its timeout, and the worker has no other free.
        """
        if not has_slot:
            self._most_failures = 0
        reason = self.call.control.reason or result.aborted
        stop = reason not in (None, "timeout")
        if stop and not result.commit:
            results = self._end(self.call.claims, _RELEASED, Result(aborted=reason))
        else:
            results = self._split(result)
        # After `Throttled`, no call may follow until the pause is over.
        if stop or any(outcome.closes for outcome in result.outcomes):
            results += self._end(self._take_waiting(), _RELEASED)
        results += self._drop_lost()
        if not self._waiting:
            return results + self._held_back, None
        if holder := self._slot_holder:
            self._held_back += [each for each in results if each[0].claims[0] is holder]
            results = [each for each in results if each[0].claims[0] is not holder]
        claims = tuple(self._waiting.pop())
        self.call = replace(self.call, claims=claims, control=Control(), on_start=None, is_repeat=True)
        return results, self.call

    def _split(self, result: Result) -> Results:
        call, exceptions = self.call, result.exceptions or {}
        own = {outcome.job_id: outcome for outcome in result.outcomes if outcome.own}
        _close_gates_once(own.values())
        results = [
            (call.only(claim), Result((own[claim.id],), exception=exceptions.get(claim.id)))
            for claim in (call.claims if own else ())
            if claim.id in own
        ]
        rest = [claim for claim in call.claims if claim.id not in own] if own else call.claims
        if result.commit or any(each.ending in (Ending.COMPLETED, Ending.CONTINUED) for each in own.values()):
            self._failed_in_a_row = 0
        if result.commit:
            results += self._committed(rest, result.commit)
        elif shared := next((outcome for outcome in result.outcomes if not outcome.own), None):
            results += self._ended_together(rest, shared, result)
        elif rest:  # their transaction was rolled back for another's sake
            self._waiting.append(rest)
        return results

    def _committed(self, claims: Sequence[Claim], commit: Commit) -> Results:
        """One of the results carries the commit's events and its wake-up."""
        announced, only = {event.job_id for event in commit.events or ()}, self.call.only
        results = [(only(claim), _ANNOUNCED if claim.id in announced else _COMPLETED_PLAINLY) for claim in claims]
        carrier = next((index for index, claim in enumerate(claims) if claim.id in announced), 0)
        results[carrier] = only(claims[carrier]), Result(commit=Commit(commit.events or None, commit.wake))
        return results

    def _ended_together(self, claims: Sequence[Claim], outcome: Outcome, result: Result) -> Results:
        if outcome.ending in (Ending.RESCHEDULED, Ending.RELEASED):
            return self._end([*claims, *self._take_waiting()], outcome, result)
        if outcome.ending not in _HALVED:
            return self._end(claims, outcome, result)
        self._failed_in_a_row += outcome.ending is not Ending.CANCELLED
        results = []
        if len(claims) == 1:
            results = self._end(claims, outcome, result)
        else:
            half = len(claims) // 2
            self._waiting += claims[half:], claims[:half]
        if self._failed_in_a_row >= self._most_failures:
            # These have not failed alone, so even an error that is never retried only makes them back off.
            backing_off = replace(outcome, ending=Ending.FAILED, raised=frozenset())
            return results + self._end(self._take_waiting(), backing_off, result)
        if not results:
            if not self.call.is_repeat and outcome.ending is not Ending.CANCELLED:
                _log_halving(self.call, outcome)
            failures.clear_frames(result.exception)
        return results

    def _drop_lost(self) -> Results:
        """Hand back the waiting members that are no longer ours, and all of them if the batch has no slot."""
        if not self._lost:
            return []
        if self._slot_holder and self._slot_holder.id in self._lost:
            return self._end(self._take_waiting(), _RELEASED)
        lost = [claim for some in self._waiting for claim in some if claim.id in self._lost]
        self._waiting = [ours for some in self._waiting if (ours := [c for c in some if c.id not in self._lost])]
        return self._end(lost, _RELEASED)

    def _take_waiting(self) -> list[Claim]:
        waiting, self._waiting = self._waiting, []
        return [claim for some in reversed(waiting) for claim in some]

    def _end(self, claims: Sequence[Claim], outcome: Outcome, result: Result | None = None) -> Results:
        """Give each of these members that outcome."""
        outcomes = [replace(outcome, job_id=claim.id, token=claim.token) for claim in claims]
        _close_gates_once(outcomes)
        exception, aborted = (result.exception, result.aborted) if result else (None, None)
        return [
            (self.call.only(claim), Result((each,), exception=exception, aborted=aborted))
            for claim, each in zip(claims, outcomes, strict=True)
        ]


def _close_gates_once(outcomes: Collection[Outcome]) -> None:
    """Each pause that `Throttled` asks for costs statements, and the members of a batch share their gates."""
    seen = set()
    for outcome in outcomes:
        if outcome.closes:
            if (pause := (outcome.closes, outcome.delay)) in seen:
                outcome.closes = None
            seen.add(pause)


def _log_halving(call: Attempt, outcome: Outcome) -> None:
    """If the halves succeed, this is all that there is to see of the error."""
    task = call.handler.task.name
    line = f"a batch of {plural(len(call.claims), 'job')} ({task}) failed, and runs again in halves: {outcome.error}"
    logs.logger.warning("%s", printable(line), extra={"task": task})
