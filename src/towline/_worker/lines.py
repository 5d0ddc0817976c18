"""When to look at the jobs that wait in lines, under limits, rates and turn-taking."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Final

from towline._common import clock
from towline._jobs.row import Claim
from towline._ops import admission
from towline._ops.admission import AdmissionRequest, Lane
from towline._store.contract import Claimant, ClaimRequest, Head
from towline._tasks.flow import Flow
from towline._worker.budget import Budget
from towline._worker.connection import Connection

#: A slot that another worker frees sends no wake-up, so a throttled line is looked at this often.
_THROTTLED_POLL: Final = 0.25


class Lines:
    def __init__(self, flows: Mapping[str, Flow], *, thrifty: bool) -> None:
        """Unless `thrifty`, no look is put off, so the order of jobs does not depend on the machine's speed."""
        self.flows = flows
        self.due_at = 0.0 if flows else math.inf
        #: Whether jobs that we could run are waiting, and whether it is certain that none of them can start now.
        self.waiting = False
        self.settled = not flows
        #: Whether the last admission filled every free slot.
        self.plentiful = False
        self._cursors: dict[Lane, str] = {}
        self._laps: Counter[Lane] = Counter()
        self._unlabelled: list[Head] = []
        self._wary = True
        self._budget = Budget(share=0.05, longest=_THROTTLED_POLL if thrifty else 0)

    def stir(self, *, at_once: bool = False) -> None:
        if self.flows:
            self.due_at = min(self.due_at, 0 if at_once else self._budget.ready_at)
            self.settled = False
            self._laps.clear()

    async def admit(self, connection: Connection, ordinary: ClaimRequest, claimant: Claimant) -> list[Claim]:
        began, request = time.monotonic(), AdmissionRequest(self.flows, dict(self._cursors), ordinary, self._wary)
        self.due_at, self.settled = math.inf, True  # a stir from here on asks for another look
        try:
            owed, self._unlabelled = self._unlabelled, []
            if owed:  # or they would wait for as long as labelled jobs keep every slot busy
                await connection.write(admission.label, owed, self.flows)
            result, _ = await connection.write(admission.admit, request, claimant)
            self._unlabelled = result.unlabelled if result.claims else []
            # Claims come first: labelling could fail, and they would be stranded until the next audit.
            labelled = 0
            if result.unlabelled and not result.claims:
                labelled, _ = await connection.write(admission.label, result.unlabelled, self.flows)
        except BaseException:
            self._budget.spend(began)
            self.stir()
            raise
        self._cursors |= result.cursors
        self._laps.update(lane for lane, wrapped in result.long.items() if wrapped)
        self._wary, self.waiting = not result.claims, result.waiting
        self.plentiful = len(result.claims) == ordinary.limit
        if labelled or (result.claims and (result.unlabelled or result.long or len(result.claims) > 1)):
            self.stir(at_once=True)
            return result.claims
        if not result.claims:  # where everything is held up, looking again soon is worth least
            self._budget.spend(began, weight=4 if result.waiting and not (result.passed_over or result.long) else 1)
        if result.passed_over or any(self._laps[lane] < 2 for lane in result.long):
            self.due_at, self.settled = min(self.due_at, self._budget.ready_at), False
        elif result.waiting:
            wait = min(_THROTTLED_POLL, math.inf if result.opens_in is None else result.opens_in / clock.SECOND)
            self.due_at = min(self.due_at, max(time.monotonic() + wait, self._budget.ready_at))
        return result.claims
