"""One release's part in a mixed fleet: a client and a worker. Both releases run this, so it uses only released API.

Each member serves the queue named after it, and both serve "default". Every job has a name of its own. Members append
to one log which names they expect and which they ran, and the test compares the two.
"""

import itertools
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import towline
from tests.support.steps import Ledger
from tests.support.stores import family

MEMBERS = ("released", "today")


class Member:
    def __init__(self, name, url, folder):
        self.name, self.url, self.folder = name, url, folder
        self.client = towline.Client(url)
        self.tasks = tasks = towline.Registry(keep=None, retry=towline.Retry(max_attempts=1))
        log = self.log

        @tasks.task
        def plain(name: str) -> str:
            log("ran", name)
            return name

        @tasks.task
        def transactional(ctx: towline.Context, name: str) -> None:
            log("ran", name)
            if family(url) == "redis":
                ctx.begin().rpush(redis_ledger(url), ctx.job_id)
            else:
                Ledger(url, create=False).write(ctx.begin(), ctx.job_id)

        @tasks.task
        def chain(name: str, queues: list[str]) -> towline.Call[str] | str:
            log("ran", f"{name}/{len(queues)}")
            return chain.bind(name, queues[1:]).using(queue=queues[0]) if queues else name

        @tasks.task
        def scatter(name: str) -> towline.Call[None]:
            log("ran", name)
            return gather.bind(name).after(*(plain.bind(f"{name}/{each}").using(queue=each) for each in MEMBERS))

        @tasks.task
        def gather(ctx: towline.Context, name: str) -> None:
            assert list(ctx.outputs(plain)) == [f"{name}/{each}" for each in MEMBERS]
            log("ran", f"{name}/gathered")

        @tasks.task(limit=towline.Limit(1))
        def limited(ctx: towline.Context, name: str) -> None:
            log("entered", name)
            ctx.progress(1, 1)  # A request to the store, so that a second job has time to overlap.
            log("ran", name)
            log("left", name)

        @tasks.task(limit=towline.Limit(1, per="producer", ordered=True))
        def ordered(name: str, producer: str) -> None:
            log("ran", name)

        @tasks.task
        def held(name: str) -> None:
            log("holding", name)
            while not self.migrated:
                time.sleep(0.02)
            log("ran", name)

        @tasks.task
        def tick(ctx: towline.Context) -> None:
            log("ticked", int(ctx.tick.timestamp()))

        tasks.every(1, tick.bind(), missed="all", overlap=True)
        self._plain, self._held, self._chain, self._scatter = plain, held, chain, scatter
        self._transactional, self._limited, self._ordered = transactional, limited, ordered

    @property
    def migrated(self):
        return (self.folder / "migrated").exists()

    def log(self, what, name):
        with (self.folder / "log").open("a") as file:
            file.write(f"{self.name} {what} {name}\n")

    def worker(self):
        return towline.Worker(self.client, self.tasks, queues=[self.name, "default"], concurrency=4, poll_interval=0.05)

    def produce(self):
        """Enqueue one round before the migration, as many as fit while it runs, and one after it."""
        if not self.migrated:
            self._enqueue(self._held.bind, f"before/{self.name}/held", self.name)
            self._round("before")
            self.log("ready", "before")
        for number in itertools.count():
            if self.migrated:
                break
            self._round(f"during{number}")
        self._round("after")
        self.log("ready", "after")

    def _round(self, phase):
        """One job of each kind for each member's worker, and for whichever of them is quicker."""
        for queue in (*MEMBERS, "default"):
            prefix = f"{phase}/{self.name}/{queue}"
            self._enqueue(self._transactional.bind, f"{prefix}/transactional", queue)
            self._enqueue(self._limited.bind, f"{prefix}/limited", queue)
            self._enqueue(lambda name: self._ordered.bind(name, self.name), f"{prefix}/ordered", queue)
            self._enqueue(
                lambda name: self._chain.bind(name, list(MEMBERS)), f"{prefix}/chain", queue, "/2", "/1", "/0"
            )
            children = [f"/{each}" for each in MEMBERS]
            self._enqueue(self._scatter.bind, f"{prefix}/fan-in", queue, "", *children, "/gathered")
            shared = f"{phase}/keyed/{queue}"  # Both members enqueue this one.
            self._enqueue(self._plain.bind, shared, queue, key=shared, key_until=timedelta(days=1))
        self.client.wait(self._enqueue(self._plain.bind, f"{phase}/{self.name}/plain", self.name), timeout=90)

    def _enqueue(self, bind, name, queue, *steps, **options):
        for step in steps or [""]:
            self.log("expects", name + step)
        return self.client.enqueue(bind(name), queue=queue, **options)


def redis_ledger(url):
    """A key in the URL's namespace, so that it is dropped with the rest."""
    return "{{{}}}:ledger".format(Ledger(url, create=False).table.removesuffix("_ledger"))


if __name__ == "__main__":
    print(f"using {towline.__file__}")
    member = Member("released", os.environ["TOWLINE_URL"], Path(sys.argv[1]))
    member.client.migrate()
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with member.worker():
        try:
            member.produce()
        except BaseException:  # Leaving the block would wait for the held job.
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        while not stopping.is_set():
            time.sleep(0.02)
