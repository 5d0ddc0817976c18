"""The faults. Each does its damage, lasts a while, undoes it, and returns False only if it found nothing to hit."""

import signal
import time
from contextlib import ExitStack, contextmanager

from tests.chaos.tasks import LEASE


def kill_worker(fleet, chance):
    return _kill([chance.choice(fleet.workers)], chance)


def kill_producer(fleet, chance):
    return _kill([chance.choice(fleet.producers)], chance)


def stop_worker(fleet, chance):
    with _holding([chance.choice(fleet.workers)]) as [seat]:
        running = seat.process.running
        seat.process.terminate()
        seat.wait(0, -signal.SIGTERM)  # it may be too young to handle signals
        seat.start()
    return running


def freeze_worker(fleet, chance):
    with _holding([chance.choice(fleet.workers)]) as [seat]:
        running = seat.process.running
        seat.process.send_signal(signal.SIGSTOP)
        time.sleep(LEASE + chance.uniform(0.5, 3))
        seat.process.thaw()
    return running


def crash_store(fleet, chance):
    site = fleet.site
    if not hasattr(site, "server"):  # SQLite's server is every process that has the file open
        return _kill(fleet.seats, chance)
    with site.lock:
        site.crash()
        time.sleep(chance.uniform(0, 2))
        site.restart()


def fail_over(fleet, chance):
    with fleet.site.lock:
        fleet.site.crash()
        time.sleep(chance.uniform(0, 2))
        fleet.site.promote()


def cut_connections(fleet, chance):
    """Several times over, so that some cuts meet the reconnection."""
    with _holding(_some_lines(fleet, chance)) as lines:
        for _ in range(chance.randint(1, 5)):
            _each(lines, "cut")
            time.sleep(chance.uniform(0, 0.5))


def stall_connections(fleet, chance):
    """What was held back then arrives late, or never."""
    with _holding(_some_lines(fleet, chance)) as lines:
        _each(lines, "stall")
        time.sleep(chance.uniform(1, LEASE + 3))
        if chance.random() < 0.5:
            _each(lines, "cut")
        _each(lines, "resume")


def lose_commit_reply(fleet, chance):
    traps = [proxy.drop_reply(fleet.site.commit) for line in _some_lines(fleet, chance) for proxy in line.proxies]
    time.sleep(2)
    return any(trap.is_set() for trap in traps)


def drop_notifier(fleet, chance):
    with _holding([fleet.notifier]) as lines:
        _each(lines, chance.choice(["refuse", "stall"]))
        time.sleep(chance.uniform(1, 4))
        _each(lines, "resume")


def kinds(store):
    found = [kill_worker, freeze_worker, stop_worker, kill_producer, crash_store, drop_notifier]
    if store != "sqlite":
        found += [cut_connections, stall_connections, lose_commit_reply]
    return [*found, fail_over] if store == "postgres" else found


def _kill(seats, chance):
    with _holding(seats):
        killed = [seat.kill() for seat in seats]
        time.sleep(chance.uniform(0, 1))
        for seat in seats:
            seat.start()
    return any(killed)


def _some_lines(fleet, chance):
    """One worker's, which parts it from the rest, or everyone's."""
    return [seat.line for seat in chance.choice([[chance.choice(fleet.workers)], fleet.seats])]


def _each(lines, action):
    for line in lines:
        for proxy in line.proxies:
            getattr(proxy, action)()


@contextmanager
def _holding(targets):
    with ExitStack() as stack:
        for target in targets:
            stack.enter_context(target.lock)
        yield targets
