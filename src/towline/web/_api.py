"""The HTTP API."""

from __future__ import annotations

import asyncio
import time
from typing import Annotated, Final, TypeVar

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from pydantic import AwareDatetime

from towline._client.arguments import job_filter
from towline._common.errors import InvalidJob, TowlineError
from towline._common.text import brief, suggest
from towline._jobs import wire
from towline._jobs.states import DEAD, FINISHED, TRANSITIONS, UNFINISHED, State
from towline._jobs.stats import Counts
from towline._ops import fleet, views
from towline._tasks.call import call, job_id
from towline.web import _metrics, _reads, _search, _shapes
from towline.web._openapi import described
from towline.web._render import json, link
from towline.web._source import Source, Store

T = TypeVar("T")

router = APIRouter(generate_unique_id_function=lambda route: route.name)

_HEALTH_PATIENCE: Final = 3
_IDEMPOTENCY_WINDOW: Final = 86_400
_LISTING: Final = ("state", "task", "queue", "key", "error_type", "since", "contains", "limit", "cursor")
_RETRIABLE: Final = [state for state in State if state in TRANSITIONS["job.retried"].sources]
#: What to say of the fields where the decoder's own words would not tell what is expected.
_EXPECTED: Final = {
    "delay": 'a number of seconds, such as 300 for five minutes, or "forever"',
    "key_until": 'a number of seconds, "finished" or "started"',
    "run_at": 'a time with its zone, such as "2030-01-31T09:00:00Z"',
}

Limit = Annotated[int, Query(ge=1, le=1000)]


@router.head("/health", include_in_schema=False)
@router.get("/health", **described(_shapes.Health, 503))
async def health(store: Store) -> Response:
    """Whether the store answers. It needs no token."""
    try:
        await asyncio.wait_for(store.read(_reads.now), _HEALTH_PATIENCE)
    except (TowlineError, TimeoutError):
        # Anyone may ask, so the cause, which names the store, is left out.
        return json({"status": "unavailable", "error": "the store does not answer; `towline doctor` says why"}, 503)
    return json(_shapes.Health())


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(store: Store) -> Response:
    """Depth and age by queue, for Prometheus."""
    text = _metrics.exposition(await store.stats.recent(), await store.read(_reads.pulse))
    return Response(text, media_type=_metrics.MEDIA_TYPE)


@router.get("/api/stats", **described(_shapes.Stats))
async def stats(store: Store) -> Response:
    """A count under each state's name, and the same by queue and by task."""
    found, age = await store.stats.recent()

    def flat(counts: Counts) -> wire.Json:
        return {state.value: count for state, count in counts.states.items()} | wire.counts(counts)

    return json(
        flat(found)
        | {
            "queues": {name: flat(each) for name, each in found.queues.items()},
            "tasks": {name: flat(each) for name, each in found.tasks.items()},
            "paused": sorted(await store.read(_reads.paused)),
            "age": age,
        }
    )


@router.get("/api/workers", **described(_shapes.Workers))
async def workers(store: Store) -> Response:
    """The live workers."""
    live = await store.read(fleet.workers)
    return json({"workers": [wire.worker(each) for each in live], "total": len(live)})


@router.post("/api/jobs", **described(_shapes.Enqueued, 400, 413, status=201, body=_shapes.NewJob))
async def enqueue(request: Request, store: Store, idempotency_key: Annotated[str | None, Header()] = None) -> Response:
    """Enqueue a job. For a day, the same task with the same `Idempotency-Key` gives the same job."""
    options = msgspec.structs.asdict(await _body(request, _shapes.NewJob))
    if idempotency_key is not None:
        if not idempotency_key or options["key"] is not None or options["replace"]:
            raise InvalidJob("Idempotency-Key becomes the job's key, so it cannot be empty or go with key or replace")
        options["key"] = idempotency_key
        if options["key_until"] is None:
            options["key_until"] = _IDEMPOTENCY_WINDOW
    if options["delay"] == "forever":
        options["delay"] = float("inf")
    _check_size(store, options["args"], "args")
    ref = await store.do(store.core.enqueue(call(options.pop("task"), options.pop("args")), None, options))
    return json(wire.ref(ref), 201, {"location": link(request, f"/api/jobs/{ref.id}")})


@router.get("/api/jobs", **described(_shapes.Jobs))
async def jobs(
    request: Request,
    store: Store,
    state: Annotated[list[State] | None, Query()] = None,
    task: str | None = None,
    queue: str | None = None,
    key: str | None = None,
    error_type: str | None = None,
    since: AwareDatetime | None = None,
    contains: str | None = None,
    limit: Limit = 50,
    cursor: Annotated[int | None, Query(gt=0, lt=2**63)] = None,
) -> Response:
    """Jobs, newest first. Pass `cursor` back until it is null: a page of a search may be short, or empty."""
    # Ignoring a misspelt filter would list every job, perhaps to a script that deletes what it is given.
    for name in request.query_params:
        if name not in _LISTING:
            hint = suggest(name, _LISTING) or f" There are {', '.join(_LISTING)}."
            raise HTTPException(422, f"{brief(name)} is not a parameter.{hint}")
    match = job_filter(state, task, queue, key, error_type, since)
    found, cursor, _ = await store.read(_search.search, match, contains or None, limit, cursor)
    return json({"jobs": [wire.job(each) for each in found], "cursor": cursor})


@router.get("/api/jobs/{id}", **described(_shapes.Job, 404))
async def job(request: Request, store: Store, id: int, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Response:
    """One job. With `wait`, the answer comes when it finishes or after that many seconds, whichever is first."""
    deadline, pause = time.monotonic() + wait, 0.01
    # The pauses are taken here, so that a blocking client does not keep a thread for each caller.
    while (left := deadline - time.monotonic()) > 0 and not await request.is_disconnected():
        if await _state(store, id) in FINISHED:
            break
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 1.5, 0.25)
    return await _job(store, id)


