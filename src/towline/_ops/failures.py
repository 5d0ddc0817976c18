"""Dead and retrying jobs, grouped by what went wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Final, NamedTuple

from towline._common import clock
from towline._db.contract import Op
from towline._jobs.events import read_entry
from towline._jobs.job_error import JobError, cause_of, read_error
from towline._jobs.row import Row
from towline._jobs.states import DEAD, RETRYING
from towline._store.contract import StoreTransaction
from towline._store.values import Filter

#: The messages of this many jobs in each state are read, newest first. Older ones are grouped by task and type alone.
EXAMINED: Final = 50_000
#: The most groups that the messages of one task and error type are split into.
_CAUSES: Final = 10
_PAGE: Final = 500


class Group(NamedTuple):
    state: str
    task: str
    error_type: str
    #: What their messages share. None is any message, so such a group overlaps the others of its task and type.
    cause: str | None
    jobs: int
    oldest: int  # the lowest id that was counted
    newest: int
    at: int  # when they were counted


class Failures(NamedTuple):
    totals: dict[str, int]  # by state
    groups: list[Group]  # largest first


def totals(db: StoreTransaction) -> Op[dict[str, int]]:
    kinds = yield from db.failures()
    return {state: sum(jobs for its_state, _, _, jobs, _ in kinds if its_state == state) for state in (DEAD, RETRYING)}


def grouped(db: StoreTransaction) -> Op[Failures]:
    found = Failures({}, [])
    ids: dict[tuple[str, str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))

    def note(row: Row) -> None:
        ids[row.state, row.task, row.error_type or ""][cause_of(read_error(row.error))].append(row.id)

    partial = set()
    for state in (DEAD, RETRYING):
        if not (yield from _visit(db, Filter([state]), None, 0, note, EXAMINED)):
            partial.add(state)
    kinds = {kind: (sum(map(len, some.values())), max(each[0] for each in some.values())) for kind, some in ids.items()}
    if partial:
        kinds |= {each[:3]: each[3:] for each in (yield from db.failures()) if each[0] in partial}
    at = yield from db.now()
    for kind, (jobs, newest) in kinds.items():
        causes = [Group(*kind, cause, len(some), some[-1], some[0], at) for cause, some in ids[kind].items()]
        if len(causes) > _CAUSES:  # the messages differ in a way that `cause_of` does not see
            causes = sorted((each for each in causes if each.jobs > 1), key=lambda each: -each.jobs)[:_CAUSES]
        if sum(each.jobs for each in causes) < jobs:
            causes = [*causes, Group(*kind, None, jobs, 0, newest, at)]
        found.groups.extend(causes)
        found.totals[kind[0]] = found.totals.get(kind[0], 0) + jobs
    found.groups.sort(key=lambda each: (-each.jobs, each.task, each.error_type, each.cause or ""))
    return found


def members(db: StoreTransaction, group: Group, *, failed_again: bool = False) -> Op[list[Row]]:
    """The jobs that are still in it, oldest first and without payloads. Any that failed after the count are not.

    With `failed_again`, a job that was retrying at the count stays in it through further attempts.
    """
    rows = []

    def note(row: Row) -> None:
        alike = (row.error_type or "") == group.error_type and group.cause in (None, cause_of(read_error(row.error)))
        if alike and (failed_again or _failed_at(row) <= group.at):
            row.error = None  # a traceback for each of very many would fill the memory
            rows.append(row)

    match = Filter([group.state], [group.task], error_type=group.error_type or None)
    yield from _visit(db, match, group.newest + 1, group.oldest, note)
    counted = []
    for row in reversed(rows):
        if _failed_at(row) <= group.at or (yield from _was_retrying(db, row, group.at)):
            counted.append(row)
    if 0 < group.jobs < len(counted):  # more were failing as it was counted
        counted = sorted(sorted(counted, key=_failed_at)[: group.jobs], key=lambda row: row.id)
    return counted


def _failed_at(row: Row) -> int:
    """For a job that is retrying, the nearest that its row says is when the attempt started."""
    return row.finished_at or row.started_at or 0


def _was_retrying(db: StoreTransaction, row: Row, at: int) -> Op[bool]:
    entries = map(read_entry, (yield from db.history(row.id)))
    before = [entry for entry in entries if entry.at <= at]
    return bool(before) and before[-1].step == row.step and before[-1].name in ("job.failed", "job.reaped")


def _visit(
    db: StoreTransaction, match: Filter, before: int | None, oldest: int, note: Callable[[Row], None], most: int = 2**63
) -> Op[bool]:
    """Newest first. False if it stopped after about `most` jobs."""
    for _ in range(0, most, _PAGE):
        rows = [row for row in (yield from db.page(match, before, _PAGE, payloads=False)) if row.id >= oldest]
        for row in rows:
            if row.state in (match.states or ()):  # it may have changed since the store found its id
                note(row)
        if len(rows) < _PAGE:
            return True
        before = rows[-1].id
    return False


class Example(NamedTuple):
    error: JobError | None
    at: datetime | None


def examples(db: StoreTransaction, groups: Sequence[Group]) -> Op[dict[int, Example]]:
    """By the id of each group's newest job."""
    rows = yield from db.read({group.newest for group in groups})
    return {
        row.id: Example(read_error(row.error), clock.maybe_datetime(row.finished_at or row.started_at)) for row in rows
    }
