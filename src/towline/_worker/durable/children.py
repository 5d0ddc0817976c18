"""`ctx.run` and `ctx.gather`: enqueue child jobs, park until all have finished, and keep a copy of how they ended."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from towline._client.reading import output_of
from towline._common.errors import InvalidJob
from towline._common.stored import digest
from towline._common.text import brief
from towline._db.runner import Steps
from towline._jobs.checkpoint import CHECKPOINT, Checkpoint, ChildResult, Key, Parking
from towline._jobs.job import JobFailed, failure_of
from towline._ops.durable import checkpoints, child_results
from towline._ops.transactions import transact
from towline._store.values import JournalWrite
from towline._tasks import codec, graph
from towline._tasks.call import BoundTask, Call, check_call
from towline._tasks.step import Step
from towline._worker.durable.state import Durable
from towline._worker.durable.waits import alone

MOST_CHILDREN: Final = 500_000
_PAGE_CHARACTERS: Final = 2**19
_HASH: Final = 8  # characters for each call
_HASHES_AT_ONCE: Final = 2000


def run(durable: Durable, call: Call[Any], name: str | None) -> Steps[Any]:
    return _only(_start(durable, "run", [call], name, False))


def gather(durable: Durable, calls: Iterable[Call[Any]], name: str | None, return_exceptions: bool) -> Steps[list[Any]]:
    if not isinstance(calls, Iterable):
        raise durable.mistake(InvalidJob(f"ctx.gather takes an iterable of calls, not {brief(calls)}; use ctx.run"))
    return _start(durable, "gather", list(calls), name, return_exceptions)


def _only(outputs: Steps[list[Any]]) -> Steps[Any]:
    return (yield from outputs)[0]


def _nothing() -> Steps[list[Any]]:
    yield from ()
    return []


def _start(
    durable: Durable, kind: str, calls: list[Call[Any]], name: str | None, return_exceptions: bool
) -> Steps[list[Any]]:
    try:
        for call in calls:
            check_call(call, "a child")
    except InvalidJob as error:
        raise durable.mistake(error) from None
    if name is not None:
        key = durable.identify(kind, name)
    elif calls:
        key = durable.identify(kind, calls[0].task, _names(calls[0])[1:])
    else:
        return _nothing()
    return alone(durable, key, _wait(durable, key, calls, name is not None, return_exceptions))


def _wait(durable: Durable, key: Key, calls: list[Call[Any]], named: bool, return_exceptions: bool) -> Steps[list[Any]]:
    saved = durable.find(key)
    if saved is None:
        steps = tuple(call._step for call in calls)
        _check_new(durable, steps)
        saved = Checkpoint(durable.stamp(), open=True, calls="".join((yield from _hashes(durable, calls))))
        if steps:
            yield from durable.park(Parking(key, saved, children=steps))
    elif not named:
        _check_same(durable, key, calls, (yield from _hashes(durable, calls)), saved.calls)
    results = checkpoints.results(durable.saved, key, saved)
    if saved.open:
        results = yield from _collect(durable, key, saved, results)
    return _outputs(durable, key, calls, results, return_exceptions)


def _check_new(durable: Durable, steps: Sequence[Step]) -> None:
    attempt = durable.attempt
    try:
        if len(steps) > MOST_CHILDREN:
            raise InvalidJob(f"ctx.gather takes up to {MOST_CHILDREN:,} calls; have each child gather some of them")
        graph.check(steps, attempt.host.max_payload)
        flow, task = attempt.handler.flow, attempt.handler.task
        if flow and (line := flow.partition_for(durable.claim.args)[1]):
            for step in graph.walk(steps, fallbacks=True):
                same_task = step.task in (task.name, *task._aliases)
                if (flow.partition_for(step.args)[1] if same_task else step.gate) == line:
                    raise InvalidJob(
                        f"the child {step.task} is in its parent's own ordered line, so each would wait for the other "
                        "for ever; take that limit off the child's task, or call its function with ctx.once"
                    )
    except InvalidJob as error:
        raise durable.mistake(error) from None


def _check_same(durable: Durable, key: Key, calls: list[Call[Any]], now: list[str], hashes: str) -> None:
    """Calls without a name are matched by their order, which is safe only while their arguments agree."""
    before, problem = len(hashes) // _HASH, ""
    if len(calls) != before:
        problem = f"it had {before:,} calls, and now has {len(calls):,}"
    for index, call in enumerate(() if problem else calls):
        saved = hashes[index * _HASH : (index + 1) * _HASH]
        if now[index] != saved and not any(_hash(alias, call._base.args) == saved for alias in _names(call)[1:]):
            problem = f"{f'call {index + 1:,}' if before > 1 else 'its call'} is now {call!r}"
            break
    if problem:
        raise durable.mistake(
            InvalidJob(
                f"{key} differs from the checkpoint that an earlier run made: {problem}. Get whatever varies from "
                "ctx.once, or pass name=... to take the earlier children whatever the arguments"
            )
        )


def _collect(durable: Durable, key: Key, saved: Checkpoint, kept: list[ChildResult]) -> Steps[list[ChildResult]]:
    """Read how the children ended and save that, or park again if some have not."""
    store, claim = durable.attempt.host.store, durable.claim
    ids = list(dict.fromkeys([saved.children[index] for index in saved.forgotten] or saved.children))
    found: dict[int, ChildResult | None] = {}
    size = 0
    while len(found) < len(ids):
        page = yield from durable.run(
            transact(store, child_results.read, ids[len(found) : len(found) + child_results.PAGE])
        )
        found |= page
        size += sum(len(each.output or "") for each in page.values() if each)
        durable.check_room(size)
    if unfinished := tuple(job_id for job_id, result in found.items() if result is None):
        yield from durable.park(Parking(key, None, children=unfinished))
    results = [found.get(job_id) or kept[index] for index, job_id in enumerate(saved.children)]
    # Pages count only once the checkpoint names them, so all but the last can be written ahead of it. Any that it
    # names now must stay whole until then, so the new ones take later numbers.
    first = saved.first_page + saved.pages
    entries = [
        checkpoints.entry(claim, checkpoints.page_key(key, number), page)
        for number, page in enumerate(_pages(results), first)
    ]
    durable.check_room(sum(len(each.value) for each in entries))
    for each in entries[:-1]:
        yield from durable.save(JournalWrite([each]))
    closed = replace(saved, open=False, pages=len(entries), first_page=first, forgotten=())
    old_pages = (CHECKPOINT, entries[0].name, first) if first else None
    yield from durable.save(JournalWrite([*entries[-1:], checkpoints.entry(claim, key, closed)], old_pages))
    yield from durable.after_new_checkpoint()
    return results


def _pages(results: list[ChildResult]) -> Iterator[list[ChildResult]]:
    start = size = 0
    for end, result in enumerate(results, 1):
        size += len(msgspec.json.encode(result))
        if size >= _PAGE_CHARACTERS or end == len(results):
            yield results[start:end]
            start, size = end, 0


def _outputs(
    durable: Durable, key: Key, calls: list[Call[Any]], results: list[ChildResult], return_exceptions: bool
) -> list[Any]:
    tasks: dict[str, BoundTask | None] = {name: call._task for call in calls for name in _names(call)}
    failed = [index for index, result in enumerate(results) if result.failed]

    def error_at(index: int, forget: Sequence[int]) -> JobFailed:
        job = results[index].failed
        assert job
        error = failure_of(job)
        durable.failed_children[id(error)] = error, key, forget
        return error

    if failed and not return_exceptions:
        raise error_at(failed[0], failed)  # the handler is never given the others, so they are forgotten with it
    return [
        error_at(index, [index]) if result.failed else durable.decoded(output_of, result, tasks.get(result.task))
        for index, result in enumerate(results)
    ]


def _names(call: Call[Any]) -> tuple[str, ...]:
    return (call.task, *call._task._aliases) if call._task else (call.task,)


def _hashes(durable: Durable, calls: list[Call[Any]]) -> Steps[list[str]]:
    hashes: list[str] = []
    for start in range(0, len(calls), _HASHES_AT_ONCE):
        if start:
            yield durable.pause(0)  # other jobs share the event loop
        hashes += (_hash(call.task, call._base.args) for call in calls[start : start + _HASHES_AT_ONCE])
    return hashes


def _hash(task: str, args: str) -> str:
    plain = codec.plain(args)
    return digest(msgspec.json.encode([task, _unordered(plain) if '["' in args else plain], order="sorted"), _HASH // 2)


def _unordered(value: Any) -> Any:
    """A set of strings is written in another order by each process, and JSON cannot tell it from a list."""
    if isinstance(value, dict):
        return {name: _unordered(each) for name, each in value.items()}
    if isinstance(value, list):
        return sorted(value) if all(type(each) is str for each in value) else list(map(_unordered, value))
    return value
