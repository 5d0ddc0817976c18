"""How much room there is under a limit or a rate. All that decides whether a job may start is here.

Slots are counted from the jobs that hold them, so none can leak. A job's row names the gate of its first limit. At its
other limits, the gate's record lists its claim, which counts for as long as the row says that it is running.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

import msgspec

from towline._common import clock
from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.states import PENDING, RUNNING
from towline._ops.flow import overrides, rates
from towline._store.contract import StoreTransaction
from towline._store.values import Head, OrderKey, Record
from towline._tasks.flow import Flow, Limit, Rate, tenant_of

# The kinds of record that a gate may have, each under the gate's name.
RATE: Final = "rate"
CLOSED: Final = "closed"  # until when a handler's `Throttled` has closed it
_DETAILS: Final = "gate"

#: In place of a time: the gate opens when a running job ends.
WHEN_FREED: Final = -1
#: How long past its time a reservation waits for its job.
_GRACE: Final = 5 * clock.SECOND
#: How soon a job that is held back only by a reservation looks again.
_SOON: Final = clock.SECOND // 4
_KEEP_CLAIMS: Final = 90 * clock.DAY


class Reservation(NamedTuple):
    """Room that is kept for a costly job, or cheap ones could use it up for ever."""

    job: int
    key: OrderKey
    tenant: str
    cost: int
    until: int

    def holds_back(self, job: Head) -> bool:
        """It yields to a job that comes before its own, except that tenants who take turns are equals."""
        ahead = job.key < self.key and (job.key[0] < self.key[0] or tenant_of(job.part) == self.tenant)
        return job.id != self.job and not ahead


class _Details(msgspec.Struct, omit_defaults=True):
    #: The id and token of each claim for which this is not its task's first limit.
    claims: list[tuple[int, int]] = []
    reservation: Reservation | None = None


class Gate:
    """One gate as it was read. `take` and `reserve` change this copy, and `changes` gives what to store."""

    # Most gates have none of these, so the class holds the defaults.
    details: _Details | None = None
    closed_until = 0
    #: When an override of its count ends.
    count_until = clock.FOREVER
    changed = False

    def __init__(self, name: str, flow: Flow) -> None:
        self.name, self.flow, self.names = name, flow, flow.same_gates(name)
        self.rule = flow.rules[name.partition(".")[0]]
        self.count, self.used = self.rule.count, 0
        self.starts: rates.Starts = []

    def opens_at(self, job: Head | None, cost: int, now: int) -> int:
        """When that job may pass, or with no job, when any could: an instant, `WHEN_FREED`, or zero for now."""
        if self.closed_until > now:
            return self.closed_until
        if cost > self.count or not self.count:
            return self.count_until
        if not isinstance(self.rule, Rate):
            # At an ordered gate only the first job is ever considered, and if the slot is in use, it is by that job.
            return WHEN_FREED if self.used >= self.count and not self.rule.ordered else 0
        if (excess := self.used + cost - self.count) > 0:
            return min(rates.frees_at(self.rule, self.starts, excess), self.count_until)
        kept = self.details and self.details.reservation
        if not kept or kept.cost > self.count or not job or not kept.holds_back(job):  # an urgent job may pass it
            return 0
        if (excess := self.used + kept.cost - self.count) > 0:
            return min(rates.frees_at(self.rule, self.starts, excess), self.count_until, kept.until)
        # Its own job can go now, but that may be for another worker to find.
        return min(now + _SOON, kept.until) if excess + cost > 0 else 0

    def room_at(self, at: int) -> int:
        """How much will be free by then, as far as time alone frees it."""
        if not isinstance(self.rule, Rate):
            return 0
        since = at - self.rule._window
        return self.count - sum([cost for started_at, cost in self.starts if started_at > since])

    def take(self, job: int, token: int, cost: int, now: int, *, first_limit: bool) -> None:
        self.used += cost
        if isinstance(self.rule, Rate):
            rates.add(self.rule, self.starts, now, cost)
            self.changed = True
            if self.details and self.details.reservation and self.details.reservation.job == job:
                self.details.reservation = None
        elif not first_limit:
            self.details, self.changed = self.details or _Details(), True
            self.details.claims.append((job, token))

    def reserve(self, job: Head, cost: int, at: int, *, renew_only: bool) -> bool:
        """Keep room for a costly job that can start at that time. False if none is, as when it is kept for another."""
        kept = self.details and self.details.reservation
        ours = bool(kept and kept.job == job.id)
        if cost < 2 or (renew_only and not ours) or (kept and kept.holds_back(job)):
            return False
        if not (kept and ours and kept.until > at):
            reservation = Reservation(job.id, job.key, tenant_of(job.part), cost, at + _GRACE)
            self.details, self.changed = _Details(reservation=reservation), True
        return True

    def changes(self, now: int) -> list[tuple[str, str, str, int]]:
        """Records to put: their kind, name, value and lifetime."""
        puts = []
        if isinstance(self.rule, Rate):
            puts += [(RATE, name, write(self.starts), self.rule._window) for name in self.names]
        if details := self.details:
            lifetime = details.reservation.until - now if details.reservation else _KEEP_CLAIMS if details.claims else 1
            puts.append((_DETAILS, self.name, write(details), lifetime))
        return puts


class Reading(NamedTuple):
    """Some gates, and the stored facts that they were made from."""

    gates: dict[str, Gate]
    now: int
    slots: dict[str, int]
    #: By kind and name. It has every name that was asked for, with "" where there is no record.
    records: dict[str, dict[str, str]]


def read(db: StoreTransaction, flows: Mapping[str, Flow], ending: Collection[int] = ()) -> Op[Reading]:
    """`flows` are by the gates' names. The jobs that are `ending` count as if they had ended."""
    gates = {name: Gate(name, flow) for name, flow in flows.items()}
    limits = [gate for gate in gates.values() if isinstance(gate.rule, Limit)]
    rated = [name for gate in gates.values() if isinstance(gate.rule, Rate) for name in gate.names]
    asked = {RATE: rated, CLOSED: rated, _DETAILS: [name for name, gate in gates.items() if _has_details(gate)]}
    choices = {name: overrides.names(name, gate.flow, gate.rule) for name, gate in gates.items()}
    slots, overridden, *found, now = yield from db.together(
        db.slots_in_use({name for gate in limits for name in gate.names}, ending),
        db.records(overrides.KIND, {name for names in choices.values() for name in names}),
        *(db.records(kind, names) for kind, names in asked.items()),
        db.now(),
    )
    records = {kind: record_values(names, stored) for (kind, names), stored in zip(asked.items(), found, strict=True)}
    for name, gate in gates.items():
        if isinstance(gate.rule, Rate):
            gate.starts = rates.read(gate.rule, [text for each in gate.names if (text := records[RATE][each])], now)
            gate.used = sum([cost for _, cost in gate.starts])
            gate.closed_until = max([int(records[CLOSED][each] or 0) for each in gate.names])
        elif slots:
            gate.used = sum([slots.get(each, 0) for each in gate.names])
        if stored := records[_DETAILS].get(name):
            details = gate.details = msgspec.json.decode(stored, type=_Details)
            if details.reservation and details.reservation.until <= now:
                details.reservation = None
        if overridden and (override := overrides.in_force(choices[name], overridden, now)):
            gate.count, gate.count_until = override.count, override.until or clock.FOREVER
            if isinstance(gate.rule, Limit) and gate.rule.ordered:
                gate.count = min(gate.count, 1)
    yield from _check_details(db, list(gates.values()))
    return Reading(gates, now, slots, records)


