"""`towline migrate` and `towline config`."""

from __future__ import annotations

import os
from typing import Any

import click

from towline._cli import options, output
from towline._cli.config import SETTINGS, Settings, masked
from towline._client.client import Client
from towline._common.text import suggest
from towline._manager.scaling import Range


@click.command()
@click.option("--sql", is_flag=True, help="Print the SQL for an empty database instead, without connecting.")
@options.creating
def migrate(client: Client, sql: bool) -> None:
    """Create or upgrade the schema. It is safe to repeat."""
    backend = client._core.backend
    if not sql:
        client.migrate()
        output.say(f"{backend.address} is up to date, in the namespace {backend.address.namespace}.")
    elif backend.address.kind == "redis":
        raise click.ClickException("Redis has no SQL schema; it is set up on first use")
    else:
        click.echo(backend.store.script())


@click.command()
@options.json
@options.configured()
def config(settings: Settings, as_json: bool) -> None:
    """Show the settings in effect, and where each came from."""
    found = {key: (masked(key, settings[key]), settings.sources.get(key, "default")) for key in SETTINGS}
    if lent := options.lent_client(settings):
        core = lent._core
        for key, value in (
            ("url", core.backend.address.url),
            ("notify", core.notify),
            ("max_payload", core.max_payload),
        ):
            found[key] = masked(key, value), "the application"
    if as_json:
        sections: dict[str, dict[str, Any]] = {}
        for key, (value, source) in found.items():
            plain = str(value) if isinstance(value, Range) else value
            sections.setdefault(SETTINGS[key].section, {})[key] = {"value": plain, "source": source}
        output.print_json(sections)
    else:
        rows = (
            [
                output.text(cell, "dim" if source == "default" else "")
                for cell in (f"{SETTINGS[key].section}.{key}", _written(value), source)
            ]
            for key, (value, source) in found.items()
        )
        output.show(output.table(("Setting", "Value", "From"), rows, whole=["Setting"]))
    # Other programs may use the prefix, so a stray variable is not an error.
    known = {setting.variable for setting in SETTINGS.values()} | {"TOWLINE_CONFIG"}
    for name in sorted(os.environ.keys() - known):
        if name.startswith("TOWLINE_") and not name.startswith("TOWLINE_TEST_"):
            output.say(f"{name} is not a setting, and is ignored.{suggest(name, known)}", err=True)


def _written(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}s"
        case tuple() if not isinstance(value, Range):
            return ", ".join(value)
    return str(value)
