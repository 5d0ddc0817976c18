"""`towline doctor`. Each kind of store has a module here with `settings`, and perhaps `transactions`."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import import_module
from typing import Any, Final

import click

from towline._cli import options, output
from towline._cli.config import Settings
from towline._cli.doctor.findings import Finding, ok, problem, warning
from towline._cli.doctor.fleet import coverage
from towline._cli.output import lasting
from towline._client.backend import Backend
from towline._common import clock
from towline._common.errors import SchemaError, StoreError
from towline._common.text import plural
from towline._db.contract import Mode, Op
from towline._ops import schema
from towline._ops.transactions import transact
from towline._store.contract import StoreTransaction
from towline._store.notifiers import probe

_SKEW: Final = 2.0
_WAKE_UP_TIMEOUT: Final = 5.0
_STYLES: Final = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@click.command()
@click.option(
    "--long-transaction",
    type=options.DURATION,
    default="60s",
    show_default=True,
    help="Name the transactions that have been open for longer.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
@options.json
@options.configured("notify")
def doctor(settings: Settings, long_transaction: float, strict: bool, as_json: bool) -> None:
    """Check the store's settings and the fleet.

    It exits with 1 if it finds a problem.
    """
    client = options.client(settings)
    with closing(client._core.backend.twin()) as backend:  # connected as a worker would be, whoever lent the client
        if options.sqlite_file(settings):
            backend.store.self_migrating = False  # it may be the wrong file, which must not gain our tables
        found = list(_examine(backend, long_transaction))
    levels = Counter(each.level for each in found)
    healthy = not (levels["problem"] or (strict and levels["warning"]))
    if as_json:
        output.print_json({"ok": healthy, "findings": [each._asdict() for each in found]})
    else:
        rows: list[list[output.Cell]] = []
        for each in found:
            rows.append([output.text(each.level, _STYLES[each.level]), each.check, each.message])
            if each.fix:
                rows.append([None, None, output.text(each.fix, "bold")])
        summary = f"{plural(levels['problem'], 'problem')}, {plural(levels['warning'], 'warning')}."
        table = output.table(("level", "check", ""), rows, whole=["level", "check"], header=False)
        output.show(table, output.text(summary))
    if not healthy:
        click.get_current_context().exit(1)


def _examine(backend: Backend, long_transaction: float) -> Iterator[Finding]:
    import platform
    from importlib.metadata import version

    address = backend.address

    def run(op: Callable[..., Op[Any]], *args: object) -> Any:
        # Not through the client, which would first insist on a usable schema.
        return backend.pool.run(transact(backend.store, op, *args))

    def attempt(check: str, op: Callable[..., Op[list[Finding]]], *args: object) -> list[Finding]:
        try:
            return list(run(op, *args))
        except StoreError as error:
            return [
                warning(check, f"It could not be checked: {error}", "Try as a user who may read the server's state.")
            ]

    yield ok("towline", f"Towline {version('towline')} on Python {platform.python_version()}.")
    if address.kind == "sqlite" and not os.path.exists(address.database):
        fix = "Check the path and the working directory, or create it with `towline migrate`."
        yield problem("connection", f"There is no file {address.database}.", fix)
        return
    try:
        mode, trip, skew = run(_sound)
    except StoreError as error:
        yield problem("connection", str(error), "Check the URL, and that the store is running and can be reached.")
        return
    pooled = mode is Mode.BEHIND_POOLER
    through = " through a pooler" * pooled
    yield ok("connection", f"{address}, namespace {address.namespace}, answers{through} in {trip * 1000:.1f} ms.")

    probes = import_module(f"{__name__}.{address.kind}")
    yield from attempt("server", probes.settings, backend.store)
    if hasattr(probes, "transactions"):
        yield from attempt("transactions", probes.transactions, long_transaction)
    yield _clock(skew, trip)
    yield _wake_ups(backend, pooled)
    try:
        yield ok("schema", f"Version {run(schema.check, backend.store).version}.")
    except SchemaError as error:
        message, _, fix = str(error).rpartition("; ")
        yield problem("schema", f"{message or fix}.", f"{fix[0].upper()}{fix[1:]}.")
    else:
        yield from attempt("workers", coverage)


def _sound(db: StoreTransaction) -> Op[tuple[Mode, float, float]]:
    """The kind of connection, the seconds that a request takes, and those by which the store's clock is ahead."""
    yield from db.schema()  # a store whose clock is ours would otherwise not be touched
    before = time.time()
    now = yield from db.now()
    after = time.time()
    return db.mode, after - before, now / clock.SECOND - (before + after) / 2


def _clock(skew: float, trip: float) -> Finding:
    if abs(skew) <= _SKEW + trip:
        return ok("clock", "The store's clock agrees with this machine's.")
    return warning(
        "clock",
        f"The store's clock is {lasting(abs(skew))} {'ahead of' if skew > 0 else 'behind'} this machine's. "
        "The store's decides, so a run_at worked out here is off by as much.",
        "Run NTP on both machines.",
    )


def _wake_ups(backend: Backend, pooled: bool) -> Finding:
    import asyncio

    late = "so idle workers find new jobs only when they poll."
    if backend.notify is False:
        return ok("wake-ups", "They are turned off, and workers poll.")
    if not isinstance(backend.notify, str):
        if pooled:
            fix = "Set TOWLINE_NOTIFY and your clients' notify= to a direct postgresql://, redis:// or nats:// URL."
            return warning("wake-ups", f"LISTEN does not work through a pooler, {late}", fix)
        if backend.address.kind == "mysql":
            fix = "Set TOWLINE_NOTIFY and your clients' notify= to a redis:// or nats:// URL, or to false to poll."
            return warning("wake-ups", f"This store cannot send any, {late}", fix)
    if (seconds := asyncio.run(probe(backend.notifier, _WAKE_UP_TIMEOUT))) is None:
        fix = "Check the notify URL, that its server is running, and that no pooler is in the way."
        return problem("wake-ups", f"A test wake-up did not arrive, {late}", fix)
    return ok("wake-ups", f"A test wake-up arrived in {seconds * 1000:.1f} ms.")
