"""Faults planted in the workers' and producers' own copy of Towline, to show that each rule can fail.

Each comes with the rule that must catch it, and the smallest run that brings it out.
"""

import importlib
import threading
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

from msgspec.structs import replace

from tests.chaos.plan import Plan
from towline._jobs import transitions
from towline._jobs.policy import Policy
from towline._jobs.states import RUNNING
from towline._ops import commit_batch, control, settle, streams
from towline._ops.durable import checkpoints, messages
from towline._ops.flow import gates, overrides, rates
from towline._ops.schedules import run_time
from towline._worker.executors.threads import ThreadExecutor
from towline._worker.prefetch import Prefetch

MUTATIONS = {}


class Mutation(NamedTuple):
    plant: Callable[[], None]
    rule: str
    plan: Plan


def planter(rule, store="sqlite", **plan):
    """The function plants the mutation that it names."""

    def register(plant):
        small = {"races": False, "rounds": 3, "patience": 10} | plan
        MUTATIONS[plant.__name__] = Mutation(plant, rule, Plan(store, mutation=plant.__name__, **small))
        return plant

    return register


def mutation(rule, owner, attribute, store="sqlite", **plan):
    """The function replaces that attribute, and is given the original first. `owner` may be a module's name."""

    def register(mutant):
        @planter(rule, store, **plan)
        @wraps(mutant)
        def plant():
            target = importlib.import_module(owner) if isinstance(owner, str) else owner
            original = getattr(target, attribute)
            setattr(target, attribute, lambda *args, **options: mutant(original, *args, **options))
            if attribute == "commit_step":  # or PostgreSQL would do most completions without it
                settle.checked_completion = lambda *_: None

        return mutant

    return register


_RACES = {"races": True, "rounds": 0, "kinds": ("singles",)}


@mutation("effects_happen_once", settle, "commit_step", "postgres", **_RACES)
def no_token_check(commit_step, jobs, claim, outcome):
    """Whatever token the job has now is taken for ours."""
    [row] = yield from jobs.db.read([claim.id])
    return (yield from commit_step(jobs, replace(claim, token=row.token or claim.token), outcome))


@mutation("nothing_is_left", settle, "commit_step", patience=2, **_RACES)
def no_blocker_flag(commit_step, jobs, claim, outcome):
    """A job that had no dependants when it was claimed is completed as if it still had none."""
    if claim.watched or outcome.step:
        return (yield from commit_step(jobs, claim, outcome))
    row = yield from settle.hold(jobs, claim)
    row.watched = 0
    jobs.end_attempt(row, outcome)
    return False


@mutation("rates_hold", rates, "read", kinds=("rates",), rounds=6)
def short_memory(read, rate, records, now):
    """A rate forgets its starts after a tenth of its window."""
    return read(rate, records, now + rate._window * 9 // 10)


@mutation("rates_hold", gates.Gate, "take", kinds=("costs",), rounds=8)
def free_tokens(take, gate, job, token, cost, now, **options):
    """Every start costs 1."""
    take(gate, job, token, 1, now, **options)


@mutation("overrides_hold", overrides, "in_force", kinds=("overrides",))
def no_overrides(in_force, choices, records, now):
    """An override is stored, and never read."""


@mutation("lines_keep_their_order", transitions.Transitions, "wait", kinds=("lines",))
def lost_place(wait, jobs, row, *args):
    """A step that fails goes to the back of its line."""
    row.place = None
    wait(jobs, row, *args)


@mutation("cancels_are_final", control, "cancel", kinds=("cancels",), rounds=8)
def running_jobs_escape(cancel, jobs, chosen):
    """A cancel counts a running job, and leaves it running."""
    rows = yield from jobs.lock(chosen.ids)
    return 1 if rows[0].state == RUNNING else (yield from cancel(jobs, chosen))


@mutation("a_claim_runs_once", Prefetch, "add", kinds=("bulk",), rounds=10, bulk=800)
def prefetched_twice(add, prefetch, claims, now, *, full):
    """The first job that is claimed ahead is kept twice."""
    add(prefetch, claims + claims[:1], now, full=full)


@mutation("at_most_once_holds", Policy, "of", kinds=("risks",), patience=2)
def at_least_once(of, settings):
    """The setting is left out of the task's policy."""
    policy = of(settings)
    return replace(policy, at_most_once=False, max_attempts=2) if policy.at_most_once else policy


@mutation("checkpoints_never_change", checkpoints, "entry", kinds=("functions",))
def altered_checkpoint(entry, job, key, value):
    """What `ctx.once` saves is not what it gave."""
    return entry(job, key, replace(value, value='"other"') if key.kind == "once" else value)


@mutation("effects_happen_once", checkpoints, "read", kinds=("functions",))
def forgotten_checkpoint(read, db, job_id, step):
    """A run that follows a failure does not find the last `ctx.once`."""
    saved, [row] = (yield from read(db, job_id, step)), (yield from db.read([job_id]))
    return {key: value for key, value in saved.items() if not (row.failures and key.name == "b")}


@mutation("results_are_passed_on", checkpoints, "results", kinds=("functions",), rounds=5)
def shuffled_children(results, *args):
    """The saved outputs of a `gather` are read backwards."""
    return results(*args)[::-1]


@mutation("results_are_passed_on", "towline.celery._chords", "_values", kinds=("canvas",))
def shuffled_chord(values, *args):
    """A chord's body is given its header's results backwards."""
    return values(*args)[::-1]


@mutation("messages_arrive_once_in_order", messages, "send", kinds=("messages",), patience=2)
def no_message_keys(send, jobs, job_id, topic, value, key):
    """A message that is sent again is stored again."""
    rows = yield from jobs.lock([job_id])
    if rows[0].state == "completed":
        return False
    return (yield from send(jobs, job_id, topic, value, None))


@mutation("readers_see_what_committed", streams, "_chunks", kinds=("streams",), rounds=12)
def no_rewind(chunks, *args):
    """A reader is not told that values were withdrawn. It shows only if one reads them in time, so this takes many."""
    return (chunk for chunk in chunks(*args) if chunk.rewind_to is None)


@mutation("batch_members_get_their_own_results", commit_batch, "commit", kinds=("bulk_batches",), bulk=10)
def swapped_outputs(commit, jobs, claims, outcomes, lost):
    """Each member is given the first one's output."""
    return commit(jobs, claims, [replace(each, output=outcomes[0].output) for each in outcomes], lost)


@mutation("one_job_per_tick", run_time.Stored, "schedule", kinds=("schedules", "rates"), rounds=6)
def skipped_ticks(schedule, stored):
    """A schedule made at run time passes over every other tick."""
    if stored.position.last:
        stored.position.done = max(stored.position.done, stored.position.last + 500_000)
    return schedule(stored)


_one_thread = threading.Lock()


@mutation("the_rest_drains", ThreadExecutor, "_wake", kinds=("singles",), lasting="hang_handlers", patience=3)
def one_thread(wake, executor):
    """A worker has only one thread for its handlers."""
    if executor._sleeping or _one_thread.acquire(blocking=False):
        wake(executor)


@planter("the_rest_drains", "postgres", kinds=("singles",), lasting="lock_rows", patience=3)
def waits_for_locks():
    """A worker waits for a locked row, where it should pass over it."""
    from towline._store.postgres import Store

    Store.fragments = {**Store.fragments, "skip": Store.fragments["lock"]}