def _has_details(gate: Gate) -> bool:
    """Only a rate with costs has reservations. Only a limit with a group can be a task's second, and list claims."""
    return bool(gate.rule.cost if isinstance(gate.rule, Rate) else gate.rule.group)


def record_values(names: Collection[str], stored: Mapping[str, Record]) -> dict[str, str]:
    return dict.fromkeys(names, "") | {name: record.value for name, record in stored.items()}


def _check_details(db: StoreTransaction, gates: list[Gate]) -> Op[None]:
    """Count the claims that are still running, and drop each reservation whose job has gone."""
    described = [(gate, gate.details) for gate in gates if gate.details]
    ids = {job for _, each in described for job, _ in each.claims}
    ids.update(each.reservation.job for _, each in described if each.reservation)
    rows = (yield from db.read(ids)) if ids else []
    running = {(row.id, row.token) for row in rows if row.state == RUNNING}
    pending = {row.id for row in rows if row.state == PENDING}
    for gate, details in described:
        details.claims = [claim for claim in details.claims if claim in running]
        gate.used += len(details.claims)
        if details.reservation and details.reservation.job not in pending:
            details.reservation = None


def first_in_order(db: StoreTransaction, flows: Mapping[str, Flow]) -> Op[dict[str, Head]]:
    """The first job at each ordered gate, under any of its task's names."""
    same = {gate: flow.same_gates(gate) for gate, flow in flows.items()}
    firsts = yield from db.first_at_gates({each for names in same.values() for each in names})
    rivals = {gate: heads for gate, names in same.items() if (heads := [firsts[n] for n in names if n in firsts])}
    rows = yield from db.read([head.id for heads in rivals.values() if len(heads) > 1 for head in heads])
    places = {row.id: row.place or 0 for row in rows}
    return {gate: min(heads, key=lambda head: (places.get(head.id, 0), head.id)) for gate, heads in rivals.items()}
