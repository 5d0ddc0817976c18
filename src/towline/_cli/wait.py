"""`towline wait`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Final

import click

from towline._cli import ids as job_ids
from towline._cli import options, output
from towline._client.client import Client
from towline._common.errors import JobNotFound, WaitTimeout
from towline._jobs.job import JobFailed
from towline._ops import views

#: The exit status of `enqueue --wait` when its time runs out.
TIMED_OUT: Final = 3


@click.command()
@job_ids.several(required=True)
@click.option("--timeout", type=options.DURATION, help="Wait no longer than this, for all of them together.")
@options.pass_existing_client
def wait(client: Client, ids: Sequence[int], timeout: float | None) -> None:
    """Wait for jobs to finish, and print their outputs.

    Each is one line of JSON, in the order given. It exits with 1 unless all of them completed. An ID of - reads ids
    from standard input.
    """
    if missing := set(ids).difference(row.id for row in client._read(views.rows, ids)):
        raise JobNotFound(min(missing))
    if until_finished(client, ids, timeout):
        click.get_current_context().exit(1)


def until_finished(client: Client, ids: Sequence[int], timeout: float | None, *, quiet: bool = False) -> int:
    """Returns 0 if all completed, `TIMED_OUT` if any is unfinished, and otherwise 1."""
    status, began = 0, time.monotonic()
    for job_id in ids:
        try:
            result = client.wait(job_id, timeout=timeout and max(timeout - (time.monotonic() - began), 0))
        except (JobFailed, JobNotFound) as error:
            output.say(f"Error: {error}", err=True)
            status = status or 1
        except WaitTimeout:
            output.say(f"Error: job {job_id} has not finished in time; `towline show {job_id}` says why", err=True)
            return TIMED_OUT
        else:
            if not quiet:
                output.print_json(result)
    return status
