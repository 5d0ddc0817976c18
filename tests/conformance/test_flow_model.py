"""Seeded mixes of limits, rates, costs and overrides, admitted by several workers at once.

Each start is checked against a model, which is told only what the handlers and the application did. Whenever the
workers come to rest, no job may be waiting that the model would let start.
"""

import asyncio
import itertools
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import pytest

import towline
from towline import Limit, Rate
from towline._common.errors import Contended
from towline._jobs.outcome import Ending, Outcome
from towline._ops import pointers, settle
from towline._ops.flow import corrections
from towline._store.values import Claimant, ClaimRequest
from towline._worker.config import Timings
from towline._worker.connection import Connection
from towline._worker.labelling import Labeller
from towline._worker.partitions import Partitions
from towline.testing import Sandbox

pytestmark = pytest.mark.long

TIMINGS = Timings(longest_throttle=0)
FULL = os.environ.get("TOWLINE_TEST_MATRIX") == "full"


@dataclass
class Job:
    id: int
    task: str
    args: dict
    priority: int
    due: float


class World:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.tenants = chance.choice([2, 40])  # few enough to stay in the ready list, or enough to be deferred
        pers = [None, "tenant", "tenant", "region"]
        limits = [Limit(chance.randint(1, 3), per=chance.choice(pers), group=f"limit{n}") for n in range(3)]
        rates = [Rate(chance.randint(1, 8), 10, per=chance.choice(pers), group=f"rate{n}") for n in range(2)]
        rates.append(Rate(30, 20, per=chance.choice(pers), group="tokens", cost="cost"))
        self.rules, self.registry, self.tasks, self.rules_of = [*limits, *rates], towline.Registry(), {}, {}
        for name in "abc":
            limit, rate = chance.sample(limits, chance.randint(0, 2)), chance.sample(rates, chance.randint(0, 2))
            fair_by = "tenant" if chance.random() < 0.5 or not (limit or rate) else None
            define = self.registry.task(name=name, limit=limit, rate=rate, fair_by=fair_by)
            self.tasks[name], self.rules_of[name] = define(lambda tenant, region, cost: None), [*limit, *rate]
        self.flows = {name: task._flow({}) for name, task in self.tasks.items()}
        self.now, self.tokens, self.started = 0, itertools.count(1), 0
        self.waiting, self.running, self.spent, self.overrides, self.closed = {}, {}, [], {}, {}

    # The model.

    def gate(self, rule, job):
        return rule.group, job.args[rule.per] if rule.per else None

    def count(self, rule, job):
        found = (self.overrides.get(key) for key in (self.gate(rule, job), (rule.group, None)))
        return next((count for count, until in filter(None, found) if until > self.now), rule.count)

    def cost(self, rule, job):
        return job.args["cost"] if getattr(rule, "cost", None) else 1

    def used(self, rule, job):
        gate = self.gate(rule, job)
        if isinstance(rule, Limit):
            others = (other for other, *_ in self.running.values() if rule in self.rules_of[other.task])
            return sum(self.gate(rule, other) == gate for other in others)
        return sum(cost for at_gate, _, at, cost in self.spent if at_gate == gate and at > self.now - rule.seconds)

    def fits(self, rule, job):
        count, closed = self.count(rule, job), self.closed.get(self.gate(rule, job), 0) > self.now
        return count and not closed and self.used(rule, job) + self.cost(rule, job) <= count

    def may_start(self, job):
        is_open = job.due <= self.now and self.closed.get(job.task, 0) <= self.now
        return is_open and all(self.fits(rule, job) for rule in self.rules_of[job.task])

    def gives_way(self, job):
        """Whether it may rightly wait at a rate with costs, behind a job that does not fit."""
        if any(self.used(rule, job) >= self.count(rule, job) for rule in self.rules_of[job.task]):
            return True  # it costs nothing, but a rate that is full is not looked at
        return any(
            other is not job and rule in self.rules_of[other.task] and self.gate(rule, other) == self.gate(rule, job)
            for rule in self.rules_of[job.task]
            if getattr(rule, "cost", None)
            for other in self.waiting.values()
            if other.args["cost"] > 1 and not self.may_start(other)
        )

    # What happens.

    async def run(self, box, steps):
        self.box, self.client, backend = box, box.async_client, box.client._core.backend.twin()
        connections = [Connection(backend, 30, 5) for _ in range(3)]
        try:
            await connections[0].check_schema()
            self.connection = connections[0]
            self.workers = [Partitions(each, each, TIMINGS, lambda jobs: None) for each in connections]
            self.labeller = Labeller(self.flows, self.connection, self.connection, TIMINGS)
            acts = [self.enqueue, self.race, self.race, self.end, self.end, self.advance, self.override, self.rest]
            await self.enqueue()
            for _ in range(steps):
                await self.random.choice(acts)()
            await self.drain()
        finally:
            await asyncio.gather(*(each.close() for each in connections), backend.aclose())

    async def enqueue(self):
        chance, jobs = self.random, []
        for _ in range(chance.randint(1, self.tenants)):
            args = {"tenant": chance.randrange(self.tenants), "region": chance.randrange(2)}
            args["cost"] = chance.choice([0, 1, 1, 4, 12, 30])
            jobs.append(
                Job(0, chance.choice("abc"), args, chance.choice([0, 0, 0, 5]), self.now + chance.choice([0, 0, 7]))
            )
        by_name = chance.random() < 0.2
        calls = [
            (towline.call(job.task, job.args) if by_name else self.tasks[job.task].bind(**job.args)).using(
                priority=job.priority, delay=job.due - self.now
            )
            for job in jobs
        ]
        for job, ref in zip(jobs, await self.client.enqueue_many(calls), strict=True):
            job.id, self.waiting[ref.id] = ref.id, job

    async def admit(self, worker, slots):
        """Whether there may be more to do at once."""
        claimant, again = Claimant(next(self.tokens), 1, "w"), True
        with suppress(Contended):
            claims, _, result = await worker.admit(self.flows, ClaimRequest(slots, [], None), claimant, [], _nothing)
            again = bool(claims or result.again)
            for claim in claims:
                job = self.waiting.pop(claim.id)
                assert self.may_start(job)
                self.running[job.id], self.started = (job, claim, worker), self.started + 1
                for rule in self.rules_of[job.task]:
                    if isinstance(rule, Rate):
                        self.spent.append(
                            [self.gate(rule, job), claim.token + job.id / 1e6, self.now, self.cost(rule, job)]
                        )
        return again

    async def race(self):
        await asyncio.gather(*(self.admit(worker, self.random.randint(1, 6)) for worker in self.workers))

    async def end(self, *, well=False):
        chance = self.random
        for job_id in list(self.running) if well else chance.sample(list(self.running), (len(self.running) + 1) // 2):
            job, claim, worker = self.running.pop(job_id)
            rates = [rule for rule in self.rules_of[job.task] if isinstance(rule, Rate)]
            outcome, luck = Outcome(job.id, claim.token, Ending.COMPLETED), 1 if well else chance.random()
            if luck < 0.1:
                outcome.ending, outcome.delay = Ending.RESCHEDULED, 9_000_000
                outcome.closes = corrections.closes([job.task], self.flows[job.task], claim.args, None)
                self.closed[self.gate(rates[0], job) if rates else job.task] = job.due = self.now + 9
                self.waiting[job.id] = job
            elif luck < 0.2:
                outcome.ending, self.waiting[job.id] = Ending.RELEASED, job
            elif luck < 0.5 and rates:
                await self.correct(job, claim, worker, chance.choice(rates), chance.choice([0, 2, 20]))
            await self.connection.change_jobs(settle.settle, [outcome])
            worker.ended([job.id])

    async def correct(self, job, claim, worker, rule, real):
        flow, amount, gate = self.flows[job.task], real - self.cost(rule, job), self.gate(rule, job)
        name = corrections.gate_of(flow, claim.args, corrections.position(job.task, flow, rule))
        worker.corrections.append(corrections.Correction(flow, name, claim.started_at, amount))
        await worker.store_corrections()
        if amount > 0:
            self.spent.append([gate, None, self.now, amount])
        else:
            next(each for each in self.spent if each[:2] == [gate, claim.token + job.id / 1e6])[3] = real

    async def advance(self, seconds=None):
        seconds = seconds or self.random.choice([1, 3, 10])
        self.box.advance(seconds)
        self.now += seconds
        await self.connection.transact(pointers.promote_due, 1000)

    async def override(self):
        chance = self.random
        if in_use := [rule for rule in self.rules if any(rule in rules for rules in self.rules_of.values())]:
            rule, seconds = chance.choice(in_use), chance.choice([None, None, 8])
            value, count = chance.choice([None, 0, 1]) if rule.per else None, chance.choice([None, 0, 1, 5, 50])
            until = seconds and self.box.now + timedelta(seconds=seconds)
            await self.client.override(rule.group, count, value=value, until=until)
            self.overrides[rule.group, value] = None if count is None else (count, self.now + (seconds or 10**9))

    async def rest(self):
        while (await self.labeller.run())[0]:
            pass
        for _ in range(500):
            if not any([await self.admit(worker, 10) for worker in self.workers]):
                break
        else:
            pytest.fail("the workers never came to rest")
        assert not [job for job in self.waiting.values() if self.may_start(job) and not self.gives_way(job)]

    async def drain(self):
        for (name, value), _ in self.overrides.items():
            await self.client.override(name, None, value=value)
        self.overrides.clear()
        while self.waiting or self.running:
            before = self.started
            await self.end(well=True)
            await self.advance(30)
            await self.rest()
            assert self.started > before or not self.waiting
        assert set(Counter(job.state for job in self.box.enqueued())) == {"completed"}


async def _nothing():
    pass


@pytest.fixture
def seeds(store):
    """Most of this is the same on every store, so the others have fewer. PostgreSQL alone reads ahead."""
    if store in ("sqlite", "postgres"):
        return range(200 if FULL else 8)
    return range(300, 320 if FULL else 302)


async def test_no_mix_of_rules_is_passed_and_no_job_that_could_run_waits(url, seeds):
    for seed in seeds:
        world = World(seed)
        print("seed", seed, world.rules_of)
        with Sandbox(world.registry, url=url) as box:
            await world.run(box, steps=40)
        assert world.started
