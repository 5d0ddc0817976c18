"""One run of the harness on one store."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

from tests.chaos import effects, evidence, faults, invariants, lasting, new_tasks, races, storms, tally, tasks, upgrade
from tests.chaos.fleet import Fleet
from tests.chaos.invariants import Violation
from tests.chaos.plan import Plan
from tests.chaos.sites import SITES
from tests.chaos.watch import StallError, Watch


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
        with Fleet(site, plan) as fleet, Watch(site, plan.backlog, plan.patience) as watch:
            exercise = _Exercise(plan, fleet, watch, result)
            try:
                end = exercise.run()
            except StallError as stall:
                end = time.time()
                result.violations.append(Violation(exercise.owed, str(stall)))
                for seat in fleet.workers:
                    seat.dump_threads()
            fleet.stop_producers()
            fleet.stop_workers()
        result.violations += [Violation("processes_survive", mishap) for mishap in fleet.mishaps]
        with watch.client() as client:
            found = evidence.gather(client, site, exercise.schedules, fleet.old_workers, end)
    result.violations += invariants.check(found)
    result.counts = tally.counts(found, directory)
    result.seconds = time.monotonic() - began
    return result


class _Exercise:
    def __init__(self, plan, fleet, watch, result):
        self.plan, self.fleet, self.watch, self.result = plan, fleet, watch, result
        self.schedules = [tasks.CODE_SCHEDULE]
        #: The rule that a stall would break just now.
        self.owed = "work_resumes"
        self._end = time.monotonic() + plan.seconds
        self._storms = storms.storms(faults.kinds(plan.store), f"{plan.seed} {plan.store}", plan.overlap)

    def run(self):
        """Returns the time up to which the schedules have caught up."""
        plan, fleet, watch = self.plan, self.fleet, self.watch
        effects.create(fleet.site.url)
        if plan.upgrade:
            self._upgrade()
        else:
            with watch.client() as client:
                client.migrate()
            watch.start()
            for seat in fleet.workers:
                seat.start()
            watch.wait_for_workers(fleet.workers)
        self._use_new_features()
        if plan.rounds:
            self._outlast([getattr(lasting, plan.lasting)] if plan.lasting else [], self._produce_rounds)
        elif plan.faults or plan.jobs or plan.seconds:
            self._start_producers()
            watch.wait_for_load()
            self._storm_until_done()
        fleet.stop_producers()
        return watch.wait_for_the_end(self.schedules)

    def _upgrade(self):
        """With only a few faults to spend, the storms are left until it is over."""
        fleet, watch = self.fleet, self.watch
        storm = self._storm if self.plan.faults >= 10 else list
        upgrade.install_release(fleet.site)
        names = ["migrate_under_load", *upgrade.migrate_under_load(fleet, watch, storm)]
        watch.start()
        self._recover(names)
        for released in (False, True, False):
            name = "roll_back_the_fleet" if released else "upgrade_the_fleet"
            upgrade.replace_fleet(fleet, watch, lambda name=name: self._recover([name, *storm()]), released=released)

    def _use_new_features(self):
        directory = self.fleet.site.directory
        with self.watch.client() as client:
            if self.plan.races:
                races.late_dependant(client, directory)
                if self.plan.store != "sqlite":  # there, an open transaction keeps every other worker out
                    races.overtake(client, directory)
            for name in new_tasks.RUN_TIME_SCHEDULES if self.plan.has("schedules") else ():
                new_tasks.put_schedule(client, name)
                self.schedules.append(name)
        (directory / "upgraded").touch()

    def _storm_until_done(self):
        """A storm is as likely as not to have a lasting fault behind it. The first has them all."""
        kinds, chance = lasting.kinds(self.plan), random.Random(self.plan.seed)
        self._outlast(kinds, self._storm, chance)
        while self._wants_more():
            self._outlast([chance.choice(kinds)] if chance.random() < 0.5 else [], self._storm, chance)

    def _outlast(self, kinds, meanwhile, chance=None):
        with ExitStack() as stack:
            held_up = set()
            for fault in kinds:
                held_up |= stack.enter_context(fault(self.fleet, self.watch, chance))
            self.owed = "the_rest_drains" if held_up else "work_resumes"
            self._recover([*(fault.__name__ for fault in kinds), *meanwhile()], held_up)
            self.owed = "work_resumes"

    def _storm(self):
        return storms.unleash(next(self._storms), self.fleet)

    def _produce_rounds(self):
        self._start_producers()
        self.fleet.wait_for_producers()
        return []

    def _start_producers(self):
        for seat in self.fleet.producers:
            if not seat.process:
                seat.start()

    def _recover(self, names, held_up=()):
        self.result.faults.update(names)
        self._note(f"the end of {names}")
        self.result.recoveries.append((seconds := self.watch.recovery(self.fleet.workers, held_up), names))
        self._note(f"recovered in {seconds:.1f} s")

    def _wants_more(self):
        plan = self.plan
        if self.result.faults.total() < plan.faults or time.monotonic() < self._end:
            return True
        return bool(plan.jobs) and self.watch.completed() < plan.jobs

    def _note(self, text):
        with (self.fleet.site.directory / "storms.log").open("a") as log:
            print(time.strftime("%F %T"), text, file=log)
