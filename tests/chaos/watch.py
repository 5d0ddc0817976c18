"""The harness's own view of the store, which no proxy comes between."""

import threading
import time
from contextlib import suppress

import towline
from tests.support.waiting import until

UNFINISHED = ["blocked", "scheduled", "pending", "running", "retrying"]


class StallError(Exception):
    pass


class Watch:
    """It also renews the producers' permit while the backlog is short, so that a recovery is not timing a long one."""

    def __init__(self, site, backlog, patience):
        self._site, self._backlog, self._patience = site, backlog, patience
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._latest = (0.0, set())  # when a look began, and the unfinished jobs that it saw

    def __enter__(self):
        (self._site.directory / "permit").touch()
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._stopped.set()
        self._thread.join()

    def client(self):
        """A new one each time: it follows a failover, and does not keep SQLite's file open through a crash."""
        return towline.Client(self._site.url, notify=False)

    def completed(self):
        with self.client() as client:
            return client.stats()["completed"]

    def recovery(self, workers):
        """The seconds from now until every job that is now unfinished has finished, and every worker is back."""
        began = time.monotonic()
        self._wait(lambda: self._latest[0] > began, "the store to answer")
        _, owed = self._latest
        self.wait_for_workers(workers)
        while owed := owed & self._latest[1]:  # a slow machine is no stall, for as long as some of them finish
            self._wait(lambda owed=owed: owed - self._latest[1], "any of the unfinished jobs to finish")
        return time.monotonic() - began

    def wait_for_workers(self, seats):
        def all_live(client):
            for seat in seats:
                seat.supervise()
            return {seat.name for seat in seats} <= {each.id for each in client.workers()}

        self._ask(all_live, "every worker to be live", 120)

    def wait_for_load(self):
        self._ask(lambda client: client.stats()["completed"] > 50, "the producers' jobs to flow", 120)

    def wait_for_the_end(self):
        def ticked(client):
            return any(job.output >= now for job in client.jobs(task="tick", state="completed", limit=1))

        now = time.time()
        self._ask(ticked, "the schedule to catch up", 120)
        self._ask(lambda client: not any(map(client.stats().__getitem__, UNFINISHED)), "every job to finish")

    def _ask(self, question, what, patience=None):
        def answer():
            time.sleep(0.1)
            with suppress(towline.StoreError):
                return question(client)

        with self.client() as client:
            self._wait(answer, what, patience)

    def _wait(self, predicate, what, patience=None):
        try:
            until(predicate, patience or self._patience, what=what)
        except AssertionError as error:
            raise StallError(f"{str(error).splitlines()[0]}; unfinished: {sorted(self._latest[1])[:10]}") from None

    def _follow(self):
        while not self._stopped.wait(0.4):
            began = time.monotonic()
            with suppress(towline.StoreError), self.client() as client:
                self._latest = began, {job.id for job in client.jobs(state=UNFINISHED)}
            if len(self._latest[1]) < self._backlog:
                (self._site.directory / "permit").touch()
