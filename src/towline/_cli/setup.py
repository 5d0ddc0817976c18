"""`towline migrate` and `towline config`."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import Any

import click

from towline._cli import options, output
from towline._cli.config import SETTINGS, Settings
from towline._client.client import Client
from towline._common.text import suggest
from towline._db import passwords
from towline._manager.scaling import Range


@click.command()
@click.option("--sql", is_flag=True, help="Print the SQL for an empty database instead, without connecting.")
@options.pass_client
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
@options.pass_settings()
def config(settings: Settings, as_json: bool) -> None:
    """Show the settings in effect, and where each came from."""
    given = {key: (settings[key], settings.sources.get(key, "default")) for key in SETTINGS}
    if client := options.application_client(settings):
        core = client._core
        store = {"url": core.backend.address.url, "notify": core.notify, "max_payload": core.max_payload}
        given |= {key: (value, "the application") for key, value in store.items()}
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    rows = []
    for key, (value, source) in given.items():
        setting = SETTINGS[key]
        shown = setting.masked(str(value) if isinstance(value, Range) else value)
        sections[setting.section][key] = {"value": shown, "source": source}
        rows.append((f"{setting.section}.{key}", setting.written(shown), source))
    if as_json:
        output.print_json(sections)
    else:
        styled = ([output.text(cell, "dim" if row[-1] == "default" else "") for cell in row] for row in rows)
        output.show(output.table(("Setting", "Value", "From"), styled, whole=["Setting"]))
    # Other programs may use the prefix, so a stray variable is not an error.
    known = {setting.variable for setting in SETTINGS.values()} | {"TOWLINE_CONFIG", passwords.VARIABLE}
    for name in sorted(os.environ.keys() - known):
        if name.startswith("TOWLINE_") and not name.startswith("TOWLINE_TEST_"):
            output.say(f"{name} is not a setting, and is ignored.{suggest(name, known)}", err=True)
