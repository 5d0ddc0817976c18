"""The release's workers and clients run beside today's on one store: before, during and after today's migration.

Today's code refuses a schema older than its own. So once there is a new migration, its member joins only after it.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import towline
from tests.release.member import MEMBERS, Member, redis_ledger
from tests.release.stored import dumps
from tests.release.test_migrations import migrate, next_release
from tests.support import released
from tests.support.processes import Process
from tests.support.steps import Ledger
from tests.support.stores import connect, family, query
from tests.support.waiting import until


class Fleet:
    def __init__(self, release, url, folder):
        self.release, self.url, self.folder = release, url, folder
        (folder / "log").touch()
        if family(url) != "redis":
            Ledger(url)

    def upgrade(self, *, same_schema):
        with ExitStack() as stack:
            old = stack.enter_context(
                Process("-m", "tests.release.member", self.folder, url=self.url, env=released.environment(self.release))
            )
            old.wait_for_log(f"using {self.release}")
            today = Member("today", self.url, self.folder)
            stack.enter_context(today.client)
            producers = []

            def join():
                stack.enter_context(today.worker())
                producers.append(stack.enter_context(ThreadPoolExecutor(1)).submit(today.produce))
                stack.callback((self.folder / "migrated").touch)  # or a failure would leave the producer running

            def wait(predicate):
                def check():
                    assert old.running and "Traceback" not in old.output, f"the release failed:\n{old.output}"
                    for producer in producers:
                        if producer.done():
                            producer.result()
                    return predicate()

                until(check, 120)

            def wait_for_both(what):
                wait(lambda: len({member for member, _ in self.logged(what)}) == 1 + len(producers))

            wait_for_both("holding")
            if same_schema:
                join()
            wait_for_both("holding")
            wait_for_both("ready")
            wait(lambda: self.logged("ticked"))
            migrate(self.url)
            (self.folder / "migrated").touch()
            if not same_schema:
                join()
            wait(lambda: {(member, "after") for member in MEMBERS} <= set(self.logged("ready")))
            ticks = len(self.logged("ticked"))
            wait(lambda: len(self.logged("ticked")) > ticks)
            unfinished = ["scheduled", "blocked", "pending", "running", "retrying"]
            wait(lambda: all(job.task == "tick" for job in today.client.jobs(state=unfinished)))
            old.terminate()
            assert old.wait() == 0
        with towline.Client(self.url) as client:  # for the last ticks
            towline.Worker(client, today.tasks).run(burst=True)

    def logged(self, *kinds):
        """Each line of these kinds, as the member that wrote it and the name in it."""
        lines = (line.split() for line in (self.folder / "log").read_text().split("\n")[:-1])
        return [(member, name) for member, kind, name in lines if kind in kinds]

    def names(self, *kinds):
        return [name for _, name in self.logged(*kinds)]

    def check(self):
        ran = Counter(self.names("ran"))
        assert not [name for name, count in ran.items() if count > 1], "some jobs ran twice"
        assert set(ran) == set(self.names("expects")), "some jobs did not run"
        assert {member for member, _ in self.logged("ran")} == set(MEMBERS)

        with towline.Client(self.url) as client:
            jobs = [job for job in client.jobs() if job.task != "tick"]
        assert {(job.state, job.attempt) for job in jobs} == {("completed", 1)}
        assert self.ledger() == sorted(job.id for job in jobs if job.task == "transactional")

        turns = self.names("entered", "left")
        assert turns[::2] == turns[1::2], "two jobs overlapped under a limit of one"
        for member in MEMBERS:
            expected, found = (
                [name for name in self.names(kind) if name.endswith("/ordered") and name.split("/")[1] == member]
                for kind in ("expects", "ran")
            )
            assert found == expected, "ordered jobs ran out of order"

        ticks = sorted(map(int, self.names("ticked")))
        assert ticks == list(range(ticks[0], ticks[-1] + 1)), "a tick was lost or ran twice"

    def ledger(self):
        if family(self.url) != "redis":
            return Ledger(self.url, create=False).entries()
        with closing(connect(self.url)) as redis:
            return sorted(map(int, redis.lrange(redis_ledger(self.url), 0, -1)))


@pytest.fixture
def fleet(release, url, tmp_path):
    return Fleet(release, url, tmp_path)


def test_every_job_finishes_once(fleet):
    fleet.upgrade(same_schema=dumps.VERSIONS[-1] == released.SCHEMA_VERSION)
    fleet.check()


@pytest.mark.stores("postgres")
def test_every_job_finishes_once_through_a_made_up_migration(fleet, url):
    with next_release(url):
        fleet.upgrade(same_schema=False)
        fleet.check()
    assert query(url, f"SELECT made_up FROM {dumps.namespace(url)}_jobs")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (
            "CREATE TRIGGER refuse BEFORE INSERT ON {jobs} WHEN NEW.args LIKE '%after/released/%' "
            "BEGIN SELECT RAISE(ABORT, 'refused'); END",
            "the release failed",
        ),
        ("UPDATE {jobs} SET state = 'pending' WHERE state = 'completed' AND task = 'plain'", "ran twice"),
        ("DELETE FROM {jobs} WHERE state = 'pending' AND task = 'transactional'", "did not run"),
    ],
    ids=["breaks the release", "repeats jobs", "loses jobs"],
)
def test_a_harmful_migration_is_caught(fleet, url, step, complaint):
    with next_release(url, [step]), pytest.raises(AssertionError, match=complaint):
        fleet.upgrade(same_schema=False)
        fleet.check()
