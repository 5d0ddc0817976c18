"""The result backend: a task's state is read from its job."""

from __future__ import annotations

import base64
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Final

from celery import states
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, TimeoutError, WorkerLostError
from celery.result import GroupResult as BaseGroupResult
from celery.result import ResultSet, result_from_tuple
from celery.utils.serialization import create_exception_cls
from kombu.exceptions import EncodeError
from kombu.utils.encoding import bytes_to_str

from towline._common import clock
from towline._common.errors import InvalidJob, SchemaError, StoreError, warn
from towline._jobs.job_error import JobError, read_error
from towline._jobs.row import Row
from towline._jobs.states import CANCELLED, COMPLETED, DEAD, FINISHED
from towline._tasks import codec
from towline.celery import _chords, _internals, _messages, _settings, _store
from towline.celery._access import Store

Meta = dict[str, Any]

#: How the output of a job starts when it is more than the task's return value.
_WRAPPED: Final = f'{{"{_messages.MARK}":'
_IN_TRANSACTION: Final = (
    "waiting for a result inside transaction.atomic(): a task that was sent in that block cannot start until it "
    "commits. Wait after the block, or under ATOMIC_REQUESTS give the view @transaction.non_atomic_requests"
)


class Backend(_internals.ResultBackend):
    supports_native_join = True
    supports_autoexpire = True

    def __init__(self, app: Any, **options: Any) -> None:
        super().__init__(app, **options)
        self.thread_safe = True
        self._store: Store = app._towline

    def as_uri(self, include_password: bool = False) -> str:
        return "towline://"

    def put_task(self, task_id: str, meta: Meta) -> None:
        run, status = self._store.run, meta["status"]
        if run and run.holding and task_id == run.task_id and status == states.SUCCESS and not run.resent:
            run.output = self._output(meta, bare=not run.has_key)
            if run.has_key:
                return
        elif self._is_off():
            return
        failed = status in states.PROPAGATE_STATES
        error = JobError("BlockerFailed", "a task before it in its canvas did not succeed") if failed else None
        writes = _store.Writes(states={task_id: _store.State(self._pack(meta), status in states.READY_STATES, error)})
        if run and run.has_transaction and run.ctx._attempt.host.store.single_writer:
            run.writes.extend(writes)  # another connection would wait for that transaction for ever
        else:
            self._store.save(writes)

    def read_tasks(self, ids: Collection[str]) -> dict[str, Meta]:
        if self._is_off():
            return {each: _meta(each, states.PENDING) for each in ids}
        found = {each: self.meta_of(each, it) for each, it in self._store.read(_store.read, list(ids)).items()}
        if run := self._store.run:  # it sees what it has yet to commit
            found |= {each: self._unpack(run.writes.states[each].text) for each in run.writes.states.keys() & found}
            if run.task_id in found and run.output != _store.NO_RESULT:
                found[run.task_id] = self._success(run.task_id, run.output)
        return found

    def meta_of(self, task_id: str, found: _store.Found) -> Meta:
        row = found.row
        if row and row.state == COMPLETED and row.output and row.output != _store.NO_RESULT:
            return _about(row) | self._success(task_id, row.output)
        stored = self._unpack(found.state) if found.state else _meta(task_id, states.PENDING)
        if stored["status"] in states.READY_STATES:
            is_stale = row and row.state not in FINISHED and stored["status"] == states.FAILURE  # it has been retried
            return _meta(task_id, states.PENDING) if is_stale else stored
        if row and row.state in (DEAD, CANCELLED):
            error = read_error(row.error)
            status = states.FAILURE if row.state == DEAD else states.REVOKED
            return _meta(task_id, status, exception_of(self.app, row), error.traceback if error else None) | _about(row)
        if found.revoked and not (row or found.state):
            return _meta(task_id, states.REVOKED, TaskRevokedError("revoked"))
        return stored

    def drop_task(self, task_id: str) -> None:
        self._store.write(_store.forget, task_id)

    def put_group(self, group_id: str, result: Any) -> None:
        values = {_store.hashed(group_id): _messages.to_json(result.as_tuple())}
        self._store.write(lambda jobs: jobs.db.put(_store.GROUPS, values, self._store.lifetime))

    def read_group(self, group_id: str) -> Meta | None:
        for record in self._store.read(lambda db: db.records(_store.GROUPS, [_store.hashed(group_id)])).values():
            return {"result": result_from_tuple(_messages.from_json(record.value), self.app)}
        return None

    def drop_group(self, group_id: str) -> None:
        self._store.write(lambda jobs: jobs.db.drop(_store.GROUPS, [_store.hashed(group_id)]))

    def wait_for_pending(self, result: Any, *, callback: Any = None, propagate: bool = True, **options: Any) -> Any:
        self.finish_waiting(result, self.wait_for(result.id, **options))
        return result.maybe_throw(propagate=propagate, callback=callback)

    def wait_for(self, task_id: str, timeout: float | None = None, interval: float = 0.5, **options: Any) -> Meta:
        [(_, meta)] = self.get_many([task_id], timeout, interval, **options)
        return meta

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = 0.5,
        no_ack: bool = True,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
    ) -> Iterator[tuple[str, Meta]]:
        """Each result as it becomes ready. It looks soon at first, and then less often."""
        waiting: dict[str, object] = dict.fromkeys(task_ids, (states.PENDING, None))
        deadline, pause, looks = time.monotonic() + (math.inf if timeout is None else timeout), 0.002, 0
        call_at = time.monotonic() + (interval or 0)
        while True:
            began = time.monotonic()
            try:
                metas = self.read_tasks(waiting)
            except StoreError as error:  # the tasks outlast an outage, so the wait for them should too
                if isinstance(error, SchemaError) or not looks or began >= deadline:
                    raise
                metas = {}
            took, looks = time.monotonic() - began, looks + 1
            for task_id, meta in metas.items():
                if on_message and waiting[task_id] != (news := (meta["status"], meta["result"])):
                    waiting[task_id] = news
                    on_message(meta)
                if meta["status"] in states.READY_STATES:
                    del waiting[task_id]
                    yield task_id, meta
            if not waiting or looks == max_iterations:
                return
            if looks == 1 and timeout != 0 and self._store.client._core.open_transaction():
                warn(_IN_TRANSACTION, RuntimeWarning)
            if on_interval and (now := time.monotonic()) >= call_at:
                on_interval()  # for a chord's body, this reads every member
                call_at = time.monotonic() + max(interval or 0, (time.monotonic() - now) * 10)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError("The operation timed out.")
            time.sleep(min(max(pause, took * 2), left))  # a large group must not keep the store busy
            pause = min(pause * 1.3, interval or 0.5, 0.1)

    def apply_chord(self, header_result_args: Any, body: Any, **_: object) -> None:
        group_id, results = header_result_args
        _chords.announce(group_id, results, body)

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        """Celery calls this while it sends the header, so the chord is stored with its members."""
        _chords.start(self._store, group_id)

    def add_to_chord(self, chord_id: str, result: Any) -> None:
        _chords.add(self._store, chord_id, result)

    def on_chord_part_return(self, request: Any, state: str, result: object, **_: object) -> None:
        """A chord needs its members' results, even those that are otherwise ignored."""
        run = self._store.run
        stored = run and (
            request.id in run.writes.states or (request.id == run.task_id and run.output != _store.NO_RESULT)
        )
        if request.id and not stored:
            self.store_result(request.id, result, state, request=request)

    def _is_off(self) -> bool:
        """Eager mode needs no store."""
        return bool(self.app.conf.task_always_eager and not self._store.is_named)

    def _output(self, meta: Meta, *, bare: bool) -> str:
        """The return value alone, where the job says the rest or, if `bare`, a record does."""
        is_plain = self.serializer == "json" and (bare or not (meta["children"] or "name" in meta))
        if not is_plain or (text := _messages.to_json(meta["result"])).startswith(_WRAPPED):
            text = f"{_WRAPPED}{self._pack(meta)}}}"
        try:
            codec.check_size(text, self._store.max_payload, "the result")
        except InvalidJob as error:
            raise EncodeError(str(error)) from None
        return text

    def _success(self, task_id: str, output: str) -> Meta:
        if output.startswith(_WRAPPED):
            return self._unpack(output[len(_WRAPPED) : -1])
        return _meta(task_id, states.SUCCESS, _messages.from_json(output))

    def _pack(self, meta: Meta) -> str:
        payload = self.encode(meta)
        return bytes_to_str(payload) if self.serializer == "json" else f'"{_messages.to_text(payload)}"'

    def _unpack(self, text: str) -> Meta:
        meta: Meta = self.decode_result(base64.b64decode(text[1:-1]) if text.startswith('"') else text)
        return meta


