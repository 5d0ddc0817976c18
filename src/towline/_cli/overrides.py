"""`towline override` and `towline overrides`."""

from __future__ import annotations

from datetime import datetime

import click

from towline._cli import documents, options, output, values
from towline._client.client import Client
from towline._common import clock
from towline._common.stored import write
from towline._ops import views


@click.command()
@options.json
@options.pass_existing_client
def overrides(client: Client, as_json: bool) -> None:
    """List the overrides of limits and rates."""
    found = client.overrides()
    if as_json:
        return output.print_json_list(found)
    if not found:
        return output.say("There are no overrides. Set one with `towline override NAME COUNT`.")
    now = client._read(views.now)
    rows = [
        (
            each.name,
            "(all)" if each.value is None else output.clip(write(each.value), 60),
            f"{each.count:,}" if each.count else "paused",
            output.relative(each.until, now) if each.until else "when removed",
        )
        for each in found
    ]
    output.show(output.table(("Limit or rate", "For", "Count", "Ends"), rows, right=["Count"]))


@click.command()
@click.argument("name")
@click.argument("count", type=click.IntRange(0, 2**53), metavar="[COUNT]", required=False)
@click.option("--value", metavar="JSON", help="""Only for this value of the rule's `per`, as in 42 or '"acme"'.""")
@click.option("--for", "lasting", type=options.DURATION, help="End it after this long: 90, 15m, 2h.")
@click.option("--until", type=options.Value("time", values.moment), help="Or at this time.")
@click.option("--remove", is_flag=True, help="Go back to the count in the code.")
@options.pass_existing_client
def override(
    client: Client,
    name: str,
    count: int | None,
    value: str | None,
    lasting: float | None,
    until: datetime | None,
    remove: bool,
) -> None:
    """Change the count of a limit or rate without a deploy.

    NAME is the rule's group, or a task that has only one rule. A COUNT of 0 pauses.
    """
    if remove == (count is not None):
        raise click.UsageError("Give either a COUNT or --remove.")
    if remove + (lasting is not None) + (until is not None) > 1:
        raise click.UsageError("Give only one of --for, --until and --remove.")
    now = client._read(views.now)
    if lasting is not None:
        until = clock.maybe_datetime(clock.instant(now, "now") + clock.micros(lasting))
    if until and until <= now:
        raise click.UsageError("The override would already have ended; give a later time.")
    only = None if value is None else documents.value(value, """'"acme"'""")
    if value is not None and only is None:
        raise click.UsageError("--value cannot be null. To override every value, leave it out.")
    client.override(name, count, value=only, until=until)
    what = name if value is None else f"{name} for {value}"
    ends = f" It ends {output.relative(until, now)}." if until else ""
    output.say(f"{what} has no override now." if remove else f"The count of {what} is now {count:,}.{ends}")
