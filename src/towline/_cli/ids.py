"""Job ids on the command line, where `-` stands for those on standard input."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Final

import click

from towline._cli import documents, files, options, values
from towline._common.errors import InvalidJob
from towline._common.text import brief
from towline._jobs.states import State

_number: Final = values.whole(1)
#: A column's heading, or what `towline jobs` prints besides its rows.
_NOT_A_ROW: Final = re.compile(r'"?ids?"?,*$|id\s+state\s|no jobs match|there are no jobs', re.IGNORECASE)
_ROW: Final = re.compile(rf"([0-9]+)\s+(?:{'|'.join(State)})\s")
_THOUSANDS: Final = re.compile(r"(?<![0-9,])[0-9]{1,3}(?:,[0-9]{3})+(?!,?[0-9])")


def _one(value: object) -> int:
    if value != "-":
        return int(_number(value))
    if len(found := _from_input()) != 1:
        raise click.UsageError(f"This command takes one id, and standard input has {len(found):,}.")
    return found[0]


def _several(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> list[int] | None:
    """None if there are no arguments. That is not the same as an empty input, which must choose no job."""
    found: list[int] = []
    for word in dict.fromkeys(given):
        found += _from_input() if word == "-" else [_ID.convert(word, param, ctx)]
    return list(dict.fromkeys(found)) if given else None


_ID: Final = options.Value("id", _one)

#: The argument `job_id`.
one: Final = click.argument("job_id", metavar="ID", type=_ID)


def several(*, required: bool = False) -> Callable[[options.Command], options.Command]:
    """The argument `ids`."""
    return click.argument(
        "ids", metavar="ID..." if required else "[ID]...", nargs=-1, required=required, callback=_several
    )


def _from_input() -> list[int]:
    text, found = files.read("-"), []
    for where, given in (_in_json if text.lstrip().startswith(("[", "{")) else _in_lines)(text):
        try:
            found.append(_number(given))
        except ValueError:
            raise InvalidJob(
                f"{where}: {brief(given)} is not a job's id; give nothing but ids, or what `towline jobs` prints"
            ) from None
    return found


def _in_json(text: str) -> Iterator[tuple[str, object]]:
    for where, record in documents.records(text, files.name("-")):
        yield where, record.get("id", record) if isinstance(record, dict) else record


def _in_lines(text: str) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        where = f"{files.name('-')}, line {number}"
        if row := _ROW.match(line):
            yield where, row[1]
        elif unclear := _THOUSANDS.search(line):
            raise InvalidJob(
                f"{where}: {brief(unclear[0])} may be one id or several; use spaces between ids, not commas"
            )
        elif not _NOT_A_ROW.match(line):
            yield from ((where, word.strip('"')) for word in re.findall(r"[^\s,]+", line))
