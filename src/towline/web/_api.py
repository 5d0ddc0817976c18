"""The HTTP API for jobs and queues, with health and metrics."""

from __future__ import annotations

import asyncio
import time
from typing import Annotated, Any, Final

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from pydantic import AwareDatetime

from towline._client.arguments import job_contents, job_filter
from towline._common.errors import InvalidJob, TowlineError
from towline._db.extras import require
from towline._jobs.job import Job, Report
from towline._jobs.seen import Seen
from towline._jobs.states import DEAD, FINISHED, TRANSITIONS, State
from towline._jobs.stats import Counts
from towline._ops import dashboard, search, stranded, task_types, views
from towline._ops.durable import view
from towline._ops.repair import SKIPPABLE
from towline._ops.schedules import ticking
from towline._ops.schedules.health import survey
from towline._tasks.call import call, job_id
from towline.web import _bodies
from towline.web._openapi import described
from towline.web._render import json, link
from towline.web._requests import AtStep, InState, Limit, check_parameters, check_size, json_object, read_body
from towline.web._store import Store, WebStore

router = APIRouter(generate_unique_id_function=lambda route: route.name)

_HEALTH_TIMEOUT: Final = 3
_IDEMPOTENCY_WINDOW: Final = 86_400
_LISTING: Final = (
    "state",
    "task",
    "queue",
    "key",
    "error_type",
    "since",
    "until",
    "contains",
    "args",
    "meta",
    "origin",
    "search",
    "cause",
    "limit",
    "cursor",
)
_RETRIABLE: Final = [state for state in State if state in TRANSITIONS["job.retried"].sources]


@router.head("/health", include_in_schema=False)
@router.get("/health", **described(_bodies.Health, 503))
async def health(store: Store) -> Response:
    """Whether the store answers. It needs no token."""
    try:
        await asyncio.wait_for(store.read(views.now), _HEALTH_TIMEOUT)
    except (TowlineError, TimeoutError):
        # Anyone may ask, so the cause, which names the store, is left out.
        return json({"status": "unavailable", "error": "the store does not answer; `towline doctor` says why"}, 503)
    return json(_bodies.Health())


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(store: Store) -> Response:
    """Depth and age by queue, for Prometheus."""
    require("prometheus_client", "web")
    from towline.web._metrics import exposition

    (totals, age), live = await store.stats.recent(), await store.read(dashboard.live)
    found, unticked = await store.read(stranded.find, totals.waiting, live.workers), await store.read(ticking.unticked)
    text = exposition(totals, age, live, await store.read(survey), found, unticked)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get("/api/stats", **described(_bodies.Stats))
async def stats(store: Store) -> Response:
    """A count under each state's name, and the same by queue and by task."""
    found, age = await store.stats.recent()

    def flat(counts: Counts) -> dict[Any, object]:
        return {**counts.states, "states": counts.states, "oldest_pending": counts.oldest_pending}

    queues, tasks = ({name: flat(each) for name, each in some.items()} for some in (found.queues, found.tasks))
    return json(flat(found) | {"queues": queues, "tasks": tasks, "paused": await store.read(views.paused), "age": age})


@router.get("/api/workers", **described(_bodies.Workers))
async def workers(store: Store) -> Response:
    """The live workers."""
    live = await store.client.workers()
    return json(_bodies.Workers(live, len(live)))


@router.post("/api/jobs", **described(_bodies.Enqueued, 400, 413, status=201, body=_bodies.NewJob))
async def enqueue(request: Request, store: Store, idempotency_key: Annotated[str | None, Header()] = None) -> Response:
    """Enqueue a job. For a day, the same task with the same `Idempotency-Key` gives the same job."""
    options = msgspec.structs.asdict(await read_body(request, _bodies.NewJob))
    if idempotency_key is not None:
        if not idempotency_key or options["key"] is not None or options["replace"]:
            raise InvalidJob("Idempotency-Key becomes the job's key, so it cannot be empty or go with key or replace")
        options["key"] = idempotency_key
        if options["key_until"] is None:
            options["key_until"] = _IDEMPOTENCY_WINDOW
    if options["delay"] == "forever":
        options["delay"] = float("inf")
    check_size(store, options["args"], "args")
    ref = await store.client.enqueue(call(options.pop("task"), options.pop("args")), **options)
    return json(_bodies.Enqueued(ref.id, ref.created), 201, {"location": link(request, f"/api/jobs/{ref.id}")})


