"""The HTTP API for repairing a pipeline: skipping a job, and backfilling a schedule."""

from __future__ import annotations

from datetime import date

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response

from towline._common import clock
from towline._jobs.job import Job
from towline._jobs.seen import Seen
from towline._ops import views
from towline._ops.repair import SKIPPABLE
from towline._tasks.call import job_id
from towline.web._api import AtStep, InState, read_body
from towline.web._bodies import Enqueued
from towline.web._openapi import described
from towline.web._render import json
from towline.web._steering import bad_request
from towline.web._store import Store

router = APIRouter(generate_unique_id_function=lambda route: route.name)


class Backfill(msgspec.Struct, forbid_unknown_fields=True):
    """From `start` up to but not including `end`. Each is a time with its zone, or a date in the schedule's zone."""

    start: str
    end: str
    priority: int | None = None


class Backfilled(msgspec.Struct):
    jobs: list[Enqueued]


@router.post("/api/jobs/{id}/skip", **described(Job, 404, 409))
async def skip(store: Store, id: int, state: InState = None, step: AtStep = None) -> Response:
    """Let the jobs that wait on this dead or cancelled one go on without it."""
    if not await store.client.skip(id, states=state, step=step):
        Seen(state, step).check(row := await store.read(views.row, job_id(id)))
        if row.state not in SKIPPABLE:
            raise HTTPException(409, f"job {id} is {row.state}; only a dead or cancelled job can be skipped")
    store.changed()
    return json(await store.client.get(id))


@router.post("/api/schedules/{name:path}/backfill", **described(Backfilled, 400, 404, body=Backfill))
async def backfill(request: Request, store: Store, name: str) -> Response:
    """A job for each of a schedule's ticks in a range. One that an earlier backfill made has `created` false."""
    body = await read_body(request, Backfill)
    with bad_request():
        start, end = day_or_time(body.start, "start"), day_or_time(body.end, "end")
        refs = await store.client.backfill(name, start, end, priority=body.priority)
    store.changed()
    return json(Backfilled([Enqueued(ref.id, ref.created) for ref in refs]))


def day_or_time(text: str, name: str) -> date:
    try:
        return clock.day_or_time(text)
    except ValueError as error:
        raise HTTPException(422, f"{name} {error}") from None
