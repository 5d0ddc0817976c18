"""For `towline check`: the outputs that waiting jobs will read, and that this code could no longer decode."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from towline._client.client import Client
from towline._common.errors import InvalidJob
from towline._jobs import extra
from towline._jobs.row import Row
from towline._jobs.states import COMPLETED
from towline._ops import views
from towline._tasks.task import Task


def unreadable(client: Client, row: Row, tasks: Mapping[str, Task[..., Any]]) -> Iterator[tuple[str, str]]:
    """For each such blocker of this job, the task that it was enqueued as and what is wrong."""
    if not row.blockers:
        return
    unseen = extra.read(row.extra, row.step).follows
    cursor: int | None = -1
    while cursor is not None:
        blockers, cursor = client._read(views.blocker_rows, row.id, row.step, cursor, views.PAGE)
        for each in blockers:
            if each.state == COMPLETED and each.id not in unseen and (error := _misfit(each, tasks)):
                yield each.origin or each.task, f"its blocker, job {each.id}, has completed, but {error}"


def _misfit(blocker: Row, tasks: Mapping[str, Task[..., Any]]) -> InvalidJob | None:
    """A later step, such as a fallback, may rightly end with what only its own task declares."""
    errors = []
    for name in dict.fromkeys([blocker.origin or blocker.task, blocker.task]):
        if name not in tasks:
            return None
        try:
            tasks[name]._decode_output(blocker.output or "null")
        except InvalidJob as error:
            errors.append(error)
        else:
            return None
    return errors[0]
