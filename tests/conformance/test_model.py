"""Random sequences of every operation, on each store and on a plain model. After each one they must agree."""

import os
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import towline
from tests.conformance import model
from tests.conformance.model import FINISHED, Model, Spec
from towline import Limit, Rate
from towline._common.clock import SECOND
from towline._jobs.job_error import JobError
from towline._jobs.outcome import Completion, Ending, Outcome, Verdict
from towline._jobs.policy import Policy
from towline._ops import blockers, pointers, reaping, retention, settle, timers
from towline._ops.flow import admission, labels, survey
from towline._store.values import Claimant, ClaimRequest
from towline._tasks.settings import Settings
from towline.testing import Sandbox

pytestmark = pytest.mark.long

tasks = towline.Registry()
TASKS = {
    name: tasks.task(name=name, **rules)(lambda n: None)
    for name, rules in {
        "plain": {},
        "limited": {"limit": Limit(model.LIMIT, per="n"), "fair_by": "n"},
        "ordered": {"limit": Limit(1, per="n", ordered=True)},
        "rated": {"rate": Rate(model.RATE, model.WINDOW, per="n")},
    }.items()
}
FLOWS = {name: flow for name, task in TASKS.items() if (flow := task._flow({}))}
ORDERED_GATES = [TASKS["ordered"].bind(n)._step.gate for n in (0, 1)]
RETRY = towline.Retry(model.MAX_ATTEMPTS, model.BACKOFF, 1, jitter=0, max_crashes=model.MAX_CRASHES)
POLICY = Policy.of(Settings(retry=RETRY))
ERROR = JobError("Boom", "as planned")

picks = st.integers(0, 30)
bare = st.builds(
    Spec,
    task=st.sampled_from(["plain", *TASKS]),
    n=st.integers(0, 1),
    queue=st.sampled_from(["default", "default", "other"]),
    priority=st.sampled_from([0, 0, 5, -5]),
    delay=st.sampled_from([0, 0, 0, 7]),
)
keys = st.sampled_from([{}, {"key_until": "started"}, {"key_until": 70}, {"key_until": "started", "replace": True}])
steps = st.builds(
    replace,
    bare,
    after=st.just([]) | st.lists(picks, max_size=3),
    on_failure=st.sampled_from(["wait", "cancel", "run"]),
    fallback=st.none() | bare,
)
entries = st.tuples(steps, st.none() | keys, st.booleans())
# None of these jobs expires, and none is a durable function.
endings = st.sampled_from([each for each in Ending if each not in (Ending.EXPIRED, Ending.PARKED)])
reports = st.lists(st.tuples(picks, endings, steps, st.booleans()), min_size=2, max_size=5)


def make(spec, by_name=False):
    call = towline.call(spec.task, {"n": spec.n}) if by_name else TASKS[spec.task].bind(spec.n)
    call = call.using(queue=spec.queue, priority=spec.priority, delay=spec.delay)
    if spec.key:
        call = call.using(key=spec.key, key_until=spec.key_until, replace=spec.replace)
    call = call.after(*spec.after, on_failure=spec.on_failure)
    return call.otherwise(make(spec.fallback)) if spec.fallback else call


