"""Chords. One job, blocked by the members, gathers their results and sends the body."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Final, TypeAlias

from celery import states
from celery.exceptions import ChordError
from celery.result import ResultSet
from kombu.serialization import prepare_accept_content

from towline._common.stored import write
from towline._jobs.states import FINISHED
from towline._tasks import codec
from towline._tasks.step import Step
from towline._worker.context import Context
from towline.celery import _messages, _sending, _store
from towline.celery._access import Store
from towline.celery._run import TaskRun

TASK: Final = "celery.chord_unlock"
#: It only passes results on, so it should not queue behind the members of later chords.
_PRIORITY: Final = 100

#: A member's id, or the members of a nested group.
Member: TypeAlias = "str | list[Member]"

#: The chords whose headers are being sent, by their groups' ids, each with its members and its body.
_announced: Final[ContextVar[dict[str, tuple[list[Member], Any]] | None]] = ContextVar(
    "towline.celery.chords", default=None
)


def announce(group_id: str, results: Iterable[Any], body: Any) -> None:
    members = [_member(each) for each in results]  # now, since reading a generator's results gives its tasks their ids
    _announced.set({**(_announced.get() or {}), group_id: (members, body)})


def start(store: Store, group_id: str) -> None:
    """Have an announced chord stored together with the header that is being sent."""
    if not (found := (_announced.get() or {}).pop(group_id, None)):
        return
    members, body = found
    headers = {"argsrepr": repr(body)[:1000], "kwargsrepr": f"{len(members)} members"}
    message = _messages.Message([body], {"group": group_id, "members": members}, headers, {}, {})
    text = _messages.encode(message, body.options.get("serializer") or store.app.conf.task_serializer, None, False)
    with _sending.producing(store) as producer:
        producer.writes.chords.append(
            _store.Chord(list(_ids(members)), Step(TASK, text, "", _PRIORITY, on_failure="run"))
        )


def add(store: Store, group_id: str, result: Any) -> None:
    member, run = _member(result), store.run
    queue = run.ctx._claim.queue if run else store.app.conf.task_default_queue
    store.write(_store.add_member, group_id, list(_ids([member])), write(member), queue)


def unlock(store: Store, ctx: Context) -> str:
    app, claim, run = store.app, ctx._claim, TaskRun(store, ctx)
    message = _messages.decode(claim.args, prepare_accept_content(app.conf.accept_content))
    body, group_id = app.signature(message.args[0]), message.kwargs["group"]
    with run.active(holding=True):
        added = store.read(_store.added_members, group_id)
        members = [*message.kwargs["members"], *map(codec.plain, added)]
        found = store.read(_store.read, list(_ids(members)))
        # Members may have been added or retried. One that is still running may add more, so the list is read again.
        unfinished = tuple({each.row.id: 0 for each in found.values() if each.row and each.row.state not in FINISHED})
        if unfinished or added != store.read(_store.added_members, group_id):
            run.continue_with(Step(TASK, claim.args, claim.queue, _PRIORITY, blockers=unfinished, on_failure="run"))
            return run.output
        try:
            values = _values(members, {each: app.backend.meta_of(each, it) for each, it in found.items()})
            body.apply_async((values,), **_lineage(body, found.values()))
        except ChordError as error:
            app.backend.chord_error_from_stack(body, error)
        except Exception as error:
            app.backend.chord_error_from_stack(body, ChordError(f"Callback error: {error!r}"))
    return run.complete((lambda jobs, _: _store.drop_added_members(jobs.db, group_id)) if added else None)


def _lineage(body: Any, members: Iterable[_store.Found]) -> dict[str, str | None]:
    """In Celery the member that finishes last sends the body, and so is its parent."""
    last = max((each.row for each in members if each.row), key=lambda row: row.finished_at or 0, default=None)
    headers = _messages.headers_of(last.args if last else "{}")
    found = {"parent_id": headers.id, "root_id": headers.root_id}
    return {name: value for name, value in found.items() if not body.options.get(name)}


def _member(result: Any) -> Member:
    return [_member(each) for each in result.results] if isinstance(result, ResultSet) else str(result.id)


def _ids(members: Iterable[Member]) -> Iterator[str]:
    for member in members:
        yield from [member] if isinstance(member, str) else _ids(member)


def _values(members: Iterable[Member], metas: dict[str, dict[str, Any]]) -> list[object]:
    return [_value(metas[each]) if isinstance(each, str) else _values(each, metas) for each in members]


def _value(meta: dict[str, Any]) -> object:
    if meta["status"] == states.SUCCESS:
        return meta["result"]
    cause = meta["result"] if isinstance(meta["result"], BaseException) else None
    what = f"raised {cause!r}" if cause else "has no result"
    raise ChordError(f"Dependency {meta['task_id']} {what}") from cause
