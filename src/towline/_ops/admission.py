"""Claiming jobs whose tasks have a limit, a rate or turn-taking.

Such jobs wait in lines, outside the ordinary claim. Admission takes its limits' locks, reads the head of each
line, and starts as many as the gates allow. Slots are counted from the jobs that hold them, so none can leak.
Lines are read a page at a time, each page starting where the last one ended.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final, NamedTuple

from towline._common.stored import write
from towline._db.contract import Op
from towline._jobs.row import CLAIM_COLUMNS, HOLDS_LINE, Claim
from towline._jobs.states import PENDING
from towline._ops import fleet, rates
from towline._ops.transactions import LockedJobs
from towline._store.contract import PAUSED, Claimant, ClaimRequest, Head, StoreTransaction
from towline._tasks.flow import Flow, Gates, Rate

Lane = tuple[str, str]

_PAGE: Final = 100
_LABEL_BATCH: Final = 1000
_CLAIMED: Final = attrgetter(*CLAIM_COLUMNS)


class AdmissionRequest(NamedTuple):
    """What a worker brings to an admission."""

    flows: Mapping[str, Flow]
    cursors: Mapping[Lane, str]
    ordinary: ClaimRequest  # the jobs that compete for the same free slots
    wary: bool  # the last admission found nothing, so look before locking


@dataclass
class Admission:
    """What one admission started, and what it learned that tells the worker when to look again."""

    claims: list[Claim] = field(default_factory=list)
    cursors: dict[Lane, str] = field(default_factory=dict)
    #: Lines whose jobs need a label first.
    unlabelled: list[Head] = field(default_factory=list)
    #: Lanes with more lines than one page, and whether this page passed their end.
    long: dict[Lane, bool] = field(default_factory=dict)
    #: Whether any job that this worker could run is waiting in a line.
    waiting: bool = False
    #: Whether some could have started, but others came first.
    passed_over: bool = False
    #: How long until a rate has room again.
    opens_in: int | None = None


class _Candidate(NamedTuple):
    head: Head
    flow: Flow
    gates: Gates


def admit(jobs: LockedJobs, request: AdmissionRequest, claimant: Claimant) -> Op[Admission]:
    """Start as many of the jobs in this worker's lines as their gates and its free slots allow."""
    db = jobs.db
    lanes = yield from db.lane_heads(list(request.flows))
    if not lanes:
        return Admission()
    paused = yield from db.records(PAUSED)
    queues = request.ordinary.queues
    lanes = [head for head in lanes if head.queue not in paused and (queues is None or head.queue in queues)]
    if request.wary or not lanes:
        look = _Pass(db, request, lanes)
        if not (yield from look.choose()):
            return look.result
    for name in sorted({name for head in lanes for name in _locks(request.flows[head.task])}):
        yield from db.lock_record("lock", name)
    this = _Pass(db, request, lanes)
    if chosen := (yield from this.choose()):
        jobs.now = this.now
        yield from this.start(jobs, chosen, claimant)
    return this.result


def startable(db: StoreTransaction, flows: Mapping[str, Flow], lanes: list[Head], slots: int) -> Op[int]:
    """How many of these lanes' jobs an admission would start, if it had that many free slots."""
    request = AdmissionRequest(flows, {}, ClaimRequest(slots, (), None), wary=True)
    return len((yield from _Pass(db, request, lanes).choose()))


def _locks(flow: Flow) -> list[str]:
    """With those of its aliases, so that admissions take turns with those of code that has an older name."""
    return [name for each in flow.by_name.values() for name in (each.limit_name, each.rate_name) if name] or [flow.task]


def slots_in_use(db: StoreTransaction, gates: Mapping[str, Flow]) -> Op[dict[str, int]]:
    """How many jobs hold a slot at each gate, under any of its task's names."""
    same = {gate: flow.same_gates(gate) for gate, flow in gates.items()}
    used = (yield from db.slots_in_use({each for names in same.values() for each in names})) if same else {}
    return {gate: sum(used.get(each, 0) for each in names) for gate, names in same.items()}


def first_at_gates(db: StoreTransaction, gates: Mapping[str, Flow]) -> Op[dict[str, Head]]:
    """The first job at each ordered gate, under any of its task's names."""
    same = {gate: flow.same_gates(gate) for gate, flow in gates.items()}
    firsts = yield from db.first_at_gates({each for names in same.values() for each in names})
    rivals = {gate: heads for gate, names in same.items() if (heads := [firsts[n] for n in names if n in firsts])}
    rows = yield from db.read([head.id for heads in rivals.values() if len(heads) > 1 for head in heads])
    places = {row.id: row.place or 0 for row in rows}
    return {gate: min(heads, key=lambda head: (places.get(head.id, 0), head.id)) for gate, heads in rivals.items()}


