"""The options that commands share, and the client that they describe."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final, TypeAlias

import click

from towline._cli import config, values
from towline._cli.config import SETTINGS, Setting, Settings
from towline._client.client import Client
from towline._common.errors import ConfigError
from towline._common.text import brief
from towline._db.address import MEMORY, parse

Command: TypeAlias = Callable[..., Any]

json: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Value(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """One of the readers in `values`, as the type of an option."""

    def __init__(self, name: str, read: values.Reader) -> None:
        self.name = name
        self.read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.read(value)
        except ValueError as error:
            self.fail(f"it {error}, not {brief(value)}", param, ctx)


DURATION: Final = Value("time", values.duration)


def configured(*keys: str) -> Callable[[Command], Command]:
    """Give a command --url, --config and a flag for each of these settings. It receives them all as `settings`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config_path: str | None, **arguments: Any) -> Any:
            flags = {key: arguments.pop(key) for key in ("url", *keys)}
            return command(settings=config.load(flags, config_path), **arguments)

        click.option("--config", "config_path", metavar="FILE", help="Read this in place of towline.toml.")(run)
        for key in ("url", *reversed(keys)):
            _flag(SETTINGS[key])(run)
        return run

    return decorate


def connected(command: Command) -> Command:
    """Give a command --url and --config. It receives `client`, on a store that exists already."""
    return _with_client(command, existing_client)


def creating(command: Command) -> Command:
    """Like `connected`, for a command that has a use for a new, empty store."""
    return _with_client(command, client)


def _with_client(command: Command, make: Callable[[Settings], Client]) -> Command:
    @configured()
    @functools.wraps(command)
    def run(settings: Settings, **arguments: Any) -> Any:
        return command(client=make(settings), **arguments)

    return run


def lent_client(settings: Settings) -> Client | None:
    """The one that a host, such as Django, passed as the context's `obj`. Only --url outranks it."""
    lent = click.get_current_context().find_object(Client)
    return None if settings.sources.get("url") == "--url" else lent


def client(settings: Settings) -> Client:
    """One that we make is closed when the command ends."""
    if lent := lent_client(settings):
        return lent
    if settings["url"] is None:
        raise ConfigError(
            "no store was named; pass --url, set TOWLINE_URL, or put url under [store] in towline.toml, "
            "for example to sqlite:///jobs.db"
        )
    return click.get_current_context().with_resource(Client(**settings.given("store")))


def existing_client(settings: Settings) -> Client:
    """SQLite sets a store up on first use, which would make a mistyped path look like an empty queue."""
    made = client(settings)
    if file := sqlite_file(settings):
        if not os.path.exists(file):
            raise ConfigError(
                f"there is no store at {file}; check the path and the working directory, "
                "or create it with `towline migrate`"
            )
        backend = made._core.backend
        backend.store = replace(backend.store, self_migrating=False)
    return made


def sqlite_file(settings: Settings) -> str | None:
    """The file that the settings name as the store, unless a lent client takes its place."""
    if lent_client(settings) or settings["url"] is None:
        return None
    address = parse(settings["url"])
    return address.database if address.kind == "sqlite" and address.database != MEMORY else None


def _flag(setting: Setting) -> Callable[[Command], Command]:
    if setting.read is values.switch:
        return click.option(f"{setting.flag}/--no-{setting.flag[2:]}", setting.key, default=None, help=setting.help)
    default = f"{setting.default:g}s" if isinstance(setting.default, float) else setting.default
    return click.option(
        setting.flag,
        setting.key,
        metavar=setting.metavar,
        multiple=setting.read is values.names,
        help=setting.help + ("" if default is None else f"  [default: {default}]"),
    )
