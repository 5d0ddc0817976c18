"""JSON that people hand us: one value on the command line, or many in a file."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from towline._common.errors import InvalidJob
from towline._common.text import brief

_NOT_SPACE: Final = re.compile(r"[^ \t\n\r]")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {brief(key)} appears twice")
    return found


_DECODER: Final = json.JSONDecoder(object_pairs_hook=_unique)


def value(text: str, example: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        fix = f"quote it for the shell, as in {example}"
        raise InvalidJob(f"{brief(text)} is not valid JSON ({_reason(error)}); {fix}") from None


def arguments(text: str | None) -> dict[str, Any]:
    """A call's arguments, from the command line."""
    return {} if text is None else as_object(value(text, """'{"order_id": 7}'"""), "the arguments")


def as_object(given: object, what: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InvalidJob(f'{what} must be a JSON object, such as {{"name": "value"}}, not {brief(given)}')
    return given


def records(text: str, name: str) -> Iterator[tuple[str, Any]]:
    """Each value of JSON Lines, or each item of a JSON array, after the words that say where it is."""
    text = re.sub(r",(?=\s*\]\s*\Z)", " ", text)  # people leave a comma after an array's last item
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        is_first = end == 0
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            record, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InvalidJob(f"{name}, line {line}: not valid JSON ({_reason(error)})") from None
        if not (is_first and isinstance(record, list)):
            yield f"{name}, line {line}", record
        elif rest := _NOT_SPACE.search(text, end):
            line += text.count("\n", start, rest.start())
            raise InvalidJob(f"{name}, line {line}: something follows the array; give one array, or one object a line")
        else:
            yield from ((f"{name}, item {number}", item) for number, item in enumerate(record, 1))


def _reason(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError) and error.pos == len(error.doc) > 0:
        return "it is never closed, so it may have been cut short"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error).partition(";")[0]
