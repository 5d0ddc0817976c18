"""`towline failures`."""

from __future__ import annotations

from typing import Final

import click

from towline._cli import options, output
from towline._client.client import Client
from towline._ops.failures import grouped

_FIELDS: Final = ("jobs", "state", "task", "error_type", "cause", "newest")


@click.command()
@options.json
@options.pass_existing_client
def failures(client: Client, as_json: bool) -> None:
    """Group dead and retrying jobs by what went wrong."""
    groups = client._read(grouped).groups
    if as_json:
        output.print_json([{name: getattr(group, name) for name in _FIELDS} for group in groups])
    elif groups:
        rows = [
            (each.jobs, output.state(each.state), each.task, each.error_type, each.cause or "(any)", str(each.newest))
            for each in groups
        ]
        headings = ("Jobs", "State", "Task", "Error", "Message", "Newest")
        output.show(output.table(headings, rows, right=["Jobs", "Newest"], whole=["State"]))
    else:
        output.say("No job is dead or retrying.")
