"""What someone saw of a job when they decided to change it. It is checked again under the job's lock."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from towline._jobs.job import WrongStep, snapshot
from towline._jobs.row import Row

#: Whether a job may be changed.
Condition: TypeAlias = Callable[[Row], bool]


class Seen(NamedTuple):
    """None matches anything."""

    states: Collection[str] | None = None
    step: int | None = None
    #: When it last started, or 0 if it never has. It tells a job that has failed again from one that has not moved.
    started_at: int | None = None

    def matches(self, row: Row) -> bool:
        return (
            (self.states is None or row.state in self.states)
            and self.step in (None, row.step)
            and self.started_at in (None, row.started_at or 0)
        )

    def check(self, row: Row) -> None:
        """`row` must have its payloads."""
        if not self.matches(row):
            raise WrongStep(f"job {row.id} {self.difference(row)}", snapshot(row))

    def difference(self, row: Row) -> str:
        """What to say of a job that does not match."""
        if self.step not in (None, row.step):
            return f"is {row.state} at step {row.step} ({row.task}), not at step {self.step}"
        if self.states is not None and row.state not in self.states:
            return f"is {row.state}, not {' or '.join(self.states)}"
        return f"has run again since, and is {row.state}"
