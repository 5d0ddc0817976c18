"""What a burst asks the store once it has nothing to start: whether to wait, and why jobs are left."""

from __future__ import annotations

from collections.abc import Mapping

from towline._common.errors import StoreError
from towline._common.text import suggest
from towline._ops.backlog import LANES_IN_A_PAGE
from towline._store.contract import PAUSED
from towline._worker import logs
from towline._worker.config import Config
from towline._worker.dispatcher import Dispatcher
from towline._worker.handlers import Handler


class Burst:
    def __init__(self, config: Config, dispatcher: Dispatcher, handlers: Mapping[str, Handler]) -> None:
        self._config, self._dispatcher, self._handlers = config, dispatcher, handlers

    async def must_wait(self) -> bool:
        """Whether jobs that it could run are held up by a limit or a rate, or are running on other workers."""
        return await self._jobs_are_held_up() or await self._others_are_running()

    async def why_children_left_jobs(self) -> str | None:
        """A worker stops claiming what no child can run, and a burst would take that for having finished."""
        processes = self._dispatcher.slots.processes
        if processes and (why := processes.problem) and await self._may_have_pending(list(processes.fingerprints)):
            return why
        return None

    async def log_unknown_tasks(self) -> None:
        """A burst that ends with nothing done is most often a misspelt task."""
        heads, _ = await self._dispatcher.background.transact(lambda db: db.lane_heads_page("", LANES_IN_A_PAGE))
        for task in sorted({head.task for head in heads if self._serves(head.queue)} - self._handlers.keys())[:5]:
            hint = suggest(task, self._handlers)
            logs.logger.info("jobs of the task %r are pending, but this worker does not know it.%s", task, hint)

    async def _jobs_are_held_up(self) -> bool:
        """Timers are the whole store's, and may outlast their jobs, so it also looks for a job of its own."""
        if not self._dispatcher.pacing.jobs_held_up:
            return False
        return await self._may_have_pending([name for name, handler in self._handlers.items() if handler.flow])

    async def _may_have_pending(self, tasks: list[str]) -> bool:
        try:
            lanes, paused = await self._dispatcher.background.transact(
                lambda db: db.together(db.lane_heads(tasks), db.records(PAUSED))
            )
        except StoreError:
            return True
        return any(self._serves(head.queue) and head.queue not in paused for head in lanes)

    async def _others_are_running(self) -> bool:
        try:
            groups = await self._dispatcher.background.transact(lambda db: db.running_groups())
        except StoreError:
            return True
        return self._config.reap and any(each.task in self._handlers and self._serves(each.queue) for each in groups)

    def _serves(self, queue: str) -> bool:
        return self._config.queues is None or queue in self._config.queues
