"""The options that commands share, and the client that they describe."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import click

from towline._cli import config, values
from towline._cli.config import SETTINGS, Setting, Settings
from towline._client.client import Client
from towline._common.errors import ConfigError
from towline._common.text import brief
from towline._db.address import MEMORY, parse

if TYPE_CHECKING:
    from towline._manager.plan import Plan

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
PRIORITY: Final = click.IntRange(-100, 100)


def pass_settings(*keys: str) -> Callable[[Command], Command]:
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


def pass_client(command: Command) -> Command:
    """Give a command --url and --config. It receives `client`, which may create a SQLite store."""

    @pass_settings()
    @functools.wraps(command)
    def run(settings: Settings, **arguments: Any) -> Any:
        return command(client=client(settings), **arguments)

    return run


def pass_existing_client(command: Command) -> Command:
    """Like `pass_client`, for a command that has no use for a new, empty store."""
    return pass_client(functools.wraps(command)(lambda client, **rest: command(client=existing(client), **rest)))


def application_client(settings: Settings) -> Client | None:
    """The client that Django's command passed as the context's `obj`. Only --url outranks it."""
    return None if settings.sources.get("url") == "--url" else click.get_current_context().find_object(Client)


def client(settings: Settings) -> Client:
    """The application's client, or else a new one that is closed when the command ends."""
    if given := application_client(settings):
        return given
    if settings["url"] is None:
        raise ConfigError(
            "no store was named; pass --url, set TOWLINE_URL, or put url under [store] in towline.toml, "
            "for example to sqlite:///jobs.db"
        )
    return click.get_current_context().with_resource(Client(**settings.given("store")))


def existing(client: Client) -> Client:
    """SQLite sets a store up on first use, which would make a mistyped path look like an empty queue."""
    if (file := stop_self_migrating(client)) and not os.path.exists(file):
        fix = "check the path and the working directory, or create it with `towline migrate`"
        raise ConfigError(f"there is no store at {file}; {fix}")
    return client


def stop_self_migrating(client: Client) -> str | None:
    """Keep a SQLite file, which may be the wrong one, from gaining our tables. Returns its path, if there is one."""
    address = parse(url) if (url := client._core.url) else None
    if not address or address.kind != "sqlite" or address.database == MEMORY:
        return None
    backend = client._core.backend
    backend.store = replace(backend.store, self_migrating=False)
    return address.database


def plan(settings: Settings, targets: Sequence[str]) -> Plan:
    from towline._manager.plan import Plan

    given = settings.given("worker")
    return Plan(
        targets=list(targets),
        client=settings.given("store"),
        flagged=[key for key, source in settings.sources.items() if source.startswith("--")],
        worker={key: value for key, value in given.items() if not key.startswith(("log_", "health_"))},
        log_format=given.get("log_format"),
        log_level=given.get("log_level"),
        max_jobs=settings["max_jobs"],
        max_memory=settings["max_memory"],
    )


def _flag(setting: Setting) -> Callable[[Command], Command]:
    if setting.read is values.switch:
        return click.option(f"{setting.flag}/--no-{setting.flag[2:]}", setting.key, default=None, help=setting.help)
    return click.option(
        setting.flag,
        setting.key,
        metavar=setting.metavar,
        multiple=setting.read is values.queues,
        help=setting.help + ("" if setting.default is None else f"  [default: {setting.written(setting.default)}]"),
    )
