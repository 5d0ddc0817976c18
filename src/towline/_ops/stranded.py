"""Jobs that will not run until someone acts, by cause. Alerts, a job's page, `doctor` and a metric all ask here."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias

from towline._common import clock
from towline._common.text import first_few, plural
from towline._db.contract import Op
from towline._jobs.states import BLOCKED, CANCELLED, DEAD, PENDING, RETRYING, RUNNING, SCHEDULED
from towline._jobs.stats import WorkerInfo
from towline._ops import fleet
from towline._ops.flow import overrides
from towline._store.contract import PAUSED, StoreTransaction
from towline._store.values import StateCount

Cause: TypeAlias = Literal[
    "no_worker",
    "unknown_task",
    "unserved_queue",
    "draining",
    "stalled",
    "abandoned",
    "worker_lost",
    "overdue",
    "failed_blocker",
    "paused",
]

#: With workers running, a job that has been due for this long should have been made pending.
OVERDUE_AFTER: Final = 60 * clock.SECOND
#: Overdue jobs and blocked ones are counted up to this many.
MOST_COUNTED: Final = 10_000
#: Blocked jobs are looked for behind this many of the newest dead jobs, and as many cancelled ones.
_BLOCKERS_EXAMINED: Final = 50_000
#: Someone meant these, or they pass by themselves if all is well.
_MILD: Final[Collection[Cause]] = ("draining", "paused")
START_ONE: Final = "Start one with `towline worker MODULE`."
RESUME_IT: Final = "When it should run again, use `towline resume`."


class Diagnosis(NamedTuple):
    cause: Cause
    text: str
    fix: str


NO_WORKER: Final = Diagnosis("no_worker", "No worker is running", START_ONE)


class Stranded(NamedTuple):
    diagnosis: Diagnosis
    jobs: int
    states: tuple[str, ...]
    #: Whether there may be more than were counted.
    at_least: bool = False
    #: The task and the queue, where all the jobs share them, and one of the jobs, where one is known.
    task: str | None = None
    queue: str | None = None
    example: int | None = None

    @property
    def mild(self) -> bool:
        return self.diagnosis.cause in _MILD

    def __str__(self) -> str:
        state = "overdue" if SCHEDULED in self.states else self.states[0]
        return f"{self.diagnosis.text}, with {'at least ' * self.at_least}{plural(self.jobs, 'job')} {state}."


class Coverage:
    """Which of the live workers can run what."""

    def __init__(self, live: Sequence[WorkerInfo]) -> None:
        self._anyone, self._anyone_staying = bool(live), any(not worker.draining for worker in live)
        self._knowing: dict[str, list[WorkerInfo]] = defaultdict(list)
        for worker in live:
            for task in worker.tasks:
                self._knowing[task].append(worker)

    def able(self, task: str, queue: str) -> Iterator[WorkerInfo]:
        """Those that take such a job when they have a free slot."""
        return (each for each in self._knowing[task] if serves(each, queue) and takes_jobs(each))

    def why_not(self, task: str, queue: str) -> Diagnosis | None:
        """None if some worker can run such a job."""
        if any(self.able(task, queue)):
            return None
        if not self._anyone:
            return NO_WORKER
        if not self._knowing[task]:
            fix = "Start a worker that has it, keep its old name with aliases=[...], or cancel its jobs."
            return Diagnosis("unknown_task", f"No live worker knows the task {task}", fix)
        if not (serving := [each for each in self._knowing[task] if serves(each, queue)]):
            text = f"No live worker that knows {task} serves the queue {queue}"
            return Diagnosis("unserved_queue", text, "Add that queue to a worker's --queue.")
        if not (staying := [each for each in serving if not each.draining]):
            which = f" that can run {task}" if self._anyone_staying else ""  # one alert, not one for each task
            return Diagnosis("draining", f"Every worker{which} is draining", "Start another.")
        names = first_few([each.id for each in staying])
        if all(each.stalled for each in staying):
            text = f"The event loop is blocked in every worker that can run {task} ({names})"
            return Diagnosis("stalled", text, "Its log shows the line. Move blocking work to a `def` task.")
        text = f"Handlers that were told to stop, but still run, fill the workers that can run {task} ({names})"
        return Diagnosis(
            "abandoned", text, "Restart them. To be stopped, a task must check ctx.signal or use process=True."
        )


def serves(worker: WorkerInfo, queue: str) -> bool:
    return worker.queues is None or queue in worker.queues


def takes_jobs(worker: WorkerInfo) -> bool:
    return not (worker.draining or worker.stalled) and worker.abandoned < worker.concurrency


class Waiting(NamedTuple):
    """The waiting jobs that `find` examines. They are read apart, since that costs more in a larger store."""

    pending: Sequence[StateCount] = ()
    #: The id of each job that waits on a dead or cancelled one, and that one's state.
    blocked: Sequence[tuple[int, str]] = ()


def waiting_jobs(db: StoreTransaction, counts: Sequence[StateCount]) -> Op[Waiting]:
    present = {count.state for count in counts if count.jobs}
    possible = BLOCKED in present and not present.isdisjoint((DEAD, CANCELLED))
    blocked = (yield from db.behind_failures(_BLOCKERS_EXAMINED, MOST_COUNTED)) if possible else []
    return Waiting([count for count in counts if count.state == PENDING and count.jobs], blocked)


def now(db: StoreTransaction) -> Op[list[Stranded]]:
    """`find`, for a caller that can wait for every job to be counted."""
    waiting = yield from waiting_jobs(db, (yield from db.count_jobs()))
    return (yield from find(db, waiting, (yield from fleet.workers(db))))


def find(db: StoreTransaction, waiting: Waiting, live: Sequence[WorkerInfo]) -> Op[list[Stranded]]:
    """The gravest first, and then the largest."""
    found = [
        *(yield from _pending(db, waiting.pending, Coverage(live))),
        *(yield from _lost(db, live)),
        *(yield from _overdue(db, live)),
        *_blocked(waiting.blocked),
    ]
    return sorted(found, key=lambda each: (each.mild, -each.jobs, each.diagnosis))


def _pending(db: StoreTransaction, counts: Sequence[StateCount], coverage: Coverage) -> Op[list[Stranded]]:
    if not counts:
        return []
    paused = yield from db.records(PAUSED)
    flows = fleet.flows((yield from fleet.in_force(db)))
    zeros = yield from overrides.pausing(db, {each.task: flows[each.task] for each in counts if each.task in flows})
    lanes: dict[Diagnosis, list[StateCount]] = defaultdict(list)
    for count in counts:
        diagnosis = coverage.why_not(count.task, count.queue)
        if count.queue in paused:
            diagnosis = Diagnosis("paused", f"The queue {count.queue} is paused", RESUME_IT)
        elif count.task in zeros:
            fix = "When they should run again, remove the override."
            diagnosis = Diagnosis("paused", f"An override has set {zeros[count.task]} to 0", fix)
        if diagnosis:
            lanes[diagnosis].append(count)
    return [
        Stranded(
            diagnosis,
            sum(each.jobs for each in some),
            (PENDING,),
            task=_only({each.task for each in some}),
            queue=_only({each.queue for each in some}),
        )
        for diagnosis, some in lanes.items()
    ]


def _lost(db: StoreTransaction, live: Sequence[WorkerInfo]) -> Op[list[Stranded]]:
    # Heartbeats first: a worker that stops between the two reads has handed its jobs back before it goes.
    beating = yield from fleet.beats(db)
    groups = [each for each in (yield from db.running_groups()) if each.holder not in beating]
    if groups:  # and again, for one that has started between them
        beating = yield from fleet.beats(db)
    if not (groups := [each for each in groups if each.holder not in beating]):
        return []
    holders = {each.holder for each in groups}
    names = sorted(profile.id for profile in (yield from fleet.profiles(db, holders)).values())
    text = f"{plural(len(holders), 'worker')} went silent" + (f" ({first_few(names)})" if names else "")
    fix = "Another worker recovers each job when its lease ends." if live else f"No worker is left. {START_ONE}"
    return [Stranded(Diagnosis("worker_lost", text, fix), sum(each.jobs for each in groups), (RUNNING,))]


def _overdue(db: StoreTransaction, live: Sequence[WorkerInfo]) -> Op[list[Stranded]]:
    if not (count := (yield from db.count_due((yield from db.now()) - (OVERDUE_AFTER if live else 0), MOST_COUNTED))):
        return []
    late = Diagnosis("overdue", "Workers are not making due jobs pending", "See their logs, and run `towline doctor`.")
    return [Stranded(late if live else NO_WORKER, count, (SCHEDULED, RETRYING), count == MOST_COUNTED)]


def _blocked(found: Sequence[tuple[int, str]]) -> Iterator[Stranded]:
    states = dict(found)  # a job that waits on both kinds counts once
    for state, count in Counter(states.values()).items():
        diagnosis = Diagnosis(
            "failed_blocker", f"A blocker is {state}", "Retry or skip it, or cancel what waits on it."
        )
        example = min(job for job, each in states.items() if each == state)
        yield Stranded(diagnosis, count, (BLOCKED,), len(found) == MOST_COUNTED, example=example)


def _only(names: set[str]) -> str | None:
    return min(names) if len(names) == 1 else None