@router.get("/api/jobs", **described(_bodies.Jobs))
async def jobs(
    request: Request,
    store: Store,
    state: Annotated[list[State] | None, Query()] = None,
    task: str | None = None,
    queue: str | None = None,
    key: str | None = None,
    error_type: str | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    contains: str | None = None,
    args: Annotated[str | None, Query(description='A JSON object, such as {"order_id": 7}.')] = None,
    meta: Annotated[str | None, Query(description="A JSON object of strings.")] = None,
    origin: str | None = None,
    text: Annotated[str | None, Query(alias="search", description="Such as order_id=7, or part of an error.")] = None,
    cause: Annotated[str | None, Query(min_length=1, description="As /api/failures gives it.")] = None,
    limit: Limit = 50,
    cursor: Annotated[int | None, Query(gt=0, lt=2**63)] = None,
) -> Response:
    """Jobs, newest first. Pass `cursor` back until it is null: a page of a search may be short, or empty."""
    check_parameters(request, _LISTING)
    match = job_filter(state, task, queue, key, error_type, since, until)
    contents = job_contents(contains, json_object(args, "args"), json_object(meta, "meta"), origin, text)
    found, cursor, _ = await store.read(search.search, match, contents._replace(cause=cause), limit, cursor)
    return json(_bodies.Jobs(found, cursor))


@router.get("/api/jobs/{id}", **described(Job, 404))
async def job(request: Request, store: Store, id: int, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Response:
    """One job. With `wait`, the answer comes when it finishes or after that many seconds, whichever is first."""
    deadline, pause = time.monotonic() + wait, 0.01
    # The pauses are taken here, so that a blocking client does not keep a thread for each caller.
    while (left := deadline - time.monotonic()) > 0 and not await request.is_disconnected():
        if await _state(store, id) in FINISHED:
            break
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 1.5, 0.25)
    return json(await store.client.get(id))


@router.get("/api/jobs/{id}/history", **described(_bodies.History, 404))
async def history(store: Store, id: int) -> Response:
    """Its events, in order."""
    return json({"events": await store.client.history(id)})


@router.get("/api/jobs/{id}/logs", **described(_bodies.Logs, 404))
async def logs(store: Store, id: int) -> Response:
    """What its handlers logged, oldest first, if their tasks have the setting `logs`."""
    return json(_bodies.Logs(await store.client.logs(id)))


@router.get("/api/jobs/{id}/report", **described(Report, 404))
async def report(store: Store, id: int) -> Response:
    """Its outcome, attempts, and seconds spent waiting and running."""
    return json(await store.client.report(id))


@router.get("/api/jobs/{id}/function", **described(view.Function, 404))
async def function(store: Store, id: int) -> Response:
    """What it is parked for, and its checkpoints, children and unread messages. Each list has 100 at most."""
    return json(await store.read(view.read, job_id(id)))


@router.post("/api/jobs/{id}/cancel", **described(Job, 404, 409))
async def cancel(store: Store, id: int, cascade: bool = False, state: InState = None, step: AtStep = None) -> Response:
    """Cancel an unfinished job. `cascade` includes the blockers that were enqueued with it."""
    if not await store.client.cancel(id, cascade=cascade, states=state, step=step):
        await _refuse_if_moved(store, id, Seen(state, step))
        raise HTTPException(409, f"job {id} is already {await _state(store, id)}")
    return await _changed(store, id)


@router.post("/api/jobs/{id}/retry", **described(Job, 400, 404, 409, 413, body=_bodies.Retry))
async def retry(request: Request, store: Store, id: int, state: InState = None, step: AtStep = None) -> Response:
    """Run a job again now, with fresh attempts, if it is in one of the states given: by default dead or retrying.

    `args` replace its step's arguments.
    """
    args = (await read_body(request, _bodies.Retry)).args
    check_size(store, args, "args")
    states = state or [State.DEAD, State.RETRYING]
    if impossible := [each for each in states if each not in _RETRIABLE]:
        raise HTTPException(422, f"a {impossible[0]} job cannot be retried; state may be {', '.join(_RETRIABLE)}")
    if not await store.client.retry(id, states=states, step=step, args=args):
        await _refuse_if_moved(store, id, Seen(None, step))
        actual = await _state(store, id)
        fix = f"add ?state={actual} to retry it" if actual in _RETRIABLE else f"a {actual} job cannot be retried"
        raise HTTPException(409, f"job {id} is {actual}, not {' or '.join(states)}; {fix}")
    return await _changed(store, id)


@router.post("/api/jobs/{id}/complete", **described(Job, 400, 404, 409, 413, body=_bodies.Completion))
async def complete(request: Request, store: Store, id: int, state: InState = None, step: AtStep = None) -> Response:
    """Complete its current step without a worker. With `expect`, only if it is at that task.

    With `check`, only if `result` fits that task's return annotation.
    """
    body = await read_body(request, _bodies.Completion)
    check_size(store, body.result, "result")
    if body.check:
        await store.read(task_types.check_output, job_id(id), body.result, Seen(state, step))
    await store.client.complete(id, body.result, expect=body.expect, states=state, step=step)
    return await _changed(store, id)


