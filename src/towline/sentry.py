"""Reporting failed attempts to Sentry. It needs `towline[sentry]`.

A handler's exception is reported where it is raised, so that it has its frames and the attempt's breadcrumbs. It then
gets a note, which reaches the worker in the stored traceback. The worker reports each failure that has no such note:
a timeout, a crash, or an exception in a child process that has not set Sentry up.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from towline._common.errors import Aborted, Cancel, Parked, Reschedule
from towline._db.extras import require
from towline._jobs.events import Event
from towline._tasks.middleware import Hook, Middleware
from towline._worker import ambient
from towline._worker.shared_context import SharedContext

if not TYPE_CHECKING:
    require("sentry_sdk", "sentry")

import sentry_sdk
from sentry_sdk.integrations import Integration
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.utils import event_from_exception

__all__ = ["TowlineIntegration"]

_FAILURES: Final = ("job.failed", "job.fell_back", "job.reaped", "job.dead")
_MECHANISM: Final = {"type": "towline", "handled": False}
_NOTE: Final = "Sentry event: "
#: How long a child process waits for its report to be sent. An idle child may be killed.
_FLUSH: Final = 2.0


class TowlineIntegration(Integration):
    """Give it to `sentry_sdk.init(integrations=[...])`, and every worker in the process reports its failed attempts."""

    identifier = "towline"

    @staticmethod
    def setup_once() -> None:
        """Sentry calls this."""
        for hooks in ambient.around.values():
            hooks.insert(0, Hook(Middleware(), _attempt, is_async=False))
        ambient.listeners.append(_report_the_rest)
        add_global_event_processor(_drop_log_line)


def _is_enabled() -> bool:
    return sentry_sdk.get_client().get_integration(TowlineIntegration) is not None


@contextmanager
def _job_scope(job_id: int | None, task: str | None, queue: str | None, **details: object) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        sentry_sdk.get_current_scope().clear_breadcrumbs()  # version 2 of the SDK keeps some there
        scope.set_tags({"towline.job_id": str(job_id), "towline.task": task, "towline.queue": queue})
        scope.set_context("job", {"id": job_id, "task": task, "queue": queue, **details})
        scope.add_event_processor(partial(_name_after, task))
        yield


def _name_after(task: str | None, report: Any, hint: object) -> Any:
    return {"transaction": task, **report}


@contextmanager
def _attempt(ctx: SharedContext) -> Iterator[None]:
    if not _is_enabled():
        yield
        return
    claim = ctx._claim  # of a batch, the first member's
    with _job_scope(claim.id, ctx.task, claim.queue, step=claim.step, attempt=claim.attempt, worker=ctx.worker):
        try:
            yield
        except BaseException as error:
            # An aborted attempt ends by its reason, whatever the handler raises on its way out.
            if not ctx._attempt.control.reason and _is_failure(error):
                is_expected = isinstance(error, ctx._attempt.handler.task._expected_errors)
                _note(error, None if is_expected else _report(error))
                if ctx._attempt.host.in_child and not is_expected:
                    sentry_sdk.flush(_FLUSH)
            raise


def _is_failure(error: BaseException) -> bool:
    group = BaseExceptionGroup("", [error])
    return not group.subgroup(Cancel) and group.split((Reschedule, Parked, Aborted))[1] is not None


def _report(error: BaseException) -> str | None:
    report, hint = event_from_exception(error, mechanism=dict(_MECHANISM))
    return sentry_sdk.capture_event(report, hint=hint)


def _note(error: BaseException, sent: str | None) -> None:
    with suppress(Exception):  # an exception may be frozen
        notes = [note for note in getattr(error, "__notes__", ()) if not note.startswith(_NOTE)]
        error.__notes__ = [*notes, _NOTE + (sent or "none (filtered, or reported before)")]


def _report_the_rest(event: Event) -> None:
    error = event.error
    if not (error and event.name in _FAILURES and _is_enabled()) or _NOTE in (error.traceback or ""):
        return
    with _job_scope(event.job_id, event.task, event.queue, step=event.step, attempt=event.attempt, worker=event.worker):
        sentry_sdk.capture_event(
            {
                "level": "error",
                "exception": {"values": [{"type": error.type, "value": error.message, "mechanism": dict(_MECHANISM)}]},
                # With no frames to go by, Sentry would put every task's timeouts in one issue.
                "fingerprint": ["towline", event.task or "", error.type],
                "extra": {"traceback": error.traceback} if error.traceback else {},
            }
        )


def _drop_log_line(report: Any, hint: Any) -> Any:
    """Sentry may make an event of the line that the worker logs about the same failure."""
    record = (hint or {}).get("log_record")
    is_ours = record and record.name == "towline" and getattr(record, "event", None) in _FAILURES
    return None if is_ours and _is_enabled() else report
