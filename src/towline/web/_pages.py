"""The pages about jobs, and the dashboard's assets."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Final

from fastapi import APIRouter, HTTPException, Query, Request, Response

from towline._client.arguments import job_contents, job_filter
from towline._common.errors import InvalidJob
from towline._jobs.states import DEAD, RETRYING
from towline._ops import dashboard, search, views
from towline._ops.detail import detail
from towline._tasks.call import job_id
from towline.web import _charts
from towline.web._render import ASSETS, asset, page
from towline.web._store import Store

router = APIRouter(include_in_schema=False)

_JOBS_SHOWN: Final = 50
_GROUPS_SHOWN: Final = 100


@router.get("/jobs")
async def jobs(
    request: Request,
    store: Store,
    state: Annotated[list[str] | None, Query()] = None,
    task: str = "",
    queue: str = "",
    key: str = "",
    error_type: str = "",
    since: str = "",
    contains: str = "",
    cursor: Annotated[int | None, Query(gt=0, lt=2**63)] = None,
) -> Response:
    state = [each for each in state or () if each]
    start = _instant(since) if since else None
    match = job_filter(state or None, task or None, queue or None, key or None, error_type or None, start)
    found = await store.read(search.search, match, job_contents(contains), _JOBS_SHOWN, cursor)
    holders = await store.read(search.key_holders, key, task) if key and found.cut_short else []
    filters = {"task": task, "queue": queue, "key": key, "error_type": error_type, "since": since, "contains": contains}
    return page(
        request,
        "jobs",
        found=found,
        holders=holders,
        chosen=state,
        filters=filters,
        start=start,
        cursor=cursor,
        now=await store.read(views.now),
        stats=await store.stats.latest(),
    )


@router.get("/jobs/{id:int}")
async def job(request: Request, store: Store, id: int) -> Response:
    found = await store.read(detail, job_id(id))
    moments = _charts.timeline(found.history, found.job.finished_at or found.now)
    logs = await store.client.logs(id)
    return page(request, "job", detail=found, job=found.job, now=found.now, moments=moments, logs=logs)


@router.get("/failures")
async def failures(request: Request, store: Store) -> Response:
    counted = await store.failures.latest()
    groups = {
        state: [each for each in counted.value if each.state == state] if counted else [] for state in (DEAD, RETRYING)
    }
    examples = await store.read(dashboard.examples, [each for some in groups.values() for each in some[:_GROUPS_SHOWN]])
    now = await store.read(views.now)
    return page(request, "failures", counted=counted, groups=groups, shown=_GROUPS_SHOWN, examples=examples, now=now)


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    return Response(asset(name), headers={"cache-control": "max-age=31536000, immutable"}, media_type=ASSETS[name])


def _instant(text: str) -> datetime:
    try:
        at = datetime.fromisoformat(text)
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)  # the form's field is labelled UTC
    except (ValueError, OverflowError):
        raise InvalidJob("since must be a date and time, as in 2030-01-31T08:00") from None
