"""The filters that look inside a job. No index serves them, so they are applied to rows that have been read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from towline._common.errors import InvalidJob
from towline._common.stored import read_meta, write
from towline._jobs import extra
from towline._jobs.job_error import cause_of, read_error
from towline._jobs.query import Query, patterns_for
from towline._jobs.row import Row
from towline._tasks import codec

_PATTERNS: Final = 4
#: A traceback's lines of source. They are not searched, since they may spell out errors that this job did not have.
_QUOTED_CODE: Final = r"(?m)^(?: *\| )?+ {4}.*"


class Contents(NamedTuple):
    """What is empty or None matches everything."""

    text: str | None = None
    args: Mapping[str, Any] | None = None  # as plain JSON
    meta: Mapping[str, str] | None = None
    origins: Sequence[str] | None = None
    query: Query | None = None
    key: str | None = None
    error_type: str | None = None
    cause: str | None = None  # as `cause_of` gives it

    def patterns(self) -> list[str]:
        """A few that every match has in its stored text, so that a store can pass over most other jobs."""
        values = [self.text, self.key, self.error_type, *(self.args or {}).values(), *(self.meta or {}).values()]
        if self.origins and len(self.origins) == 1:
            values += self.origins
        found = {each for value in values for each in patterns_for(value)}
        found.update(self.query.patterns if self.query else ())
        # Numbers and long words are likely to be the rarest, and a pattern without brackets is the quickest to test.
        return sorted(found, key=lambda it: (not any(map(str.isdigit, it)), "[" in it, -len(it), it))[:_PATTERNS]

    def may_match(self, row: Row) -> bool:
        """As far as a row that was read without its payloads can tell."""
        if self.origins and (row.origin or row.task) not in self.origins:
            return False
        if self.key not in (None, row.job_key) or self.error_type not in (None, row.error_type):
            return False
        if self.cause and cause_of(read_error(row.error)) != self.cause:
            return False
        return not self.meta or self.meta.items() <= read_meta(row.meta).items()

    def matches(self, row: Row) -> bool:
        if self.text:
            stored = write(self.text)[1:-1]  # quotes and the like are escaped in JSON
            if not any(text in f"{row.args}\n{row.meta or ''}" for text in (self.text, stored)):
                return False
        if self.args and not (_has(row.args, self.args) or _has(extra.read(row.extra, row.step).first_args, self.args)):
            return False
        return self.may_match(row) and (not self.query or _is_found(row, self.query))


def _is_found(row: Row, query: Query) -> bool:
    """The patterns come first, since they rule most jobs out without decoding a payload that may be large."""
    names = (row.task, row.origin, row.queue, row.worker, row.job_key)
    text = " ".join(filter(None, (" ", *names, row.meta, row.error, row.args, row.output, row.extra, " "))).lower()
    return all(re.search(each, text) for each in query.patterns[:_PATTERNS]) and query.matches(_searched(row))


def _searched(row: Row) -> list[object]:
    """What `search=` looks at. A store's `sift` must look at no less."""
    error, first_args = read_error(row.error), extra.read(row.extra, row.step).first_args
    found: list[object] = [row.origin, row.task]
    for stored in filter(None, (row.args, first_args, row.meta, row.output)):
        try:
            found.append(codec.plain(stored))
        except InvalidJob:  # another producer wrote it
            found.append(stored)
    found += row.job_key, row.queue, row.worker, error and str(error)
    if error and error.traceback:
        found.append(re.sub(_QUOTED_CODE, "", error.traceback))
    return [each for each in found if each is not None]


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
