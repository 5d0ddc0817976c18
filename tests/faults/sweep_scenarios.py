"""What `test_sweep` runs over and over. Each run has its own block of ledger entries, which starts at `n`.

A sweep costs the square of a scenario's length, so there are several short ones.
"""

import asyncio
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress

import towline
from tests.conformance.watching import operate, tamper
from tests.faults.books import ledger_on
from tests.faults.saboteur import unwatched
from tests.support import workers
from tests.support.waiting import async_until, until
from towline import AsyncContext, Context, Limit, Registry, Retry, StoreError, Worker
from towline._common.stored import write
from towline._ops.schedules import rules
from towline._store.values import Claimant, ClaimRequest

#: One fault may cost a step one attempt, and no more.
TWICE = Retry(max_attempts=2, delay=0.001, jitter=0)
EAGER = Retry(max_attempts=None, delay=0.001, max_delay=0.1)
UNFINISHED = ("pending", "scheduled", "retrying", "running", "blocked")


class Shop(ExitStack):
    """An application, with a record of what it was promised."""

    def __init__(self, url):
        super().__init__()
        self.url = url
        self.client, self.observer = (self.enter_context(towline.Client(url, notify=False)) for _ in range(2))
        self.observer.migrate()
        self.ledger = self.enter_context(closing(ledger_on(url)))
        self.tasks, self.timetable = _tasks(self), Registry()
        # It ticks at the epoch, yesterday, and in half a century.
        self.timetable.every(int(time.time()) - 86_400, towline.call("daily"), name="daily")
        #: What the schedule's next job is to write.
        self.tick_entry = None
        #: The entries that the ledger must hold, and the outputs of the acknowledged jobs.
        self.entries, self.outputs = [], {}
        #: The entries of jobs that were rolled back, and of every job whose handler has started.
        self.rolled_back, self.started = set(), set()
        #: How many jobs under the limit of one were running, as each of them saw it.
        self.crowds = set()
        self._worker = None

    def promise(self, job, output, *entries):
        self.outputs[job.id] = output
        self.entries += entries

    def given(self, *orders):
        """Enqueue each call, out of harm's way. It comes with its output and the entries that it is to make."""
        with unwatched():
            jobs = self.client.enqueue_many(call for call, *_ in orders)
        for job, (_, *promised) in zip(jobs, orders, strict=True):
            self.promise(job, *promised)

    def worker(self, *registries):
        """No lease of its own ends and no poll or beat comes, so it must put each failure right by itself."""
        quiet = {"lease": 20_000, "heartbeat_interval": 3600, "poll_interval": 3600, "recovery": EAGER}
        worker = Worker(self.client, self.tasks, *registries, concurrency=8, id="w", **quiet)
        # It would rest for many times as long as a look at the store took, which only makes a slow machine slower.
        return workers.with_timings(worker, longest_throttle=0)

    def on_worker(self, act):
        """Await `act(engine)` on the loop of the one worker that outlives all of a sweep's failures."""
        self._worker = self._worker or self.enter_context(self.worker(self.timetable))
        return workers.on_loop(self._worker, act)

    def chore(self, act):
        """Do a chore now, and once more if it fails, as the worker would after a pause."""
        _again(lambda: self.on_worker(act))

    def work(self):
        async def poll(engine):
            engine.dispatcher.wake()
            await asyncio.sleep(0.002)
            await async_until(
                lambda: not engine.dispatcher.holding and engine.dispatcher.pacing.idle, what="the worker to rest"
            )

        until(lambda: self.on_worker(poll) or not self.unfinished(), what="every job to finish")

    def operate(self, op):
        with unwatched():
            return operate(self.observer, op)

    def unfinished(self):
        with unwatched():
            return list(self.observer.jobs(state=UNFINISHED))

    def check(self):
        with unwatched():
            jobs = {job.id: (job.state, job.output) for job in self.observer.jobs()}
            assert {state for state, _ in jobs.values()} <= {"completed"}, jobs
            for job_id, output in self.outputs.items():
                assert jobs.get(job_id) == ("completed", output), f"job {job_id} is {jobs.get(job_id)}"
            self.observer.delete(list(jobs))
        self.outputs.clear()
        found, promised = Counter(self.ledger.entries()), Counter(self.entries)
        assert found == promised, f"the ledger lacks {promised - found} and has {found - promised} too many"
        assert not self.started & self.rolled_back, "a job that was rolled back ran"
        assert self.crowds <= {1}, "the limit was passed"


