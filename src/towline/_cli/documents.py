"""JSON that people hand us: one value on the command line, or many in a file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, Final

from towline._common.errors import InvalidJob
from towline._common.text import brief

_SPACE: Final = re.compile(r"[ \t\n\r]*")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {brief(key)} appears twice")
        found[key] = value
    return found


_DECODER: Final = json.JSONDecoder(object_pairs_hook=_unique)


def value(text: str, example: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        reason = _reason(error, 1)
        raise InvalidJob(
            f"{brief(text)} is not valid JSON ({reason}); quote it for the shell, as in {example}"
        ) from None


def records(text: str, name: str) -> Iterator[tuple[str, Any]]:
    """Each value of JSON Lines, or each item of one JSON array, after the words that say where it starts."""
    at = _skip(text, 0)
    in_array = text.startswith("[", at)
    if in_array:
        at = _skip(text, at + 1)
    line, counted, index = 1, 0, 0
    where = name
    while at < len(text) and not (in_array and text[at] == "]"):
        line, counted, index = line + text.count("\n", counted, at), at, index + 1
        where = f"{name}, line {line}" + (f", item {index}" if in_array else "")
        try:
            record, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InvalidJob(f"{where}: not valid JSON ({_reason(error, line)})") from None
        yield where, record
        at = _skip(text, at)
        if in_array and text.startswith(",", at):
            at = _skip(text, at + 1)
        elif in_array and at < len(text) and text[at] != "]":
            raise InvalidJob(f"{where}: a comma or the array's closing ] must follow it")
    if in_array and at == len(text):
        raise InvalidJob(f"{where}: the array is never closed, so the file may have been cut short")
    if in_array and (rest := _skip(text, at + 1)) < len(text):
        line += text.count("\n", counted, rest)
        raise InvalidJob(f"{name}, line {line}: something follows the array; give one array, or one object a line")


def _skip(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at


def _reason(error: Exception, line: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        place = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}, column {error.colno}"
        return f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at')} at {place}"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error).partition(";")[0]
