"""The HTTP API for steering the queue at run time: what is stranded, schedules and overrides."""

from __future__ import annotations

import msgspec
from fastapi import APIRouter, Request, Response

from towline._client.schedules import part_of_name
from towline._common.errors import ScheduleNotFound
from towline._jobs.stats import ScheduleInfo
from towline._ops import stranded
from towline._ops.schedules import listing
from towline._tasks.call import call
from towline.web import _bodies
from towline.web._openapi import described
from towline.web._render import json, link
from towline.web._requests import Limit, bad_request, check_parameters, check_size, day_or_time, read_body
from towline.web._store import Store, WebStore

router = APIRouter(generate_unique_id_function=lambda route: route.name)


@router.get("/api/stranded", **described(_bodies.Stranded))
async def stranded_jobs(store: Store) -> Response:
    """The jobs that will not run until someone acts, counted by cause. The list is empty when all is well."""
    found = await store.read(stranded.find, (await store.stats.recent()).value.waiting, await store.client.workers())
    return json(
        _bodies.Stranded(
            [_bodies.Cause(each.diagnosis.cause, each.jobs, str(each), each.diagnosis.fix) for each in found]
        )
    )


@router.get("/api/schedules", **described(_bodies.Schedules))
async def schedules(request: Request, store: Store, prefix: str = "", limit: Limit = 50, cursor: str = "") -> Response:
    """Schedules whose names start with `prefix`, by name. Pass `cursor` back until it is null."""
    check_parameters(request, ("prefix", "limit", "cursor"))
    with bad_request():
        start = part_of_name(prefix, "prefix"), part_of_name(cursor, "cursor")
    page = await store.read(listing.page, *start, limit)
    return json(_bodies.Schedules(page.schedules, page.cursor))


@router.get("/api/schedules/{name:path}", **described(ScheduleInfo, 404))
async def schedule(store: Store, name: str) -> Response:
    """One schedule."""
    return await _schedule(store, name)


@router.put("/api/schedules/{name:path}", **described(ScheduleInfo, 400, 413, body=_bodies.NewSchedule))
async def put_schedule(request: Request, store: Store, name: str) -> Response:
    """Make a schedule, or replace the one with this name."""
    options = msgspec.structs.asdict(await read_body(request, _bodies.NewSchedule))
    check_size(store, options["args"], "args")
    of_call = {key: options.pop(key) for key in ("queue", "priority", "meta", "expires")}
    with bad_request():
        await store.client.schedule(name, call(options.pop("task"), options.pop("args"), **of_call), **options)
    return await _schedule(store, name)


@router.delete("/api/schedules/{name:path}", **described(_bodies.Deleted, 404))
async def unschedule(store: Store, name: str) -> Response:
    """Remove a schedule. The jobs that it has made stay."""
    with bad_request():
        if not await store.client.unschedule(name):
            raise ScheduleNotFound(name)
    return json(_bodies.Deleted(1))


@router.post("/api/schedules/{name:path}/pause", **described(ScheduleInfo, 404))
async def pause_schedule(store: Store, name: str) -> Response:
    """Stop a schedule's ticks."""
    with bad_request():
        await store.client.pause_schedule(name)
    return await _schedule(store, name)


@router.post("/api/schedules/{name:path}/resume", **described(ScheduleInfo, 404))
async def resume_schedule(store: Store, name: str) -> Response:
    """Undo a pause. The ticks that fell in it are not made up."""
    with bad_request():
        await store.client.resume_schedule(name)
    return await _schedule(store, name)


@router.post("/api/schedules/{name:path}/run", **described(_bodies.Enqueued, 400, 404, status=201, body=_bodies.Tick))
async def run_schedule(request: Request, store: Store, name: str) -> Response:
    """Enqueue a schedule's call now, besides its regular ticks."""
    body = await read_body(request, _bodies.Tick)
    with bad_request():
        tick = None if body.tick is None else day_or_time(body.tick, "tick")
        ref = await store.client.run_schedule(name, tick=tick)
    return json(_bodies.Enqueued(ref.id, ref.created), 201, {"location": link(request, f"/api/jobs/{ref.id}")})


@router.post("/api/schedules/{name:path}/backfill", **described(_bodies.Backfilled, 400, 404, body=_bodies.Backfill))
async def backfill(request: Request, store: Store, name: str) -> Response:
    """A job for each of a schedule's ticks in a range. One that an earlier backfill made has `created` false."""
    body = await read_body(request, _bodies.Backfill)
    with bad_request():
        start, end = day_or_time(body.start, "start"), day_or_time(body.end, "end")
        refs = await store.client.backfill(name, start, end, priority=body.priority)
    store.changed()
    return json(_bodies.Backfilled([_bodies.Enqueued(ref.id, ref.created) for ref in refs]))


@router.get("/api/overrides", **described(_bodies.Overrides))
async def overrides(store: Store) -> Response:
    """The overrides of limits and rates that are in force."""
    return json(_bodies.Overrides(await store.client.overrides()))


@router.put("/api/overrides/{name:path}", **described(_bodies.NewOverride, 400, body=_bodies.NewOverride))
async def override(request: Request, store: Store, name: str) -> Response:
    """Change the count of the limit or rate with this group, or of this task's only one, for all or for one `value`."""
    body = await read_body(request, _bodies.NewOverride)
    with bad_request():
        await store.client.override(name, body.count, value=body.value, until=body.until)
    return json(body)


async def _schedule(store: WebStore, name: str) -> Response:
    with bad_request():
        prefix = part_of_name(name, "a schedule's name")
    return json(await store.read(listing.one, prefix))
