"""A rolling upgrade from the released commit, a rollback, and the upgrade again, all under load."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos.kinds import insist
from tests.support import released
from tests.support.processes import Process


def install_release(site):
    """Make the release's schema."""
    with Process("-m", "towline", "migrate", url=site.url, env=released.environment(released.checkout())) as process:
        assert process.wait(120) == 0, process.output


def migrate_under_load(fleet, watch, storm):
    """The release's processes run throughout, and `storm()` breaks things meanwhile."""
    for seat in fleet.seats:
        seat.released = True
        seat.start()
    watch.wait_for_load(blind=True)
    with ThreadPoolExecutor(1) as thread, watch.client() as client:
        raging = thread.submit(storm)
        for _ in range(2):
            watch.permit()
            time.sleep(0.7)
        insist(client.migrate)
    return raging.result()


def replace_fleet(fleet, watch, midway, *, released):
    """One process at a time. `midway()` is called while each release has both workers and producers."""
    first, second, third = fleet.workers
    for seat in [first, fleet.producers[0], None, second, fleet.producers[1], third]:
        if seat:
            replace(seat, watch, released=released)
        else:
            midway()


def replace(seat, watch, *, released):
    seat.process.terminate()
    seat.wait(0, -signal.SIGTERM)
    seat.released = released
    seat.start()
    if seat.role == "worker":
        watch.wait_for_workers([seat])