def _flows_of_old_workers(db: StoreTransaction, flows: Iterable[Flow]) -> Op[dict[str, Flow]]:
    """For renamed tasks that a live worker knows only by an alias, the rules as that worker applies them.

    It counts only the slots held under the alias, so ours are held there too for as long as it runs.
    """
    renamed = {flow.task: flow for flow in flows if flow.aliases and flow.limit}
    live = (yield from fleet.live_profiles(db)) if renamed else ()
    return {
        task: flow.by_name[alias]
        for task, flow in renamed.items()
        for alias in flow.aliases
        if any(alias in worker.tasks and task not in worker.tasks for worker in live)
    }


class _Pass:
    """One look along the lines: `choose` only reads, and `start` claims what it chose."""

    def __init__(self, db: StoreTransaction, request: AdmissionRequest, lanes: list[Head]) -> None:
        self.db, self.request, self.lanes = db, request, lanes
        self.result = Admission(waiting=bool(lanes))
        self.now = 0
        self.room: dict[str | None, int] = {None: request.ordinary.limit}
        self.rates: dict[str, Rate] = {}
        self.rated: dict[str, Flow] = {}
        self.starts: dict[str, rates.Starts] = {}

    def choose(self) -> Op[list[_Candidate]]:
        heads: list[Head] = []
        for lane in self.lanes:
            heads += yield from self._read_lines(lane)
        lines = yield from self._firsts_in_order(self._labelled(heads))
        if not lines:
            return []
        yield from self._measure(lines)
        lines = [line for line in lines if self._room(line) > 0]
        if not lines:
            return []
        self.result.passed_over = True
        candidates = _in_turn((yield from self._deepen(lines)), self.request.cursors)
        chosen = []
        for candidate in candidates:
            if self._room(candidate) > 0:
                chosen.append(candidate)
                for gate in {None, candidate.gates.limit, candidate.gates.rate}:
                    self.room[gate] -= 1
        rivals = (yield from self.db.peek(self.request.ordinary)) if self.request.ordinary.tasks else []
        keys = sorted([(each.head.key, 1) for each in chosen] + [(key, 0) for key in rivals])
        return chosen[: sum(ours for _, ours in keys[: self.request.ordinary.limit])]

    def start(self, jobs: LockedJobs, chosen: list[_Candidate], claimant: Claimant) -> Op[None]:
        yield from jobs.lock([each.head.id for each in chosen], skip=True, payloads=True)
        old = yield from _flows_of_old_workers(self.db, (each.flow for each in chosen))
        started: Counter[str] = Counter()
        for head, flow, gates in chosen:
            row = jobs.rows.get(head.id)
            if row is None or (row.state, row.task, row.part) != (PENDING, head.task, head.part):
                continue
            jobs.start(row, *claimant, old.get(flow.task, flow).gates(head.part).limit, ordered=flow.ordered)
            self.result.claims.append(Claim(*_CLAIMED(row)))
            if gates.rate:
                started[gates.rate] += 1
            if flow.fair_by:  # the next turn, in every lane that shares this one's gates, is the next value's
                for lane in self.lanes:
                    if (peer := self.request.flows[lane.task]).fair_by and _locks(peer)[0] == _locks(flow)[0]:
                        self.result.cursors[lane.task, lane.queue] = f"{peer.signature}.{gates.turn}~"
        jobs.happened.clear()  # each attempt announces its own start
        if started:
            values = {
                name: write(rates.add(self.rates[gate], self.starts.get(gate, []), self.now, count))
                for gate, count in started.items()
                for name in self.rated[gate].same_gates(gate)
            }
            yield from self.db.put("rate", values, max(self.rates[gate]._window for gate in started))

    def _read_lines(self, first: Head) -> Op[list[Head]]:
        lane, size = (first.task, first.queue), max(_PAGE, self.request.ordinary.limit)
        cursor = self.request.cursors.get(lane, "")
        page = yield from self.db.partition_heads(*lane, cursor, size)
        wrapped = len(page) < size
        if wrapped and cursor:
            page += [
                head
                for head in (yield from self.db.partition_heads(*lane, "", size - len(page)))
                if head.part <= cursor
            ]
        if len(page) == size:
            self.result.long[lane] = wrapped
            self.result.cursors[lane] = page[-1].part
        return page if first.part else [first, *page]

    def _labelled(self, heads: list[Head]) -> list[_Candidate]:
        lines = []
        for head in heads:
            flow = self.request.flows[head.task]
            if flow.made(head.part):
                lines.append(_Candidate(head, flow, flow.gates(head.part)))
            else:
                self.result.unlabelled.append(head)
        return lines

    def _firsts_in_order(self, lines: list[_Candidate]) -> Op[list[_Candidate]]:
        """At an ordered gate only its first job may start, wherever that waits."""
        gates = {line.gates.limit: line.flow for line in lines if line.flow.ordered and line.gates.limit}
        if not gates:
            return lines
        ours = {(lane.task, lane.queue) for lane in self.lanes}
        # A job with no label yet may turn out to be first.
        doubt = min((h.run_at for h in self.result.unlabelled if self.request.flows[h.task].ordered), default=None)
        firsts = [
            head
            for head in (yield from first_at_gates(self.db, gates)).values()
            if head.state == PENDING and (head.task, head.queue) in ours and (doubt is None or head.run_at < doubt)
        ]
        return [line for line in lines if not line.flow.ordered] + self._labelled(firsts)

    def _measure(self, lines: list[_Candidate]) -> Op[None]:
        """Find how much room there is at each of these lines' gates."""
        counted = {line.gates.limit: line.flow for line in lines if line.gates.limit and not line.flow.ordered}
        taken = yield from slots_in_use(self.db, counted)
        self.rated = {line.gates.rate: line.flow for line in lines if line.gates.rate}
        self.rates = {gate: flow.rate for gate, flow in self.rated.items() if flow.rate}
        self.starts = yield from rates.load(self.db, self.rated)
        self.now = yield from self.db.now()
        waits = []
        for gate, rate in self.rates.items():
            self.room[gate] = rates.room(rate, self.starts.get(gate, []), self.now)
            if self.room[gate] <= 0:
                waits.append(rates.opens_at(rate, self.starts[gate], self.now) - self.now)
        self.result.opens_in = min(waits, default=None)
        for _, flow, gates in lines:
            if flow.limit and gates.limit:
                self.room[gates.limit] = flow.limit.count - taken.get(gates.limit, 0)
        for lane, (_, flow, gates) in {line.head[:2]: line for line in lines}.items():
            rules = (flow.limit, gates.limit), (flow.rate, gates.rate)
            if any(rule and not rule.per and self.room[gate] <= 0 for rule, gate in rules):
                # Every line is held up, so none has had its turn.
                self.result.long.pop(lane, None)
                self.result.cursors.pop(lane, None)

    def _room(self, line: _Candidate) -> int:
        room, gates = self.room, line.gates
        return min(room[None], room[gates.limit], room[gates.rate])

    def _deepen(self, lines: list[_Candidate]) -> Op[list[_Candidate]]:
        """Look behind the heads, where there are too few lines to fill the free slots."""
        free = self.request.ordinary.limit
        depth = 1 if len(lines) >= max(free, _PAGE) else max(4 * free // len(lines), 2)
        deep = {line.head[:3]: line for line in lines if depth > 1 and self._room(line) > 1}
        if not deep:
            return lines
        fronts = yield from self.db.first_in_partitions(
            [(line.head, min(depth, self._room(line))) for line in deep.values()]
        )
        return [line for line in lines if line.head[:3] not in deep] + [deep[h[:3]]._replace(head=h) for h in fronts]


def _in_turn(candidates: list[_Candidate], cursors: Mapping[Lane, str]) -> list[_Candidate]:
    """The usual order, except that jobs which take turns swap places among themselves."""
    candidates.sort(key=lambda each: each.head.key)
    if not any(each.flow.fair_by for each in candidates):
        return candidates
    rounds: Counter[tuple[str, int, str]] = Counter()
    turns: dict[str, list[tuple[tuple[int, int, bool, str], _Candidate]]] = defaultdict(list)
    for each in candidates:
        if each.flow.fair_by:
            head, scope, turn = each.head, _locks(each.flow)[0], each.gates.turn
            rounds[scope, head.priority, turn] += 1
            had_its_turn = head.part <= cursors.get((head.task, head.queue), "")
            turns[scope].append(((-head.priority, rounds[scope, head.priority, turn], had_its_turn, turn), each))
    queues = {scope: iter(sorted(entries, key=lambda entry: entry[0])) for scope, entries in turns.items()}
    return [next(queues[_locks(each.flow)[0]])[1] if each.flow.fair_by else each for each in candidates]


def label(jobs: LockedJobs, lines: Sequence[Head], flows: Mapping[str, Flow]) -> Op[int]:
    """Give a batch of these lines' jobs the label that this code gives them, or none if they have no flow control."""
    heads = yield from jobs.db.first_in_partitions([(head, max(_LABEL_BATCH // len(lines), 1)) for head in lines])
    tasks = {head.id: head.task for head in heads}
    rows = [row for row in (yield from jobs.lock(tasks, skip=True, payloads=True)) if row.state == PENDING]
    for row in rows:
        if row.task == tasks[row.id]:
            part, gate = flows[row.task].partition_for(row.args) if row.task in flows else ("", None)
            if gate != row.gate or row.place != HOLDS_LINE:
                row.place = row.run_at if gate else None
            row.part, row.gate = part, gate
    return len(rows)


def unlabel(jobs: LockedJobs, lane: Head) -> Op[int]:
    """Return to the ordinary claim some jobs of a task that no longer has flow control."""
    lines = yield from jobs.db.partition_heads(lane.task, lane.queue, "", _LABEL_BATCH)
    return (yield from label(jobs, lines, {})) if lines else 0
