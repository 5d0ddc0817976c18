"""What is wrong with an installation, as `towline doctor` reports it.

The checks here suit every store. Each database adds its own in `_store/<database>/health.py`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Final

from towline._common import clock
from towline._common.errors import SchemaError, StoreError
from towline._common.text import lasting, plural
from towline._db.contract import Mode, Op, Pool
from towline._notify.contract import Notifier
from towline._notify.notifier import LocalNotifier
from towline._ops import features, fleet, schema, stranded
from towline._ops.schedules import health as schedule_health
from towline._ops.schedules import ticking
from towline._ops.transactions import transact
from towline._store.contract import PAUSED, Store, StoreTransaction
from towline._store.findings import Finding, ok, problem, warning
from towline._store.notifiers import probe

_TOLERATED_SKEW: Final = 2.0
_WAKE_UP_TIMEOUT: Final = 5.0
#: The check under which each cause of stranded jobs is reported, where that is not "workers".
_CHECKS: Final = {"unknown_task": "tasks", "unserved_queue": "tasks", "paused": "queues", "failed_blocker": "blockers"}


def examine(
    store: Store, pool: Pool, notify: str | bool | None, notifier: Notifier, long_transaction: float
) -> Iterator[Finding]:
    """Run every check. It takes a pool and not a client, because a client refuses a store whose schema is unusable."""
    address = store.address

    def run(op: Callable[..., Op[Any]], *args: object) -> Any:
        return pool.run(transact(store, op, *args))

    def attempt(check: str, op: Callable[..., Op[list[Finding]]], *args: object) -> Iterator[Finding]:
        try:
            yield from run(op, *args)
        except StoreError as error:
            yield warning(check, f"It could not be checked: {error}", "Try as a user who may read the server's state.")

    if address.kind == "sqlite" and not os.path.exists(address.database):
        fix = "Check the path and the working directory, or create it with `towline migrate`."
        yield problem("connection", f"There is no file {address.database}.", fix)
        return
    try:
        mode, trip, skew = run(_ping)
    except StoreError as error:
        yield problem("connection", str(error), "Check the URL, and that the store is running and can be reached.")
        return
    pooled = mode is Mode.BEHIND_POOLER
    through = " through a pooler" * pooled
    yield ok("connection", f"{address}, namespace {address.namespace}, answers{through} in {trip * 1000:.1f} ms.")

    health = import_module(f"towline._store.{address.kind}.health")
    yield from attempt("server", health.settings)
    if hasattr(health, "transactions"):
        yield from attempt("transactions", health.transactions, long_transaction)
    yield _clock(skew, trip)
    yield _wake_ups(notify, notifier, pooled)
    try:
        yield ok("schema", f"Version {run(schema.check_whole, store).version}.")
    except SchemaError as error:
        cause, fix = error.args
        yield problem("schema", f"{cause}.", f"{fix[0].upper()}{fix[1:]}.")
    else:
        yield from attempt("workers", _fleet)
        yield from attempt("schedules", _schedules)


def _fleet(db: StoreTransaction) -> Op[list[Finding]]:
    live, found = (yield from fleet.workers(db)), (yield from stranded.now(db))
    # Some installations stop their workers when there is little to do, so to have none is only a warning.
    stuck = [
        (warning if each.mild or not live else problem)(
            _CHECKS.get(each.diagnosis.cause, "workers"),
            str(each),
            each.diagnosis.fix + (f" Start with `towline show {each.example}`." if each.example else ""),
        )
        for each in found
    ]
    mentioned = {each.queue for each in found if each.diagnosis.cause == "paused"}
    paused = [
        warning("queues", f"The queue {queue} is paused.", stranded.RESUME_IT)
        for queue in sorted((yield from db.records(PAUSED)).keys() - mentioned)
    ]
    if not live:
        unsaid = all(each.diagnosis != stranded.NO_WORKER for each in found)
        return [*[warning("workers", "No worker is running.", stranded.NO_WORKER.fix)] * unsaid, *stuck, *paused]
    busy, slots = sum(worker.running for worker in live), sum(worker.concurrency for worker in live)
    fix = "Restart them with this release of Towline. Until then those features do not always hold."
    outdated = [warning("features", str(lack), fix) for lack in (yield from features.lacking(db))]
    return [
        ok("workers", f"{len(live):,} live, with {busy:,} of {plural(slots, 'slot')} busy."),
        *outdated,
        *paused,
        *(stuck or [ok("tasks", "Every pending job has a worker that can run it.")]),
    ]


def _schedules(db: StoreTransaction) -> Op[list[Finding]]:
    unticked = [warning("schedules", each.message, each.fix) for each in (yield from ticking.unticked(db))]
    return [*unticked, *(yield from schedule_health.findings(db))]


def _ping(db: StoreTransaction) -> Op[tuple[Mode, float, float]]:
    """The kind of connection, the seconds that a request takes, and those by which the store's clock is ahead."""
    yield from db.schema()  # SQLite's `now` reads our own clock, and would not open the file
    before = time.time()
    now = yield from db.now()
    after = time.time()
    return db.mode, after - before, now / clock.SECOND - (before + after) / 2


def _clock(skew: float, trip: float) -> Finding:
    if abs(skew) <= _TOLERATED_SKEW + trip:
        return ok("clock", "The store's clock agrees with this machine's.")
    return warning(
        "clock",
        f"The store's clock is {lasting(abs(skew))} {'ahead of' if skew > 0 else 'behind'} this machine's. "
        "The store's decides, so a run_at worked out here is off by as much.",
        "Run NTP on both machines.",
    )


def _wake_ups(notify: str | bool | None, notifier: Notifier, pooled: bool) -> Finding:
    import asyncio

    late = "so idle workers find new jobs only when they poll."
    if notify is False:
        return ok("wake-ups", "They are turned off, and workers poll.")
    if pooled and not isinstance(notify, str):
        fix = "Set TOWLINE_NOTIFY and your clients' notify= to a direct postgresql://, redis:// or nats:// URL."
        return warning("wake-ups", f"LISTEN does not work through a pooler, {late}", fix)
    if type(notifier) is LocalNotifier:  # it reaches only this process
        fix = "Set TOWLINE_NOTIFY and your clients' notify= to a redis:// or nats:// URL, or to false to poll."
        return warning("wake-ups", f"This store cannot send any, {late}", fix)
    if (seconds := asyncio.run(probe(notifier, _WAKE_UP_TIMEOUT))) is None:
        fix = "Check the notify URL, that its server is running, and that no pooler is in the way."
        return problem("wake-ups", f"A test wake-up did not arrive, {late}", fix)
    return ok("wake-ups", f"A test wake-up arrived in {seconds * 1000:.1f} ms.")
