"""What a batch's handler is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, NoReturn

from towline._common.stored import read_meta
from towline._common.text import no_attribute
from towline._worker.shared_context import Awaiting, Blocking, SharedContext
from towline._worker.transactions import Scope

#: For what only one job's context has: what to use here.
_INSTEAD: Final = {
    **{name: f"ctx.items[i].{name}" for name in ("job_id", "attempt", "idempotency_key")},
    **dict.fromkeys(
        ("once", "run", "gather", "sleep", "receive", "emit", "progress", "outputs", "blockers"),
        "an ordinary task, which an item can continue with by returning its call",
    ),
}


@dataclass(frozen=True, slots=True)
class BatchItem:
    """The job behind one item of a batch. Its fields mean what they do on `Context`."""

    job_id: int
    attempt: int
    meta: dict[str, str]
    idempotency_key: str


class _BatchContext(SharedContext):
    __slots__ = ("_items",)
    _is_batch = True

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._items: tuple[BatchItem, ...] = ()

    @property
    def items(self) -> tuple[BatchItem, ...]:
        """The job behind each item that the handler was given, in the same order."""
        attempt = self._attempt
        self._items = self._items or tuple(
            BatchItem(claim.id, claim.attempt, read_meta(claim.meta), attempt.idempotency_key(claim))
            for claim in attempt.claims
        )
        return self._items

    @property
    def meta(self) -> dict[str, str]:
        """The entries that all the members' `meta` have in common, which the jobs that it enqueues inherit."""
        first, *others = map(read_meta, {claim.meta for claim in self._attempt.claims})
        return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute(self, name, _INSTEAD)

    def _estimated_costs(self) -> list[int]:
        flow = self._attempt.handler.flow
        assert flow
        if self._attempt.is_repeat:  # the batch's start paid for its first call only
            return [0] * len(flow.rules)
        by_rule = zip(*(flow.costs(claim.args) for claim in self._attempt.claims), strict=True)
        rules = zip(flow.rules.values(), by_rule, strict=True)
        return [sum(costs) if getattr(rule, "cost", None) else 1 for rule, costs in rules]


class BatchContext(_BatchContext, Blocking):
    """The context of a `def` handler under `@tasks.batch`. `begin` commits with every member's outcome."""

    __slots__ = ()


class AsyncBatchContext(_BatchContext, Awaiting):
    """The context of an `async def` handler under `@tasks.batch`: `BatchContext`, with whatever waits awaited."""

    __slots__ = ()
