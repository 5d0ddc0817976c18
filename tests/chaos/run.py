"""One run of the harness on one store."""

import time
from collections import Counter
from dataclasses import dataclass, field

from tests.chaos import effects, evidence, faults, invariants, races, storms
from tests.chaos.fleet import Fleet
from tests.chaos.invariants import Violation
from tests.chaos.sites import SITES
from tests.chaos.watch import StallError, Watch


@dataclass
class Plan:
    """Storms go on until there have been this many `faults`, completed `jobs` and `seconds`."""

    store: str
    seed: int = 1
    faults: int = 0
    jobs: int = 0
    seconds: float = 0
    overlap: tuple[int, ...] = (1, 2, 3, 4)  # the sizes that a storm may have
    backlog: int = 300  # producers pause at this many unfinished jobs
    bulk: int = 200  # the most plain jobs in one enqueue
    patience: float = 120  # a recovery that gets nowhere for this long is a stall
    mutation: str | None = None


@dataclass
class Result:
    plan: Plan
    faults: Counter = field(default_factory=Counter)
    recoveries: list[tuple[float, list[str]]] = field(default_factory=list)  # each storm's, with its faults
    violations: list[Violation] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    seconds: float = 0


def run(plan, directory):
    """`directory` is empty, and is left holding the ledger and each process's log."""
    result, began = Result(plan), time.monotonic()
    with SITES[plan.store](directory) as site:
        site.start()
        watch = Watch(site, plan.backlog, plan.patience)
        with watch.client() as client:
            client.migrate()
        effects.create(site.url)
        with Fleet(site, plan) as fleet, watch:
            try:
                _exercise(plan, fleet, watch, result)
            except StallError as stall:
                result.violations.append(Violation("work_resumes", str(stall)))
                for seat in fleet.workers:
                    seat.dump_threads()
            fleet.stop_producers()
            fleet.stop_workers()
        result.violations += [Violation("processes_survive", mishap) for mishap in fleet.mishaps]
        with watch.client() as client:
            jobs = list(client.jobs())
            found = evidence.gather(client, site, jobs)
    result.violations += invariants.check(found)
    result.counts = {
        "jobs": len(jobs),
        "steps": sum(job.step for job in jobs),
        "attempts": len(found.starts),
        "effects": len(found.effects),
        "ticks": sum(job.order == invariants.TICK for job in found.jobs),
        "full gates": sum(peak == limit for (_, limit), peak in invariants.peaks(found.spans).items()),
        **Counter(f"enqueues {order.outcome}" for order in found.orders),
    }
    result.seconds = time.monotonic() - began
    return result


def _exercise(plan, fleet, watch, result):
    for seat in fleet.workers:
        seat.start()
    watch.wait_for_workers(fleet.workers)
    with watch.client() as client:
        races.late_dependant(client, fleet.site.directory)
        if plan.store != "sqlite":  # there, an open transaction keeps every other worker out
            races.overtake(client, fleet.site.directory)

    def wants_more():
        return result.faults.total() < plan.faults or time.monotonic() < end or watch.completed() < plan.jobs

    end = time.monotonic() + plan.seconds
    if wants_more():
        for seat in fleet.producers:
            seat.start()
        watch.wait_for_load()
        for storm in storms.storms(faults.kinds(plan.store), f"{plan.seed} {plan.store}", plan.overlap):
            names = storms.unleash(storm, fleet)
            result.faults.update(names)
            _note(fleet, f"the end of {names}")
            result.recoveries.append((watch.recovery(fleet.workers), names))
            _note(fleet, f"recovered in {result.recoveries[-1][0]:.1f} s")
            if not wants_more():
                break
        fleet.stop_producers()
    watch.wait_for_the_end()


def _note(fleet, text):
    with (fleet.site.directory / "storms.log").open("a") as log:
        print(time.strftime("%F %T"), text, file=log)
