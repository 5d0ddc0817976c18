"""`towline doctor`."""

from __future__ import annotations

import platform
from collections import Counter
from importlib.metadata import version
from typing import Final

import click

from towline._cli import options, output
from towline._cli.config import Settings
from towline._common.text import plural
from towline._ops import diagnose
from towline._store.findings import ok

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
@options.pass_settings("notify")
def doctor(settings: Settings, long_transaction: float, strict: bool, as_json: bool) -> None:
    """Check the store's settings and the fleet.

    It exits with 1 if it finds a problem.
    """
    client = options.client(settings)
    options.stop_self_migrating(client)
    backend = client._core.backend
    found = [
        ok("towline", f"Towline {version('towline')} on Python {platform.python_version()}."),
        *diagnose.examine(backend.store, backend.pool, backend.notify, backend.notifier, long_transaction),
    ]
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