@router.post("/api/jobs/{id}/skip", **described(Job, 404, 409))
async def skip(store: Store, id: int, state: InState = None, step: AtStep = None) -> Response:
    """Let the jobs that wait on this dead or cancelled one go on without it."""
    if not await store.client.skip(id, states=state, step=step):
        Seen(state, step).check(row := await store.read(views.row, job_id(id)))
        if row.state not in SKIPPABLE:
            raise HTTPException(409, f"job {id} is {row.state}; only a dead or cancelled job can be skipped")
    return await _changed(store, id)


@router.post("/api/jobs/{id}/messages", **described(_bodies.Sent, 400, 404, 409, 413, body=_bodies.NewMessage))
async def send(
    request: Request, store: Store, id: int, idempotency_key: Annotated[str | None, Header()] = None
) -> Response:
    """Keep a message for the job's `ctx.receive`. `stored` is false if it was sent this key before."""
    body = await read_body(request, _bodies.NewMessage)
    if idempotency_key is not None and (not idempotency_key or body.key is not None):
        raise HTTPException(422, "Idempotency-Key becomes the message's key, so it cannot be empty or go with key")
    check_size(store, body.value, "value")
    stored = await store.client.send(id, body.topic, body.value, key=idempotency_key or body.key)
    store.changed()
    return json(_bodies.Sent(stored))


@router.delete("/api/jobs/{id}", **described(_bodies.Deleted, 404, 409))
async def delete(store: Store, id: int, cascade: bool = False, state: InState = None, step: AtStep = None) -> Response:
    """Delete a job, unless an unfinished one waits on it."""
    if not (count := await store.client.delete(job_id(id), cascade=cascade, states=state, step=step)):
        await _refuse_if_moved(store, id, Seen(state, step))
        raise HTTPException(409, f"job {id} changed meanwhile")
    store.changed()
    return json(_bodies.Deleted(count))


@router.get("/api/failures", **described(_bodies.Failures))
async def failures(store: Store) -> Response:
    """Dead and retrying jobs, grouped by task, error type and cause, largest first. A null cause is any message."""
    found, age = await store.causes.recent()
    groups = [
        _bodies.Failure(State(each.state), each.task, each.error_type, each.cause, each.jobs, each.newest)
        for each in found.groups
    ]
    return json(_bodies.Failures(groups, age))


@router.get("/api/dead", **described(_bodies.DeadJobs))
async def dead(store: Store, limit: Limit = 20, offset: Annotated[int, Query(ge=0)] = 0) -> Response:
    """Dead jobs, newest first. To go through very many, `/api/jobs?state=dead` is quicker."""
    found = await store.read(search.at_offset, job_filter(DEAD), offset, limit)
    return json(_bodies.DeadJobs(found, (await store.failures.recent()).value[DEAD]))


@router.post("/api/dead/{id}/retry", **described(Job, 404))
async def retry_dead(store: Store, id: int) -> Response:
    """Run a dead job again."""
    if not await store.client.retry(id, states=DEAD):
        raise HTTPException(404, f"there is no dead job {id}")
    return await _changed(store, id)


@router.delete("/api/dead/{id}", **described(_bodies.Deleted, 404, 409))
async def delete_dead(store: Store, id: int) -> Response:
    """Delete a dead job."""
    if not await store.client.delete(job_id(id), states=DEAD):
        raise HTTPException(404, f"there is no dead job {id}")
    store.changed()
    return json(_bodies.Deleted(1))


@router.post("/api/queues/{name:path}/pause", **described(_bodies.Paused))
async def pause(store: Store, name: str) -> Response:
    """Start no more jobs from this queue."""
    await store.client.pause(name)
    return json(_bodies.Paused(name, True))


@router.post("/api/queues/{name:path}/resume", **described(_bodies.Paused))
async def resume(store: Store, name: str) -> Response:
    """Undo a pause."""
    await store.client.resume(name)
    return json(_bodies.Paused(name, False))


async def _state(store: WebStore, id: int) -> str:
    return (await store.read(views.row, job_id(id), payloads=False)).state


async def _refuse_if_moved(store: WebStore, id: int, seen: Seen) -> None:
    """For a job that was left alone: 404 if it has gone, and 409 if it is not as the request said."""
    seen.check(await store.read(views.row, job_id(id)))


async def _changed(store: WebStore, id: int) -> Response:
    store.changed()
    return json(await store.client.get(id))