class GroupResult(BaseGroupResult):  # type: ignore[misc]
    def maybe_throw(self, callback: Any = None, propagate: bool = True) -> None:
        """Waiting for a chord's body asks this again and again, so the members are read together."""
        stored = [each for each in self.results if not isinstance(each, ResultSet) and each.backend is self.backend]
        metas = self.backend.read_tasks([each.id for each in stored]) if stored and not callback else {}
        for each in self.results:
            if each.id not in metas or metas[each.id]["status"] in states.PROPAGATE_STATES:
                each.maybe_throw(callback=callback, propagate=propagate)

    maybe_reraise = maybe_throw


def exception_of(app: Any, row: Row) -> Any:
    """For a job that ended without Celery's tracer seeing it, or whose state has expired."""
    error = read_error(row.error) or _store.REVOKED
    if row.state == CANCELLED:
        return TaskRevokedError(error.message if error.type == _store.REVOKED.type else "revoked")
    limit = _settings.time_limit(_internals.known_task(app, row.task), row.args)
    if error.type == "TimeoutError" and limit:
        return TimeLimitExceeded(limit)
    if error.type in ("WorkerLost", "ProcessDied"):
        return WorkerLostError(error.message)
    return create_exception_cls(error.type, __name__)(error.message)


def _meta(task_id: str, status: str, result: object = None, traceback: str | None = None) -> Meta:
    return {"task_id": task_id, "status": status, "result": result, "traceback": traceback, "children": []}


def _about(row: Row) -> Meta:
    headers = _messages.headers_of(row.args)
    found = {"group_id": headers.group, "parent_id": headers.parent_id}
    done = clock.to_datetime(row.finished_at or 0).isoformat()
    return {"date_done": done, **{name: value for name, value in found.items() if value}}
