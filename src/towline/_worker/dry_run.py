"""Running a job's step in the foreground, and storing nothing. This is `towline run`.

The attempt has no claim: its token is one that no job has, so that any write which checks it is refused. A `def`
handler runs in the calling thread, whatever its task's `process`, so that a debugger and Ctrl-C reach it.
"""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from msgspec.structs import replace

from towline._client.backend import Backend
from towline._client.core import Core
from towline._client.dry_run import DroppedWrites, DryCore
from towline._db.runner import adrive, drive
from towline._jobs.job import Progress
from towline._jobs.row import CLAIM_COLUMNS, Claim, Row
from towline._jobs.states import WAITING
from towline._worker import logs
from towline._worker.attempt import Attempt, Control, Result
from towline._worker.config import Config
from towline._worker.execute import execute
from towline._worker.handlers import Handler
from towline._worker.host import Host
from towline._worker.resources import Resources

_NO_TOKEN: Final = -1


@dataclass(kw_only=True)
class _DryHost(Host):
    dry_run: bool = True
    dropped: DroppedWrites = field(default_factory=DroppedWrites)
    _core_class: type[Core] = DryCore

    def client(self, inherited: dict[str, str], check_write: Callable[[], None], *, is_async: bool) -> Core:
        core = super().client(inherited, check_write, is_async=is_async)
        assert isinstance(core, DryCore)
        core.dropped = self.dropped
        return core


def run(
    config: Config,
    checked: Backend,
    handler: Handler,
    row: Row,
    now: int,
    on_progress: Callable[[Progress], None],
    on_end: Callable[[Result, DroppedWrites], None],
) -> Result:
    """`on_end` is called once all is rolled back, while the resources are still open for a debugger to use."""
    backend = checked.twin()
    backend.schema = checked.schema
    host = _DryHost(
        backend=backend,
        worker="towline-run",
        concurrency=config.concurrency,
        resources=Resources(),
        report_progress=lambda claim, report: on_progress(report),
        report_spent=lambda *report: None,
        report_emitted=lambda emissions: None,
        max_payload=config.client.max_payload,
        meta=config.client.meta,
        listeners=(),
    )
    attempt = Attempt((_claim(row, now),), handler, host, Control(), time.monotonic())
    opened, ended = asyncio.Event(), asyncio.Event()

    async def hold_resources() -> None:  # one task opens and closes them, as in a worker
        try:
            await host.resources.open(config.registries)
            opened.set()
            await ended.wait()
        finally:
            await host.close(config.timings.close_resources)
            await backend.aclose()

    logs.stamp_records()
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        holding = loop.create_task(hold_resources())
        runner.run(asyncio.wait([holding, loop.create_task(opened.wait())], return_when=asyncio.FIRST_COMPLETED))
        if holding.done():
            holding.result()
        try:
            context = contextvars.copy_context()
            if handler.task._is_async:
                result = runner.run(adrive(execute(attempt)), context=context)
            else:
                result = context.run(drive, execute(attempt))
            on_end(result, host.dropped)
        finally:
            ended.set()
            loop.run_until_complete(holding)
    return result


def _claim(row: Row, now: int) -> Claim:
    """A job that waits gets its next attempt's number, and any other its latest."""
    attempt = row.failures + row.crashes + 1 if row.state in WAITING else max(row.attempt, 1)
    row = replace(row, token=_NO_TOKEN, attempt=attempt, started_at=now)
    return Claim(*(getattr(row, name) for name in CLAIM_COLUMNS))
