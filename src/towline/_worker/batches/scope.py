"""A batch's transactions, which commit only if every member is still ours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from towline._db.contract import Work
from towline._db.runner import Steps
from towline._jobs.outcome import Outcome
from towline._jobs.row import Claim
from towline._ops import commit_batch
from towline._ops.transactions import change_jobs
from towline._worker.attempt import Attempt, Commit
from towline._worker.transactions import Scope


class BatchScope(Scope):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        #: The ids of the members that a token check has found to be no longer ours.
        self.lost: set[int] = set()

    def end_prepare(self, error: BaseException | None, last: Work[Any] | None = None) -> Steps[None]:
        """Losing a member does not abort the attempt, since the others are to run again."""
        if self.transaction:
            work = last or change_jobs(self.attempt.host.store, commit_batch.hold, self.attempt.claims, self.lost)
            _, raised = yield from self._close(error, work)
            if raised is not None:
                raise raised

    def commit(
        self, claims: Sequence[Claim], outcomes: Sequence[Outcome]
    ) -> Steps[tuple[Commit | None, BaseException | None]]:
        """Commit the open transaction, with an outcome for each of these claims."""
        work = change_jobs(self.attempt.host.store, commit_batch.commit, claims, outcomes, self.lost)
        committed, error = yield from self._close(None, work)
        if not committed:
            return None, error
        _, jobs = committed
        return Commit(list(jobs.events()), jobs.wake_up()), error
