"""The harness's own view of the store, which no proxy comes between."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import towline
from tests.chaos.records import TICK
from tests.support.waiting import until

UNFINISHED = ["blocked", "scheduled", "pending", "running", "retrying"]
#: A wait looks at only this many of the jobs at a time, to keep its own cost down.
_WATCHED = 50


class StallError(Exception):
    pass


class Watch:
    """It also renews the producers' permit while the backlog is short, so that a recovery is not timing a long one."""

    def __init__(self, site, backlog, patience):
        self._site, self._backlog, self._patience = site, backlog, patience
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self.permit()
        return self

    def __exit__(self, *exc_info):
        self._stopped.set()
        if self._thread.ident:
            self._thread.join()

    def start(self):
        """Not before the migration: today's client would refuse the release's schema, or migrate it."""
        self._thread.start()

    def permit(self):
        (self._site.directory / "permit").touch()

    def client(self):
        """A new one each time: it follows a failover, and does not keep SQLite's file open through a crash."""
        return towline.Client(self._site.url, notify=False)

    def completed(self):
        with self.client() as client:
            return client.stats()["completed"]

    def recovery(self, workers, held_up=()):
        """The seconds from now until every worker is back, and every unfinished job but those `held_up` is finished."""
        began, now = time.monotonic(), datetime.now(UTC)
        self.wait_for_workers(workers)
        self._drain(lambda job: job.id in held_up, created_before=now)
        return time.monotonic() - began

    def wait_for_workers(self, seats):
        def all_live(client):
            for seat in seats:
                seat.supervise()
            return {seat.name for seat in seats} <= {each.id for each in client.workers()}

        self._ask(all_live, "every worker to be live", 120)

    def wait_until_running(self, jobs):
        files = [self._site.directory / f"running-{job.id}" for job in jobs]
        self._wait(lambda: all(file.exists() for file in files), "the handlers that hang to start")

    def wait_for_load(self, *, blind=False):
        """While `blind`, nothing else permits the producers."""

        def flowing():
            if blind:
                self.permit()
            return starts.exists() and starts.read_bytes().count(b'["producer') > 20

        starts = self._site.directory / "starts"
        self._wait(flowing, "the producers' jobs to flow", 120)

    def wait_for_the_end(self, schedules):
        """Returns a time up to which every tick has been run."""

        def ticked(client):
            latest = client.jobs(task=TICK, state="completed", limit=20 * len(schedules))
            return {job.args["name"] for job in latest if job.output >= now} >= {*schedules}

        self._drain(lambda job: job.task == TICK)
        now = time.time()
        self._ask(ticked, "the schedules to catch up", 120)
        self._drain(lambda job: False, created_before=datetime.now(UTC))
        return now

    def _drain(self, excused, created_before=None):
        """A slow machine is no stall, for as long as some of the jobs finish."""

        def owed(client):
            jobs = client.jobs(state=UNFINISHED, until=created_before, limit=_WATCHED)
            return {job.id for job in jobs if not excused(job)}

        with self.client() as client:
            left = self._answer(client, owed)
            while left:
                before, deadline = left, time.monotonic() + self._patience
                while (left := self._answer(client, owed)) >= before:
                    if time.monotonic() > deadline:
                        jobs = [client.get(each) for each in sorted(before)[:10]]
                        shown = ", ".join(f"{job.id} ({job.task}, {job.state})" for job in jobs)
                        raise StallError(f"none of these jobs finished in {self._patience} s: {shown}")

    def _answer(self, client, question):
        return self._wait(lambda: self._try(client, lambda client: [question(client)]), "the store to answer", 120)[0]

    def _ask(self, question, what, patience=None):
        with self.client() as client:
            self._wait(lambda: self._try(client, question), what, patience)

    def _try(self, client, question):
        time.sleep(0.3)
        with suppress(towline.StoreError):
            return question(client)

    def _wait(self, predicate, what, patience=None):
        try:
            return until(predicate, patience or self._patience, what=what)
        except AssertionError as error:
            raise StallError(str(error).splitlines()[0]) from None

    def _follow(self):
        while not self._stopped.wait(0.35):
            with suppress(towline.StoreError), self.client() as client:
                if len(list(client.jobs(state=UNFINISHED, limit=self._backlog))) < self._backlog:
                    self.permit()
