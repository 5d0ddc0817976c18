"""Values as SQL text.

Every MySQL driver pastes parameters into the statement, encoded and escaped as its connection is set. These literals
mean the same bytes under any character set and any `sql_mode`, so a caller's settings cannot change a job.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Final

#: The most values in one list. Past about a thousand, the planners may stop looking each one up.
LIST_LENGTH: Final = 500
#: The size that statements are kept to, far below any usual `max_allowed_packet`. One value may be larger.
STATEMENT_SIZE: Final = 500_000

# Only printable ASCII is sent between quotes, and not what SQL escapes or what libraries take for a placeholder.
_NEEDS_HEX: Final = re.compile(r"[^ -~]|['\\%?]|^$")  # MariaDB can be set to read '' as NULL


class Sql(str):
    """A parameter that is SQL already."""

    __slots__ = ()


def literal(value: str | int | None) -> str:
    if type(value) is int:
        return str(value)
    if value is None:
        return "NULL"
    if not isinstance(value, str):
        return f"{value:d}"
    if type(value) is Sql:
        return value
    return f"X'{value.encode().hex()}'" if _NEEDS_HEX.search(value) else f"'{value}'"


def listed(values: Iterable[str | int | None]) -> str:
    return f"({','.join(map(literal, values)) or 'SELECT NULL FROM DUAL WHERE FALSE'})"


def spans(sizes: Iterable[int], most: int) -> Iterator[slice]:
    """Cut a run of items with these sizes into pieces that each fit a statement."""
    start = end = total = 0
    for size in sizes:
        if end > start and (end - start == most or total + size > STATEMENT_SIZE):
            yield slice(start, end)
            start, total = end, 0
        end, total = end + 1, total + size
    if end > start:
        yield slice(start, end)