@router.get("/api/jobs/{id}/history", **described(_shapes.History, 404))
async def history(store: Store, id: int) -> Response:
    """Its events, in order."""
    return json({"events": [wire.event(each) for each in await store.read(views.history, job_id(id))]})


@router.get("/api/jobs/{id}/report", **described(_shapes.Report, 404))
async def report(store: Store, id: int) -> Response:
    """Its outcome, attempts, and seconds spent waiting and running."""
    return json(wire.report(await store.read(views.report, job_id(id))))


@router.post("/api/jobs/{id}/cancel", **described(_shapes.Job, 404, 409))
async def cancel(store: Store, id: int, cascade: bool = False) -> Response:
    """Cancel an unfinished job. `cascade` includes the blockers that were enqueued with it."""
    state = await _state(store, id)
    if state not in UNFINISHED or not await store.do(store.core.cancel(id, cascade, None)):
        raise HTTPException(409, f"job {id} is already {await _state(store, id)}")
    return await _changed(store, id)


@router.post("/api/jobs/{id}/retry", **described(_shapes.Job, 404, 409))
async def retry(store: Store, id: int, state: Annotated[list[State] | None, Query()] = None) -> Response:
    """Run a job again now, with fresh attempts, if it is in one of the states given: by default dead or retrying."""
    states = state or [State.DEAD, State.RETRYING]
    if impossible := [each for each in states if each not in _RETRIABLE]:
        raise HTTPException(422, f"a {impossible[0]} job cannot be retried; state may be {', '.join(_RETRIABLE)}")
    if not await store.do(store.core.retry(id, states, 0, None)):
        actual = await _state(store, id)
        fix = f"add ?state={actual} to retry it" if actual in _RETRIABLE else f"a {actual} job cannot be retried"
        raise HTTPException(409, f"job {id} is {actual}, not {' or '.join(states)}; {fix}")
    return await _changed(store, id)


@router.post("/api/jobs/{id}/complete", **described(_shapes.Job, 400, 404, 409, 413, body=_shapes.Completion))
async def complete(request: Request, store: Store, id: int) -> Response:
    """Complete its current step without a worker. With `expect`, only if it is at that task."""
    body = await _body(request, _shapes.Completion)
    _check_size(store, body.result, "result")
    await store.do(store.core.complete(id, body.result, body.expect, None))
    return await _changed(store, id)


@router.delete("/api/jobs/{id}", **described(_shapes.Deleted, 404, 409))
async def delete(store: Store, id: int, cascade: bool = False) -> Response:
    """Delete a job, unless an unfinished one waits on it."""
    count = await store.do(store.core.delete(job_id(id), cascade, None))
    if not count:
        raise HTTPException(404, f"there is no job {id}")
    store.changed()
    return json(_shapes.Deleted(count))


@router.get("/api/dead", **described(_shapes.DeadJobs))
async def dead(store: Store, limit: Limit = 20, offset: Annotated[int, Query(ge=0)] = 0) -> Response:
    """Dead jobs, newest first. To go through very many, `/api/jobs?state=dead` is quicker."""
    found = await store.read(_search.at_offset, job_filter(DEAD), offset, limit)
    total = sum(group.jobs for group in (await store.failures.recent()).value if group.state == DEAD)
    return json({"jobs": [wire.job(each) for each in found], "total": total})


@router.post("/api/dead/{id}/retry", **described(_shapes.Job, 404))
async def retry_dead(store: Store, id: int) -> Response:
    """Run a dead job again."""
    if not await store.do(store.core.retry(id, DEAD, 0, None)):
        raise HTTPException(404, f"there is no dead job {id}")
    return await _changed(store, id)


@router.delete("/api/dead/{id}", **described(_shapes.Deleted, 404, 409))
async def delete_dead(store: Store, id: int) -> Response:
    """Delete a dead job."""
    if not await store.do(store.core.delete(job_id(id), False, None, states=[DEAD])):
        raise HTTPException(404, f"there is no dead job {id}")
    store.changed()
    return json(_shapes.Deleted(1))


@router.post("/api/queues/{name:path}/pause", **described(_shapes.Paused))
async def pause(store: Store, name: str) -> Response:
    """Start no more jobs from this queue."""
    await store.do(store.core.pause(name, True))
    return json(_shapes.Paused(name, True))


@router.post("/api/queues/{name:path}/resume", **described(_shapes.Paused))
async def resume(store: Store, name: str) -> Response:
    """Undo a pause."""
    await store.do(store.core.pause(name, False))
    return json(_shapes.Paused(name, False))


async def _body(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.body() or b"{}", type=shape)
    except msgspec.ValidationError as error:
        field = str(error).rpartition(" - at `$.")[2].removesuffix("`")
        raise HTTPException(422, f"{field} must be {_EXPECTED[field]}" if field in _EXPECTED else str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"the body must be a JSON object: {error}") from None


def _check_size(store: Source, value: object, name: str) -> None:
    if (size := len(msgspec.json.encode(value))) > store.core.max_payload:
        raise HTTPException(413, f"{name} takes {size:,} bytes; the limit is {store.core.max_payload:,}")


async def _state(store: Source, id: int) -> str:
    return (await store.read(views.row, job_id(id), payloads=False)).state


async def _job(store: Source, id: int) -> Response:
    return json(wire.job(await store.read(views.get, job_id(id))))


async def _changed(store: Source, id: int) -> Response:
    store.changed()
    return await _job(store, id)
