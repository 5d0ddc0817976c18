"""Running a job through Celery's own tracer, and doing what Celery's worker does around that."""

from __future__ import annotations

import uuid
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Final, NoReturn

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app import trace
from celery.app.task import Context as Request
from celery.exceptions import Reject, TimeLimitExceeded, WorkerLostError
from celery.utils.nodenames import default_nodename
from kombu.serialization import prepare_accept_content

from towline._common.errors import Cancel
from towline._jobs import extra
from towline._jobs.row import Row
from towline._jobs.states import DEAD
from towline._worker.context import Context
from towline.celery import _messages, _results, _sending, _store, _task_class
from towline.celery._access import Store
from towline.celery._control import stamp_ids
from towline.celery._run import TaskRun

#: The errors after which a task runs again without having asked to.
_REDELIVERED: Final = ("Reject", "TimeoutError")


class Expired(Cancel):
    pass


class Revoked(Cancel):
    pass


class Tracer:
    """One Celery task, as a worker runs it."""

    def __init__(self, store: Store, task: Any) -> None:
        self.store, self.app, self.task = store, store.app, task

    def __call__(self, ctx: Context) -> str:
        claim = ctx._claim
        try:
            request = self._request(claim.queue, claim.args)
        except Exception as error:
            self._fail_unread(TaskRun(self.store, ctx, _messages.headers_of(claim.args).id), error)
        run = TaskRun(self.store, ctx, request.get("id"))
        if not run.task_id:
            run.has_key, run.task_id = False, _made_up_id(ctx)
            request |= dict.fromkeys(("id", "root_id", "correlation_id"), run.task_id)
        elif request["retries"]:
            run.has_key = run.task_id != _made_up_id(ctx)
        earlier = ctx.error
        request["delivery_info"]["redelivered"] = bool(claim.crashes or (earlier and earlier.type in _REDELIVERED))
        with run.active():
            if not ctx._attempt.host.in_child:
                self.announce_receipt(claim.queue, claim.args)
            if request["stamped_headers"] and self.store.read(_store.is_any_revoked, stamp_ids(request["stamps"])):
                self._discard(run, Request(request), Revoked("a stamp of its has been revoked"))
            run.expires = request["expires"]
            if run.expires and not extra.has_checkpoints(claim.extra, claim.step) and self._is_past(run.expires):
                self._discard(run, Request(request), Expired(f"it expired at {run.expires}"))
            if claim.crashes and earlier and earlier.type == "ProcessDied" and not self.task.reject_on_worker_lost:
                self._fail_outside(run, Request(request), WorkerLostError(earlier.message))
            try:
                info = self._trace(run.task_id, request["args"], request["kwargs"], request).info
            except Reject as error:  # from one of the task's handlers
                info = trace.TraceInfo(states.REJECTED, error)
            return run.complete() if info is None else self._end(run, request, info.state, info.retval)

    def announce_receipt(self, queue: str, stored: str) -> None:
        if signals.task_received.receivers:
            with suppress(Exception):  # the attempt reports a message that cannot be read
                request = self._request(queue, stored)
                request |= {"name": self.task.name, "task_id": request.get("id"), "request_dict": dict(request)}
                signals.task_received.send(None, request=Request(request))

    def report_loss(self, run: TaskRun, row: Row) -> None:
        """Tell the application of a job that died where Celery could not see it: killed, or past its time limit."""
        request = Request(self._request(row.queue, row.args))
        if request.id:
            self._announce_failure(request, _results.exception_of(self.app, row))

    @cached_property
    def _accept(self) -> Collection[str] | None:
        accept: Collection[str] | None = prepare_accept_content(self.app.conf.accept_content)
        return accept

    @cached_property
    def _trace(self) -> Any:
        _task_class.watch(self.task)
        return trace.build_tracer(self.task.name, self.task, self.app.loader, hostname(), app=self.app)

    @cached_property
    def _hostname(self) -> str:
        return hostname()

    def _request(self, queue: str, stored: str) -> dict[str, Any]:
        message = _messages.decode(stored, self._accept)
        properties = message.delivery.pop("properties", {})
        task_id = message.headers.get("id")
        delivery = {"exchange": "", "routing_key": queue, "priority": None, "redelivered": False} | message.delivery
        return {
            **message.headers,
            **message.canvas,
            "task": self.task.name,
            "args": message.args,
            "kwargs": message.kwargs,
            "hostname": self._hostname,
            "is_eager": False,
            "correlation_id": task_id,
            "delivery_info": delivery,
            "properties": {"correlation_id": task_id, "priority": delivery["priority"], **properties},
        }

    def _end(self, run: TaskRun, request: dict[str, Any], state: str, error: Any) -> str:
        if state == states.IGNORED:
            own = run.writes.states.get(request["id"])
            if request["chord"] and not (run.resent or (own and own.ready) or self._is_ready(request["id"])):
                # Its chord goes on waiting, for whatever has replaced it.
                run.resent = _store.placeholder(request["id"], run.ctx._claim.queue).step
            return run.complete()
        if state == states.RETRY and run.resent:
            run.retry(error.exc if isinstance(error.exc, Exception) else error, run.resent)
        if state == states.REJECTED and error.requeue and self.task.acks_late:
            run.retry(error)
        if state == states.REJECTED:
            self._fail_outside(run, Request(request), error)
        run.fail(error)

    def _is_past(self, header: str) -> bool:
        return _sending.instant(self.app, header) < (self.store.fake_now or datetime.now(UTC))

    def _is_ready(self, task_id: str) -> bool:
        return self.task.backend.get_state(task_id) in states.READY_STATES

    def _discard(self, run: TaskRun, request: Any, why: Cancel) -> NoReturn:
        run.holding, expired = True, isinstance(why, Expired)
        reason = "expired" if expired else "revoked"
        self.task.backend.mark_as_revoked(request.id, reason, request, self._stores_errors(request))
        signals.task_revoked.send(self.task, request=request, terminated=False, signum=None, expired=expired)
        run.fail(why)

    def _fail_unread(self, run: TaskRun, error: Exception) -> NoReturn:
        """A message that cannot be read, or may not be. Its callbacks are in the part that was not read."""
        if run.task_id:
            with run.active(holding=True):
                self.task.backend.mark_as_failure(run.task_id, error)
        run.fail(error)

    def _fail_outside(self, run: TaskRun, request: Any, error: Exception) -> NoReturn:
        run.holding = True
        self._announce_failure(request, error)
        run.fail(error)

    def _announce_failure(self, request: Any, error: Exception) -> None:
        task, details = self.task, {"task_id": request.id, "args": request.args, "kwargs": request.kwargs}
        try:
            raise error
        except Exception:
            info = ExceptionInfo()
        task.backend.mark_as_failure(request.id, error, request=request, store_result=self._stores_errors(request))
        task.request_stack.push(request)
        try:
            if isinstance(error, TimeLimitExceeded):
                task.on_failure(error, request.id, request.args, request.kwargs, info)
            signals.task_failure.send(task, exception=error, traceback=error.__traceback__, einfo=info, **details)
        finally:
            task.request_stack.pop()

    def _stores_errors(self, request: Any) -> bool:
        return bool(not (request.ignore_result or self.task.ignore_result) or self.task.store_errors_even_if_ignored)


def _made_up_id(ctx: Context) -> str:
    """For a job that was enqueued by name."""
    return str(uuid.UUID(ctx._attempt.idempotency_key(ctx._claim)))


def hostname() -> str:
    name: str = default_nodename(None)
    return name


def report_loss(store: Store, ctx: Context) -> str:
    """The `on_dead` of every Celery task."""
    with TaskRun(store, ctx).active(holding=True) as run:
        for row in store.read(lambda db: db.read([ctx.args["job_id"]], payloads=True)):
            if row.state == DEAD and row.task in store.app.tasks:
                Tracer(store, store.app.tasks[row.task]).report_loss(run, row)
    return run.complete()
