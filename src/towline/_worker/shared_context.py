"""What the context of one job (`context.py`) and that of a batch (`batches/context.py`) have in common."""

from __future__ import annotations

import math
from datetime import datetime
from typing import TypeVar

from towline._client.core import Core
from towline._common import clock
from towline._common.errors import ConfigError, TransactionError
from towline._common.text import brief
from towline._ops.flow import corrections
from towline._tasks.flow import Rate
from towline._tasks.middleware import Middleware
from towline._tasks.registry import Resource
from towline._tasks.task import ContextBase
from towline._worker.transactions import Scope

T = TypeVar("T")


class SharedContext(ContextBase):
    __slots__ = ("_attempt", "_claim", "_costs", "_scope")

    def __init__(self, scope: Scope) -> None:
        self._scope, self._attempt, self._claim = scope, scope.attempt, scope.attempt.claims[0]
        self._costs: list[int] | None = None

    @property
    def task(self) -> str:
        """The name of this step's task."""
        return self._attempt.handler.task.name

    @property
    def worker(self) -> str:
        """The id of the worker that runs it."""
        return self._attempt.host.worker

    @property
    def meta(self) -> dict[str, str]:
        """What the jobs that it enqueues inherit."""
        raise NotImplementedError

    def now(self) -> datetime:
        """The time by the store's clock, in UTC. It makes no request, and in a sandbox it is the fake time."""
        return clock.to_datetime(self._attempt.now())

    def spent(self, rate: Rate | str, amount: float) -> None:
        """Say what this attempt really cost under one of its task's rates. It never blocks."""
        flow = self._attempt.handler.flow
        index = corrections.position(self.task, flow, rate)
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < 2**53:
            raise ConfigError(f"spent takes an amount from 0 up, not {brief(amount)}")
        costs = self._costs = self._costs or self._estimated_costs()
        before, costs[index] = costs[index], math.ceil(amount)
        if costs[index] != before:
            self._attempt.host.report_spent(self._claim, index, costs[index] - before)

    def get(self, source: Resource[T] | Middleware[T], /) -> T:
        """The value of a resource, or what a middleware's hook yielded."""
        values = self._scope.values if isinstance(source, Middleware) else self._attempt.host.resources.values
        if id(source) not in values:
            raise ConfigError(
                f"{brief(source)} is neither a resource of this worker nor a middleware whose hook has run"
            )
        value: T = values[id(source)]
        return value

    def _here(self) -> Scope:
        """The scope of the code that is running."""
        return self._scope

    def _core(self) -> Core:
        scope, host = self._here(), self._attempt.host

        def check_write() -> None:
            scope.check_abort()
            if scope.transaction and host.store.single_writer:
                raise TransactionError(
                    "this step's transaction holds SQLite's one write lock, so ctx.client would wait for it for ever; "
                    "pass that transaction as tx="
                )

        return host.client(self.meta, check_write, is_async=self._is_async)

    def _estimated_costs(self) -> list[int]:
        """What this start was charged under each of its task's rules."""
        flow = self._attempt.handler.flow
        assert flow
        return flow.costs(self._claim.args)
