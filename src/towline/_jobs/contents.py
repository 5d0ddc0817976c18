"""The filters that look inside a job. No index serves them, so they are applied to rows that have been read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from towline._common.errors import InvalidJob
from towline._common.stored import read_meta, write
from towline._jobs import extra
from towline._jobs.row import Row
from towline._tasks import codec


class Contents(NamedTuple):
    """What is empty or None matches everything."""

    text: str | None = None
    args: Mapping[str, Any] | None = None  # as plain JSON
    meta: Mapping[str, str] | None = None
    origins: Sequence[str] | None = None

    def may_match(self, row: Row) -> bool:
        """As far as a row that was read without its payloads can tell."""
        if self.origins and (row.origin or row.task) not in self.origins:
            return False
        return not self.meta or self.meta.items() <= read_meta(row.meta).items()

    def matches(self, row: Row) -> bool:
        if self.text:
            stored = write(self.text)[1:-1]  # quotes and the like are escaped in JSON
            if not any(text in f"{row.args}\n{row.meta or ''}" for text in (self.text, stored)):
                return False
        if self.args and not (_has(row.args, self.args) or _has(extra.read(row.extra, row.step).first_args, self.args)):
            return False
        return self.may_match(row)


def _has(stored: str | None, wanted: Mapping[str, Any]) -> bool:
    try:
        args = codec.plain(stored or "{}")
    except InvalidJob:  # another producer wrote it
        return False
    return isinstance(args, dict) and all(name in args and _same(args[name], each) for name, each in wanted.items())


def _same(one: object, other: object) -> bool:
    """Equal as JSON values, among which true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(value, other[name]) for name, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)