def _tasks(shop):
    tasks, ledger = Registry(retry=TWICE), shop.ledger

    @tasks.task(name="post")
    def post(ctx: Context, n: int):
        ledger.write(ctx.begin(), n)
        return n

    @tasks.task(name="plain")
    async def plain(n: int):
        shop.started.add(n)
        return n

    @tasks.task(name="reserve")
    def reserve(ctx: Context, n: int):
        ledger.write(ctx.begin(), n)
        return pack.bind(n + 1)

    @tasks.task(name="pack")
    async def pack(n: int):
        return ship.bind(n)

    @tasks.task(name="ship")
    async def ship(ctx: AsyncContext, n: int):
        await ledger.awrite(await ctx.begin(), n)
        return "shipped"

    @tasks.task(name="split")
    async def split(ctx: AsyncContext, n: int):
        await ledger.awrite(await ctx.begin(), n)
        return plain.bind(n).after(plain.bind(n + 1))

    @tasks.task(name="total")
    async def total(ctx: AsyncContext):
        return [job.output for job in await ctx.blockers()]

    @tasks.task(name="limited", limit=Limit(1))
    def limited(ctx: Context, n: int):
        with unwatched():
            shop.crowds.add(len(list(shop.observer.jobs(task="limited", state="running"))))
        ledger.write(ctx.begin(), n)

    shop.limited = limited

    @tasks.batch(name="batched", size=2, wait=0)
    def batched(ctx: towline.BatchContext, entries: list[int]):
        db = ctx.begin()
        for entry in entries:
            ledger.write(db, entry)
        return entries

    shop.batched = batched

    @tasks.task(name="daily")
    async def daily(ctx: AsyncContext):
        await ledger.awrite(await ctx.begin(), shop.tick_entry)

    @tasks.task(name="flaky", retry=Retry(max_attempts=3, delay=0.001, jitter=0))
    async def flaky(ctx: AsyncContext, n: int):
        await ledger.awrite(await ctx.begin(), n)
        if ctx.attempt == 1:
            raise ConnectionError("the first attempt fails")

    return tasks


def _call(task, n):
    return towline.call(task, {"n": n})


def _again(act):
    try:
        return act()
    except StoreError:
        return act()


def enqueues(shop, n):
    """On our own connection with and without a key, and in a caller's transaction that commits or does not."""
    keyed = _call("plain", n).using(key=str(n))
    first, duplicate = (_again(lambda: shop.client.enqueue(keyed.using(key_until=3600))) for _ in range(2))
    assert (duplicate.id, duplicate.created) == (first.id, False)
    shop.promise(first, n)
    with unwatched():
        assert len(list(shop.observer.jobs(key=str(n)))) == 1
    with suppress(StoreError):  # unacknowledged, it may or may not be there
        shop.promise(shop.client.enqueue(_call("plain", n + 1)), n + 1)
    for entry, commit in ((n + 2, True), (n + 3, False)):
        job = None
        with shop.ledger.transaction() as (tx, end):
            shop.ledger.write(tx, entry)
            with suppress(Exception):  # the caller's connection raises its driver's errors
                job = shop.client.enqueue(_call("plain", entry), tx=tx)
            if job and commit:
                end()
                shop.promise(job, entry, entry)
            else:
                shop.rolled_back.add(entry)
    shop.work()


def chain(shop, n):
    """Three steps: a blocking one and an awaiting one that write, around one that does not."""
    shop.given((_call("reserve", n), "shipped", n, n + 1))
    shop.work()


def fan_out(shop, n):
    """A step's transaction makes a blocker for its next step."""
    shop.given((_call("split", n), n, n))
    shop.work()
    with unwatched():
        assert [job.output for job in shop.observer.jobs()] == [n + 1, n]


def fan_in(shop, n):
    """One blocker completes in its own transaction, and the other in a batch."""
    shop.given((towline.call("total").after(_call("post", n), _call("plain", n + 1)), [n, n + 1], n))
    shop.work()


def limit(shop, n):
    shop.given(*((shop.limited.bind(entry), None, entry) for entry in (n, n + 1)))
    shop.work()
    assert shop.crowds


def batch(shop, n):
    shop.given(*((shop.batched.bind(entry), entry, entry) for entry in (n, n + 1)))
    shop.work()


def retry(shop, n):
    shop.given((_call("flaky", n), None, n))
    shop.work()


def backlog(shop, n):
    """Enough for two claims to be on their way at once."""
    shop.given(*((_call("plain", n + i), n + i) for i in range(20)))
    shop.work()


def tick(shop, n):
    """A schedule is owed one tick."""
    [schedule] = shop.timetable._schedules
    owed = rules.Position(task="daily", spec=schedule.spec, zone=schedule.zone, done=0, next=schedule.after(0))
    shop.tick_entry = n
    shop.entries.append(n)
    shop.operate(lambda db: db.put("schedule", {schedule.name: write(owed)}))
    shop.chore(lambda engine: engine.ticker.tick_from_code(0))
    shop.work()


def rescue(shop, n):
    """A worker that was lost long ago still holds a job."""

    def claimed():  # unless the live worker is quicker
        shop.given((_call("plain", n), n))
        return shop.operate(
            lambda db: db.complete_and_claim([], ClaimRequest(1, ["plain"], None), Claimant(1, 1, "lost"))
        )[1]

    [claim] = until(claimed)
    with unwatched():
        tamper(shop.observer, claim, started_at=1)
    shop.chore(lambda engine: engine.chores.reap(engine.holder, 3600))
    shop.work()


def shift(shop, n):
    """A worker starts, runs a job and leaves. One that cannot start says so, and is started again."""
    shop.given((_call("plain", n), n))
    _again(lambda: shop.worker().run(burst=True))
