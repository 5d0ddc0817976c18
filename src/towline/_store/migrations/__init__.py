"""The SQL databases' migrations, as frozen text: `<database>/<version>.sql`. A released one never changes.

A file starts with `-- oldest_reader: N`, the earliest schema version whose code still works after it. Each statement
follows a line of its own, which is one of:

    -- step                          These run in one transaction, with the new version's record.
    -- step outside a transaction    These run first, as CREATE INDEX CONCURRENTLY must. Nothing undoes them if a later
                                     step fails, so they must be safe to repeat.

A step builds one *part*: the first table, index or function that it names, or the one column that it adds. It is left
out if its migration introduces that part and the part is there already. That makes it safe to repeat on MySQL, where
DDL commits. An ALTER TABLE goes last, because its lock is held until the commit, and must not rewrite the table.

`{prefix}` stands for the namespace and an underscore, and `{qualifier}` for the SQL schema or database and a dot.
"""

from __future__ import annotations

import re
from importlib.resources import files
from typing import Final, NamedTuple

ALTERED_TABLE: Final = re.compile(r"ALTER TABLE {qualifier}{prefix}(\w+)(?:\s+ADD COLUMN (?:IF NOT EXISTS )?(\w+))?")


class Migration(NamedTuple):
    version: int
    oldest_reader: int
    steps: tuple[str, ...]
    steps_outside_transaction: tuple[str, ...] = ()


def parse(version: int, text: str) -> Migration:
    header, *parts = re.split(r"^-- step( outside a transaction)?$", text, flags=re.MULTILINE)
    steps = [(outside, sql.strip().removesuffix(";")) for outside, sql in zip(parts[::2], parts[1::2], strict=True)]
    return Migration(
        version,
        oldest_reader=int(header.splitlines()[0].removeprefix("-- oldest_reader:")),
        steps=tuple(sql for outside, sql in steps if not outside),
        steps_outside_transaction=tuple(sql for outside, sql in steps if outside),
    )


def part_of(step: str) -> str | None:
    """Its name without the prefix. A column's is `table.column`."""
    if (altered := ALTERED_TABLE.match(step)) and altered[2]:
        return f"{altered[1]}.{altered[2]}"
    return named[1] if (named := re.search(r"{prefix}(\w+)", step)) else None


def declared_columns(step: str) -> list[str]:
    """Those of the table that it creates, if it creates one."""
    return re.findall(r"[(,]\s*`?([a-z_]+)`? [A-Z]", step) if step.startswith("CREATE TABLE") else []


def load(database: str) -> tuple[Migration, ...]:
    """Oldest first."""
    texts = {file.name: file for file in (files(__name__) / database).iterdir() if file.name.endswith(".sql")}
    return tuple(parse(int(name.removesuffix(".sql")), texts[name].read_text("utf-8")) for name in sorted(texts))
