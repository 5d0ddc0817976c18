"""Printing. All text passes through `text`, so none of it can steer the terminal or be taken for markup."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Final, TypeAlias

import click

from towline._common import clock
from towline._common.text import printable, span
from towline._jobs import job, wire

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress
    from rich.table import Table
    from rich.text import Text

Cell: TypeAlias = "Text | str | int | None"

STATE_STYLES: Final = {
    "blocked": "magenta",
    "scheduled": "blue",
    "pending": "cyan",
    "running": "bold cyan",
    "retrying": "yellow",
    "completed": "green",
    "dead": "bold red",
    "cancelled": "dim",
}
#: Into a pipe or a file nothing is wrapped, so that each row is one line for grep.
_UNBOUNDED: Final = 100_000


def say(line: object, *, err: bool = False) -> None:
    click.echo(_encodable(printable(str(line))), err=err)


def _encodable(words: str) -> str:
    """With escapes for what a legacy code page lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return words.encode(encoding, "backslashreplace").decode(encoding)


def print_json(value: object) -> None:
    click.echo(wire.dumps(value))


def print_json_list(values: Iterable[object]) -> None:
    """One array, written as it is read, since a listing may not fit in memory."""
    before = "[\n"
    for value in values:
        click.echo(before + wire.dumps(value), nl=False)
        before = ",\n"
    click.echo("[]" if before == "[\n" else "\n]")


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def clip(line: str, length: int) -> str:
    return line if len(line) <= length else f"{line[: length - 3]}..."


def relative(at: datetime, now: datetime) -> str:
    seconds = (at - now).total_seconds()
    words = span(abs(seconds))
    return f"in {words}" if seconds > 0 else f"{words} ago"


def stamp(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S %Z}"


def stamp_in(at: datetime, zone_name: str) -> str:
    zone: tzinfo = UTC
    with suppress(KeyError, ValueError):  # this machine may lack a zone that the worker's has
        zone = clock.zone(zone_name)
    return stamp(at.astimezone(zone))


def describe_progress(progress: job.Progress) -> str:
    total = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{total} done" + (f": {progress.note}" if progress.note else "")


def text(value: Cell, style: str = "", *, lines: bool = False) -> Text:
    from rich.text import Text

    if isinstance(value, Text):
        return value
    words = "" if value is None else f"{value:,}" if isinstance(value, int) else value
    return Text(printable(words, lines=lines), style)


def state(name: str) -> Text:
    return text(str(name), STATE_STYLES[name])


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    right: Sequence[str] = (),
    whole: Sequence[str] = (),
    header: bool = True,
) -> Table:
    """Columns named in `right` hold numbers. Neither they nor those in `whole` wrap on a narrow terminal."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, show_header=header, header_style="bold")
    for heading in headings:
        made.add_column(
            heading,
            justify="right" if heading in right else "left",
            overflow="fold",
            no_wrap=heading in right or heading in whole,
        )
    for row in rows:
        made.add_row(*map(text, row))
    return made


def console(*, err: bool = False) -> Console:
    from rich.console import Console

    made = Console(stderr=err, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNBOUNDED
    return made


def show(*parts: RenderableType) -> None:
    """With a blank line between them."""
    screen = console()
    with screen.capture() as captured:
        for index, part in enumerate(parts):
            if index:
                screen.line()
            screen.print(part)
    lines = "\n".join(line.rstrip(" ") for line in captured.get().split("\n"))
    click.echo(_encodable(lines), nl=False, color=True)


def progress() -> Progress:
    """Bars on standard error, if that is a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    columns, screen = (*Progress.get_default_columns(), MofNCompleteColumn()), console(err=True)
    screen.quiet = not sys.stderr.isatty()  # older versions of rich end even a disabled bar with a blank line
    return Progress(*columns, console=screen, transient=True, redirect_stdout=False, disable=screen.quiet)
