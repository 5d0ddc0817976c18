"""`manage.py towline`: the whole command line, on the project's database."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from typing import Any, Final

import click
from django.core.management.base import BaseCommand, CommandError

from towline._cli import main
from towline._client.client import Client
from towline._common.errors import ConfigError
from towline._db.address import with_namespace
from towline.django import _discovery, _settings
from towline.django._client import client, core

#: Each of a server's threads would leave a Django connection open, and `doctor` must connect as workers do.
_ON_OWN_CONNECTIONS: Final = ("serve", "doctor")


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run workers, and look at or act on jobs."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: Sequence[str]) -> None:
        """From a shell, click does the parsing. Django has already acted on its own two options."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        _run(parser.parse_known_args(argv[2:])[1], standalone=True)

    def print_help(self, prog_name: str, subcommand: str) -> None:
        _run(["--help"], standalone=False)

    def handle(self, *args: str, **options: Any) -> None:
        """From `call_command`."""
        try:
            with redirect_stdout(self.stdout._out):
                status = _run(args, standalone=False)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from None
        except SystemExit as ended:
            status = ended.code
        if status:
            raise CommandError(f"towline {args[0]} failed", returncode=status)


def _run(arguments: Sequence[str], *, standalone: bool) -> Any:
    defaults = {name: {"targets": _targets} for name in ("worker", "check", "run")}
    with ExitStack() as exits:
        given = client
        if arguments and arguments[0] in _ON_OWN_CONNECTIONS:
            with suppress(ConfigError):  # Django's client raises it again, where click can print it
                given = exits.enter_context(_plain_client())
        return main.main(
            list(arguments), "manage.py towline", standalone_mode=standalone, obj=given, default_map=defaults
        )


def _plain_client() -> Client:
    address = _settings.address(find_socket=True)
    url = with_namespace(address.url, address.namespace)
    return Client(url, notify=core.notify, listeners=core.listeners, meta=core.meta, max_payload=core.max_payload)


def _targets() -> list[str]:
    if not _discovery.registries():
        raise ConfigError(
            "no tasks were found: put a towline.Registry in an installed app's jobs.py or tasks.py, "
            "or list its module in TOWLINE['MODULES']"
        )
    return ["towline.django._registries"]
