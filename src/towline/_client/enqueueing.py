"""`client.enqueue` and `client.enqueue_many`, for both clients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from towline._client.core import Core
from towline._db.contract import Op
from towline._ops import enqueue as ops
from towline._tasks import graph
from towline._tasks.call import BadArguments, Call, JobRef, check_call
from towline._tasks.step import Step

T = TypeVar("T")


def enqueue(core: Core, call: Call[T], tx: object, options: Mapping[str, Any]) -> Op[JobRef[T]]:
    call = check_call(call, "what is enqueued")
    if options:
        call = call.using(**options)
    [(number, created)] = yield from _add(core, [call._step], tx)
    return JobRef(number, created, call._task)


def enqueue_many(core: Core, calls: Iterable[Call[T]], tx: object) -> Op[list[JobRef[T]]]:
    if not isinstance(calls, Iterable):
        raise BadArguments("enqueue_many takes an iterable of calls; for one call, use enqueue")
    calls = [call if type(call) is Call else check_call(call, "what is enqueued") for call in calls]
    refs = (yield from _add(core, [call._built or call._step for call in calls], tx)) if calls else []
    return [JobRef(number, created, call._task) for (number, created), call in zip(refs, calls, strict=True)]


def _add(core: Core, steps: list[Step], tx: object) -> Op[list[ops.Ref]]:
    surely_fits = core.max_payload // 4  # a character is at most four bytes
    if to_check := [step for step in steps if step.blockers or step.fallback or len(step.args) > surely_fits]:
        graph.check(to_check, core.max_payload)
    meta = core.current_meta()
    inline_notify = core.backend.notifier.inline_notify() if tx is None and len(steps) == 1 else None
    return core.write(tx, ops.enqueue, steps, meta, inline_notify)
