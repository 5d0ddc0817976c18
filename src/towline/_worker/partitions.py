"""A worker's side of admission: its place among the partitions, and labelling the jobs that are in none yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from towline._common import clock
from towline._jobs.row import Claim
from towline._ops import admission
from towline._ops.admission import AdmissionRequest, Lane
from towline._store.contract import Claimant, ClaimRequest, Head
from towline._tasks.flow import Flow
from towline._worker.connection import Connection
from towline._worker.pacing import NEVER, Admitted


class Partitions:
    def __init__(self) -> None:
        self._cursors: dict[Lane, str] = {}
        #: How often each lane that has more than a page of partitions has been read to its end, since the last wake-up.
        self._laps: Counter[Lane] = Counter()
        self._unlabelled: list[Head] = []
        self._found_nothing = True

    def wake(self) -> None:
        self._laps.clear()

    async def admit(
        self, connection: Connection, flows: Mapping[str, Flow], plain: ClaimRequest, claimant: Claimant
    ) -> tuple[list[Claim], Admitted]:
        """`plain` is the claim that competes for the same slots."""
        owed, self._unlabelled = [head for head in self._unlabelled if head.task in flows], []
        if owed:  # or they would wait for as long as labelled jobs keep every slot busy
            await connection.change_jobs(admission.label, owed, flows)
        request = AdmissionRequest(flows, dict(self._cursors), plain, self._found_nothing)
        result, _ = await connection.change_jobs(admission.admit, request, claimant)
        claims, labelled = result.claims, 0
        if claims:  # they come first: if labelling failed, they would be stranded until the next reconciliation
            self._unlabelled = result.unlabelled
        elif result.unlabelled:
            labelled, _ = await connection.change_jobs(admission.label, result.unlabelled, flows)
        self._found_nothing = not claims
        self._cursors |= result.cursors
        self._laps.update(lane for lane, wrapped in result.long.items() if wrapped)
        if labelled or (claims and (result.unlabelled or result.long or len(claims) == plain.limit)):
            self.wake()
            return claims, Admitted(len(claims), "now")
        if result.passed_over or any(self._laps[lane] < 2 for lane in result.long):
            return claims, Admitted(len(claims), "soon", result.passed_over)
        opens_in = NEVER if result.opens_in is None else result.opens_in / clock.SECOND
        return claims, Admitted(len(claims), "later" if result.waiting else None, opens_in=opens_in)
