"""`ctx.once`: call a function, and save its result together with whatever it wrote through `ctx.begin()`."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from towline._common.errors import InvalidJob, TransactionError
from towline._common.stored import read_meta
from towline._common.text import brief
from towline._db import uncommitted
from towline._db.runner import Steps
from towline._jobs.checkpoint import Checkpoint, Key
from towline._jobs.events import Entry, deliver
from towline._ops.durable import checkpoints
from towline._store.values import JournalWrite
from towline._tasks import codec
from towline._tasks.returns import Returns
from towline._worker.durable.state import Durable, current_once
from towline._worker.transactions import Scope, Source, returned_inside_prepare

#: What to wrap each call in that really runs, given its name. Tracing sets it as an attempt starts.
around_once: ContextVar[Callable[[str], AbstractContextManager[object]]] = ContextVar(
    "towline_around_once", default=nullcontext
)

_UNCOMMITTED = (
    "uses a connection or session that has not committed its writes, and may roll them back while the checkpoint says "
    "that they were made; write through ctx.begin() inside the function, or commit before it returns"
)


class OnceScope(Scope):
    """Inside the function, `ctx.begin()` opens a transaction as `ctx.prepare()` does, and the checkpoint ends it."""

    def __init__(self, outer: Scope, key: Key) -> None:
        super().__init__(outer.attempt)
        self.key, self.values, self.sessions = key, outer.values, outer.sessions

    def begin(self, ctx: object, source: Source | None, *, final: bool = True) -> Steps[Any]:
        call = "ctx.begin()" if final else "ctx.prepare()"
        if self.over:
            raise TransactionError(f"{call} came after {self.key} had ended; call it before that function returns")
        if self.connection is not None:
            raise TransactionError(f"{call} came after ctx.begin() in {self.key}; use the transaction that is open")
        connection = yield from super().begin(ctx, source, final=False)
        self.connection = connection if final else None
        return connection


def once(
    durable: Durable,
    name: str,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    steps_key: str | None,
) -> Steps[Any]:
    """`steps_key` is the step's own idempotency key, if the handler has asked for it."""
    key = durable.identify("once", name)
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()  # or it would warn that it was never awaited
        problem = f"{key} needs a function, not {brief(fn)}; write ctx.once(name, fn, x), not ctx.once(name, fn(x))"
        raise durable.mistake(InvalidJob(problem))
    if steps_key and steps_key in _strings((*args, *kwargs.values())):
        raise durable.mistake(
            InvalidJob(
                f"{key} was given the step's own idempotency key, which every checkpoint of the step would share; "
                "pass ctx, and read ctx.idempotency_key inside the function"
            )
        )
    return _once(durable, key, fn, args, kwargs)


def _once(
    durable: Durable, key: Key, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Steps[Any]:
    in_thread = args and getattr(fn, "__module__", None) == "asyncio.threads"  # asyncio.to_thread(real_fn, ...)
    returns, what = Returns.of(args[0] if in_thread else fn), f"the result of {key}"
    durable.awaited(key)
    if saved := durable.find(key):
        return durable.decoded(returns.decode, saved.value, what)
    scope, began = OnceScope(durable.scope, key), time.monotonic()
    durable.start_call()
    outside = current_once.set(scope)
    try:
        with around_once.get()(key.name):
            try:
                text = _encoded(durable, returns, (yield from _call(durable, key, fn, args, kwargs)), what)
                if scope.transaction and scope.connection is None:
                    raise returned_inside_prepare(str(key))
                if (yield from uncommitted.find(_given(fn, args, kwargs), is_async=durable.is_async)):
                    raise durable.mistake(TransactionError(f"{key} {_UNCOMMITTED}"))
            except BaseException as error:
                yield from scope.end_prepare(error)
                raise
            checkpoint = Checkpoint(durable.stamp(), value=text, source=returns.source)
            yield from durable.save(JournalWrite([checkpoints.entry(durable.claim, key, checkpoint)]), scope)
    except BaseException as error:
        durable.fail(error)
        raise
    finally:
        scope.over = True
        durable.end_call()
        current_once.reset(outside)
    if durable.attempt.host.listeners:
        _announce(durable, key, time.monotonic() - began)
    yield from durable.after_new_checkpoint()
    return durable.decoded(returns.decode, text, what)


def _announce(durable: Durable, key: Key, duration: float) -> None:
    attempt, claim = durable.attempt, durable.claim
    entry = Entry("job.checkpointed", attempt.now(), claim.step, claim.task, claim.queue, claim.attempt)
    event = entry.event(claim.id, read_meta(claim.meta))
    deliver(attempt.host.listeners, replace(event, worker=attempt.host.worker, duration=duration, reason=key.name))


def _call(
    durable: Durable, key: Key, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Steps[Any]:
    value = fn(*args, **kwargs)
    if not inspect.isawaitable(value):
        return value
    if durable.is_async:
        return (yield value)
    if inspect.iscoroutine(value):
        value.close()
    raise durable.mistake(InvalidJob(f"the function of {key} is async, so make its task `async def` too"))


def _encoded(durable: Durable, returns: Returns, value: object, what: str) -> str:
    try:
        text = returns.encode(value, what)
        codec.check_size(text, durable.attempt.host.max_payload, what)
    except InvalidJob as error:  # a retry would repeat the call's effects, to the same end
        durable.mistake(error)
        raise
    return text


def _given(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[object]:
    """What a function has from its caller: its arguments, its `self`, and the variables that it closes over."""
    values = [*args, *kwargs.values(), getattr(fn, "__self__", None)]
    if isinstance(fn, partial):
        return values + _given(fn.func, fn.args, fn.keywords)
    for cell in getattr(fn, "__closure__", None) or ():
        with suppress(ValueError):  # it has no value yet
            values.append(cell.cell_contents)
    return values


def _strings(values: tuple[Any, ...]) -> Iterator[str]:
    """Those that are given directly, or in a dict such as a request's headers."""
    for value in values:
        yield from (each for each in (value.values() if isinstance(value, Mapping) else [value]) if type(each) is str)
