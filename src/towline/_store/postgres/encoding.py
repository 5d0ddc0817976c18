"""Storing any text in a database whose encoding, such as LATIN1, has only some characters."""

from __future__ import annotations

import json
import re
from typing import Any, Final

#: SQL_ASCII keeps whatever bytes it is given.
WIDE_ENCODINGS: Final = ("UTF8", "SQL_ASCII")
#: The parameters that hold JSON. An exception's name is among them, so that recording a failure cannot fail.
JSON_PARAMETERS: Final = frozenset(
    {"args", "output", "result", "meta", "error", "error_type", "fallback", "extra", "seen", "entry", "body"}
)


def escape_json(params: dict[str, Any], encoding: str) -> dict[str, Any]:
    """Write each character that the encoding lacks as a JSON escape, which reads back as the same value."""

    def escape_character(match: re.Match[str]) -> str:
        try:
            match[0].encode(encoding.replace("WIN", "cp"))
        except (UnicodeEncodeError, LookupError):
            return json.dumps(match[0])[1:-1]
        return match[0]

    def escape(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(escape, value))
        return value and re.sub(r"[^\x00-\x7f]", escape_character, value)

    return {
        name: escape(value) if name.rpartition("each_")[2] in JSON_PARAMETERS else value
        for name, value in params.items()
    }