class Machine(RuleBasedStateMachine):
    def __init__(self, box, seen):
        super().__init__()
        self.box, self.client, self.seen = box, box.client, seen
        box.advance(1000)  # past every window of the last sequence
        self.model = Model(0)
        self.claims = []  # each with whether it is still good
        self.tokens = count(2**61)

    def teardown(self):
        self.client.delete(self.client.jobs())
        self.client.resume("other")

    def read(self, op, *args):
        return self.client._do(self.client._core.read(None, op, *args))

    def write(self, op, *args):
        return self.client._do(self.client._core.write(None, op, *args))

    def pick(self, index):
        return list(self.model.jobs.values())[index % len(self.model.jobs)]

    def resolve(self, spec):
        return replace(spec, after=tuple(self.pick(index).id for index in spec.after) if self.model.jobs else ())

    def started(self, claims):
        for claim in claims:
            self.model.start(job := self.model.jobs[claim.id])
            assert (claim.task, claim.step, claim.attempt) == (job.spec.task, job.step, job.attempt)
            self.revoke([job])
            self.claims.append([claim, True])

    def revoke(self, jobs):
        for held in self.claims:
            held[1] &= held[0].id not in [job.id for job in jobs]

    @initialize(batch=st.lists(entries, min_size=5, max_size=8), reports=reports)
    def warm_up(self, batch, reports):
        """Every sequence starts with jobs in many states, whichever rules it then favours."""
        for some in (batch[:2], batch[2:]):
            self.enqueue(some)
        self.work(reports)
        self.claim(2, False)
        self.admit(3, False)
        if len(self.claims) > 1:
            self.cancel(list(self.model.jobs).index(self.claims[0][0].id), False)
            self.report(0, *reports[0][1:])

    @rule(batch=st.lists(entries, min_size=1, max_size=3))
    def enqueue(self, batch):
        specs = [self.resolve(spec if key is None else replace(spec, key="k", **key)) for spec, key, _ in batch]
        # In one batch a job is not yet cancelled by its blockers when the next with its key arrives.
        specs = [replace(spec, on_failure="wait") if spec.key and len(specs) > 1 else spec for spec in specs]
        by_name = [each[2] for each in batch]
        for spec, ref in zip(specs, self.client.enqueue_many(map(make, specs, by_name)), strict=True):
            if holder := self.model.holder(spec):
                assert (ref.id, ref.created) == (holder.id, False)
                self.model.duplicate(holder, spec)
                self.seen["duplicate"] += 1
            else:
                assert ref.created
                self.model.add(ref.id, spec)

    @rule(parent=bare, children=st.lists(bare, min_size=1, max_size=2))
    def fan_out(self, parent, children):
        ref = self.client.enqueue(make(parent).after(*map(make, children)))
        ids = [job.id for job in self.client.blockers(ref)]
        for job_id, child in zip(ids, children, strict=True):
            self.model.add(job_id, child)
        self.model.add(ref.id, replace(parent, after=tuple(ids)))
        self.model.jobs[ref.id].owned = set(ids)

    @rule(seconds=st.sampled_from([1, 5, 10, 60]))
    def advance(self, seconds):
        self.box.advance(seconds)
        self.model.advance(seconds)
        self.read(pointers.promote_due, 1000)

    @rule(limit=st.integers(1, 4), by_lane=st.booleans())
    def claim(self, limit, by_lane):
        want = ClaimRequest(limit, ["plain"], None, [("plain", "default"), ("plain", "other")] if by_lane else None)
        _, claims = self.read(lambda db: db.complete_and_claim([], want, Claimant(next(self.tokens), 1, "w")))
        assert [claim.id for claim in claims] == [job.id for job in self.model.pending("plain")[:limit]]
        self.started(claims)

    @rule(limit=st.integers(1, 4), lock_first=st.booleans())
    def admit(self, limit, lock_first):
        """Nothing replaces a missing pointer here, so every way of making a job pending must leave one."""
        if strays := self.read(labels.strays, FLOWS, self.read(lambda db: db.lane_heads(list(FLOWS)))):
            self.write(labels.relabel, strays, FLOWS)
        self.read(timers.fire, ORDERED_GATES, 8)
        while limit:
            request, claimant = (
                survey.Request(FLOWS, ClaimRequest(limit, [], None)),
                Claimant(next(self.tokens), 1, "w"),
            )
            if lock_first:
                plan, claims = self.write(admission.under_locks, [], request, survey.Memory(), claimant)
            else:
                plan = self.read(admission.prepare, request, survey.Memory(), claimant.token)
                claims = self.write(admission.carry_out, plan, claimant)
            for claim in claims:
                job = self.model.jobs[claim.id]
                assert job in self.model.pending(*FLOWS)
                assert self.model.admissible(job)
                self.started([claim])
                self.seen[job.spec.task] += 1
            limit -= len(claims)
            if not plan.changed:
                assert not any(map(self.model.admissible, self.model.pending(*FLOWS)))
                break

    @rule(reports=reports)
    def work(self, reports):
        for report in reports:
            if not self.claims:
                self.claim(2, False)
                self.admit(2, False)
            if self.claims:
                self.report(*report)
                self.agree()

    def report(self, index, ending, then, fused):
        claim, good = self.claims.pop(index % len(self.claims))
        then, job = self.resolve(then), self.model.jobs.get(claim.id)
        step = make(then)._step if ending is Ending.CONTINUED else None
        outcome = Outcome(claim.id, claim.token, ending, "7", step, ERROR, POLICY, 3 * SECOND)
        if ending is Ending.COMPLETED and fused:
            watched = sum(row.watched for row in self.read(lambda db: db.read([claim.id])))
            done = [Completion(claim.id, claim.token, "7", watched)]
            completed, _ = self.read(lambda db: db.complete_and_claim(done, None, Claimant(0, 1, "w")))
            assert bool(completed) == good
        elif ending is Ending.CRASHED:
            assert self.write(reaping.take_back, [outcome]) == good
        else:
            for _ in range(2):  # a repeat changes nothing
                assert self.write(settle.settle, [outcome]) == [Verdict.APPLIED if good else Verdict.LOST]
        self.seen[ending.name if good else "lost"] += 1
        if good:
            rules = self.model
            {
                Ending.COMPLETED: lambda: rules.finish(job, "completed", 7),
                Ending.CONTINUED: lambda: rules.die(job) if rules.cyclic(job, then) else rules.begin_step(job, then),
                Ending.FAILED: lambda: rules.fail(job),
                Ending.CRASHED: lambda: rules.crash(job),
                Ending.FATAL: lambda: rules.die(job),
                Ending.CANCELLED: lambda: rules.finish(job, "cancelled"),
                Ending.RESCHEDULED: lambda: rules.wait(job, rules.now + 3),
                Ending.RELEASED: lambda: rules.wait(job, job.due),
            }[ending]()

    @precondition(lambda self: self.model.jobs)
    @rule(index=picks, then=st.none() | steps, expect=st.sampled_from([None, None, None, "plain"]))
    def complete(self, index, then, expect):
        job, then = self.pick(index), then and self.resolve(then)
        expect = expect or job.spec.task

        def act():
            self.client.complete(job.id, make(then) if then else "done", expect=expect)

        for refused, error in [
            (job.state in FINISHED, towline.JobFinished),
            (expect != job.spec.task, towline.WrongStep),
            (then and self.model.cyclic(job, then), towline.InvalidJob),
        ]:
            if refused:
                with pytest.raises(error):
                    act()
                return
        act()
        self.revoke([job])
        self.model.begin_step(job, then) if then else self.model.finish(job, "completed", "done")

    @precondition(lambda self: self.model.jobs)
    @rule(index=picks, cascade=st.booleans())
    def cancel(self, index, cascade):
        job_id = self.pick(index).id
        jobs = [job for job in self.model.family([job_id], cascade) if job.state not in FINISHED]
        assert self.client.cancel(job_id, cascade=cascade) == len(jobs)
        self.revoke(jobs)
        for job in jobs:  # all at once, before any hears of the others
            job.state = "cancelled"
        for job in jobs:
            self.model.finish(job, "cancelled")

    @precondition(lambda self: self.model.jobs)
    @rule(index=picks, cascade=st.booleans())
    def delete(self, index, cascade):
        job_id = self.pick(index).id
        jobs = self.model.family([job_id], cascade)
        if any(self.model.awaited(job, outside=[each.id for each in jobs]) for job in jobs):
            with pytest.raises(towline.JobInUse):
                self.client.delete(job_id, cascade=cascade)
            return
        assert self.client.delete(job_id, cascade=cascade) == len(jobs)
        self.revoke(jobs)
        for job in jobs:
            del self.model.jobs[job.id]

    @rule(states=st.sampled_from([("dead", "retrying"), ("cancelled",), ("completed", "scheduled", "blocked")]))
    def retry(self, states):
        jobs = [job for job in self.model.jobs.values() if job.state in states and job.state != "blocked"]
        assert self.client.retry(list(self.model.jobs), states=states, spread=2 * len(jobs)) == len(jobs)
        for index, job in enumerate(jobs):
            self.model.retry(job, 2 * index)

    @rule(paused=st.booleans())
    def pause(self, paused):
        (self.client.pause if paused else self.client.resume)("other")
        self.model.paused = {"other"} if paused else set()

    @rule()
    def purge(self):
        for group, keep in self.read(retention.overdue, dict.fromkeys(TASKS, model.KEEP * SECOND), "")[0]:
            self.write(retention.purge, group, keep)
        left = {job.id for job in self.client.jobs()}
        kept = {job.id: self.model.must_keep(job) for job in self.model.jobs.values()}
        for job_id, needed in kept.items():
            job = self.model.jobs[job_id]
            if needed:
                assert job_id in left
                job.spared = True
            elif job_id not in left:
                del self.model.jobs[job_id]
                self.seen["purged"] += 1
            else:
                assert job.spared  # one that was needed last time is looked at again later

    @invariant()
    def agree(self):
        while self.write(blockers.apply_results):
            pass
        stored = {
            job.id: (job.state, job.task, job.args["n"], job.step, job.attempt, job.queue, job.priority, job.output)
            for job in self.client.jobs()
        }
        assert stored == {
            job.id: (job.state, (s := job.spec).task, s.n, job.step, job.attempt, s.queue, s.priority, job.output)
            for job in self.model.jobs.values()
        }
        counted = {state: jobs for state, jobs in self.client.stats().states.items() if jobs}
        assert counted == Counter(job.state for job in self.model.jobs.values())


def test_the_store_agrees_with_the_model(url):
    seen = Counter()
    options = settings(
        max_examples=int(os.environ.get("TOWLINE_TEST_EXAMPLES", 20)),
        stateful_step_count=40,
        derandomize=True,
        database=None,
        phases=[Phase.generate] if os.environ.get("CI") else list(Phase),  # shrinking takes minutes
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with Sandbox(tasks, url=url) as box:
        run_state_machine_as_test(lambda: Machine(box, seen), settings=options)
    assert {"duplicate", "limited", "ordered", "rated", "lost", "COMPLETED", "CONTINUED", "FAILED"} <= set(seen), seen
