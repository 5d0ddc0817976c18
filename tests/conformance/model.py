"""The queue's rules in plain Python, with no store, to check each store against."""

from dataclasses import dataclass, field

FINISHED = {"completed", "dead", "cancelled"}
KEEP = 50
MAX_ATTEMPTS = MAX_CRASHES = 2
BACKOFF = 5
LIMIT = 2
RATE, WINDOW = 2, 10


@dataclass
class Spec:
    """A call. `plain` is free; the other tasks have a limit, an ordered limit or a rate for each `n`."""

    task: str
    n: int
    queue: str = "default"
    priority: int = 0
    delay: int = 0
    key: str | None = None
    key_until: str | int = "finished"
    replace: bool = False
    after: tuple[int, ...] = ()
    on_failure: str = "wait"
    fallback: "Spec | None" = None


@dataclass
class Job:
    id: int
    created: int
    key: tuple[str, str] | None
    key_until: str | int
    spec: Spec = None
    state: str = "pending"
    step: int = 0
    due: int = 0
    attempt: int = 0
    failures: int = 0
    crashes: int = 0
    started: bool = False
    leads: bool = False  # it has started in its ordered line
    finished: int | None = None
    output: object = None
    spared: bool = False  # retention has passed it over
    open: set[int] = field(default_factory=set)
    owned: set[int] = field(default_factory=set)


class Model:
    def __init__(self, now):
        self.now = now
        self.jobs = {}
        self.paused = set()
        self.starts = []

    def holder(self, spec):
        for job in self.jobs.values():
            if spec.key is not None and job.key == (spec.task, spec.key):
                if job.key_until == "finished":
                    applies = job.state not in FINISHED
                elif job.key_until == "started":
                    applies = self.unstarted(job)
                else:
                    applies = self.now < job.created + job.key_until
                if applies:
                    return job
                job.key = None

    def unstarted(self, job):
        return not job.started and job.step == 1 and job.state not in FINISHED

    def duplicate(self, job, spec):
        if spec.replace and self.unstarted(job):
            job.spec = Spec(**{**vars(job.spec), "n": spec.n})
            self.wait(job, self.now + spec.delay)

    def add(self, job_id, spec):
        job = self.jobs[job_id] = Job(job_id, self.now, spec.key and (spec.task, spec.key), spec.key_until)
        self.begin_step(job, spec)

    def begin_step(self, job, spec):
        job.spec, job.step, job.leads = spec, job.step + 1, False
        job.attempt = job.failures = job.crashes = 0
        done = FINISHED if spec.on_failure == "run" else {"completed"}
        job.open = {each for each in spec.after if self.jobs[each].state not in done}
        self.wait(job, self.now + spec.delay)
        if spec.on_failure == "cancel" and any(self.jobs[each].state in FINISHED for each in job.open):
            self.finish(job, "cancelled")

    def cyclic(self, job, spec):
        seen, todo = set(), list(spec.after)
        while todo:
            if (each := todo.pop()) not in seen and each in self.jobs:
                seen.add(each)
                todo += self.jobs[each].open
        return job.id in seen

    def wait(self, job, due, delayed="scheduled"):
        job.due = due
        job.state = "blocked" if job.open else delayed if due > self.now else "pending"

    def finish(self, job, state, output=None):
        job.state, job.finished, job.output, job.leads = state, self.now, output, False
        for other in self.jobs.values():
            if job.id not in other.open:
                continue
            if state == "completed" or other.spec.on_failure == "run":
                other.open.remove(job.id)
                if other.state == "blocked" and not other.open:
                    self.wait(other, max(other.due, self.now))
            elif other.spec.on_failure == "cancel" and other.state == "blocked":
                self.finish(other, "cancelled")

    def die(self, job):
        if job.spec.fallback:
            self.begin_step(job, job.spec.fallback)
        else:
            self.finish(job, "dead")

    def fail(self, job):
        job.failures += 1
        self.die(job) if job.failures >= MAX_ATTEMPTS else self.wait(job, self.now + BACKOFF, "retrying")

    def crash(self, job):
        job.crashes += 1
        self.die(job) if job.crashes >= MAX_CRASHES else self.wait(job, job.due)

    def retry(self, job, delay):
        job.attempt = job.failures = job.crashes = 0
        job.finished = job.output = None
        self.wait(job, self.now + delay)

    def advance(self, seconds):
        self.now += seconds
        for job in self.jobs.values():
            if job.state in ("scheduled", "retrying") and job.due <= self.now:
                job.state = "pending"

    def pending(self, *tasks):
        ready = [
            job
            for job in self.jobs.values()
            if job.state == "pending" and job.spec.task in tasks and job.spec.queue not in self.paused
        ]
        return sorted(ready, key=lambda job: (-job.spec.priority, job.due, job.id))

    def admissible(self, job):
        peers = [each for each in self.jobs.values() if (each.spec.task, each.spec.n) == (job.spec.task, job.spec.n)]
        if job.spec.task == "limited":
            return sum(each.state == "running" for each in peers) < LIMIT
        if job.spec.task == "rated":
            return sum(n == job.spec.n and at > self.now - WINDOW for at, n in self.starts) < RATE
        line = [each for each in peers if each.state not in {*FINISHED, "blocked"}]
        return job is min(line, key=lambda each: (not each.leads, each.due, each.id))

    def start(self, job):
        job.state, job.attempt, job.started, job.leads = "running", job.failures + job.crashes + 1, True, True
        if job.spec.task == "rated":
            self.starts.append((self.now, job.spec.n))

    def family(self, ids, cascade):
        found, todo = {}, list(ids)
        while todo:
            if (each := todo.pop()) in self.jobs and each not in found:
                found[each] = self.jobs[each]
                todo += self.jobs[each].owned if cascade else ()
        return list(found.values())

    def awaited(self, job, *, outside=(), also=()):
        return any(
            job.id in other.spec.after
            and other.id not in outside
            and (other.state not in FINISHED or other.state in also)
            for other in self.jobs.values()
        )

    def must_keep(self, job):
        if job.state not in ("completed", "cancelled") or self.now < job.finished + KEEP:
            return True
        in_window = job.key and isinstance(job.key_until, int) and self.now < job.created + job.key_until
        return in_window or self.awaited(job, also=["dead"])
