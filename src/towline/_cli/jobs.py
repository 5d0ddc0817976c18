"""`towline jobs`."""

from __future__ import annotations

from itertools import chain, islice
from typing import Any, Final

import click

from towline._cli import filters, hints, job_table, options, output
from towline._client.client import Client
from towline._ops import views

_ROWS: Final = 500  # in one table, so that a long list streams


@click.command()
@filters.filtered
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, metavar="N", help="At most this many.")
@click.option("--all", "unlimited", is_flag=True, help="However many there are.")
@options.json
@options.pass_existing_client
def jobs(client: Client, match: dict[str, Any], limit: int, unlimited: bool, as_json: bool) -> None:
    """List jobs, newest first."""
    found = client.jobs(**match, limit=None if unlimited else limit + 1)
    if not (newest := list(islice(found, 1))):
        hints.mistyped(client, match)
    wanted = chain(newest, islice(found, None if unlimited else limit - 1))
    if as_json:
        output.print_json_list(wanted)
    else:
        now, first = client._read(views.now), True
        while some := list(islice(wanted, _ROWS)):
            output.show(job_table.of(client, some, now, header=first))
            first = False
        if first:
            output.say("No jobs match." if match else "There are no jobs.")
    if next(found, None):
        output.say(f"These are the newest {limit:,}; --limit N or --all shows more.", err=True)
