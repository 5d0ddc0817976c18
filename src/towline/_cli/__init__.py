"""The command line. Each command's module is imported only when it is needed."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Final

import click

from towline._common.errors import TowlineError
from towline._common.imports import search_working_directory
from towline._common.text import brief, printable, suggest
from towline._db import passwords

#: Each command is the attribute of its own name in its module. `--help` lists them under these headings.
_GROUPS: Final = {
    "Run": {"worker": "worker", "serve": "serve", "enqueue": "enqueue", "wait": "wait", "load": "load"},
    "Look": {
        "jobs": "jobs",
        "show": "show",
        "run": "run",
        "failures": "failures",
        "stats": "overview",
        "workers": "overview",
        "schedules": "schedules",
        "overrides": "overrides",
    },
    "Act": {
        "retry": "bulk",
        "skip": "bulk",
        "cancel": "bulk",
        "delete": "bulk",
        "complete": "act",
        "send": "act",
        "pause": "act",
        "resume": "act",
    },
    "Steer": {"schedule": "schedules", "backfill": "schedules", "override": "overrides"},
    "Set up and check": {
        "migrate": "setup",
        "config": "setup",
        "check": "check",
        "doctor": "doctor",
        "celery": "celery",
    },
}
_MODULES: Final = {name: f"{__name__}.{module}" for group in _GROUPS.values() for name, module in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(_MODULES[cmd_name]), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _GROUPS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(9), each.get_short_help_str(66)) for name, each in commands.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            ctx.fail(f"No such command {brief(args[0])}.{suggest(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        ctx.call_on_close(partial(setattr, warnings, "formatwarning", warnings.formatwarning))
        warnings.formatwarning = partial(_format_warning, warnings.formatwarning)
        if os.environ.get(passwords.VARIABLE):
            search_working_directory()
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()  # here, click ends quietly on a closed pipe; at exit, Python would complain
            return result
        except TowlineError as error:
            raise click.ClickException(printable(" ".join(map(str.strip, str(error).split("\n"))))) from None
        except click.ClickException as error:
            error.message = printable(error.message, lines=True)  # type: ignore[misc,unused-ignore]
            raise


def _format_warning(usual: Callable[..., str], message: object, category: object, path: str, *rest: object) -> str:
    """Python attributes a warning about a flag or a setting to a line inside click, so leave the location out."""
    return f"Warning: {message}\n" if path == click.core.__file__ else usual(message, category, path, *rest)


@click.group("towline", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="towline", message="towline %(version)s")
def main() -> None:
    """A job queue that lives in your application's own database."""
