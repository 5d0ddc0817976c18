"""The pages about jobs, and the dashboard's assets."""

from __future__ import annotations

import re
import secrets
from datetime import UTC, datetime
from typing import Annotated, Final

from fastapi import APIRouter, HTTPException, Query, Request, Response

from towline._client.arguments import job_contents, job_filter
from towline._common.errors import InvalidJob
from towline._jobs import extra
from towline._jobs.states import DEAD, RETRYING
from towline._ops import failures, search, views
from towline._ops.detail import detail
from towline._ops.repair import SKIPPABLE
from towline._tasks.call import job_id
from towline.web._forms import redirect
from towline.web._render import ASSETS, asset, page
from towline.web._requests import json_object
from towline.web._store import Store
from towline.web._timeline import timeline

router = APIRouter(include_in_schema=False)

_JOBS_SHOWN: Final = 50
_GROUPS_SHOWN: Final = 100
#: The filters that the job list has a field for, and those that only links set.
_FIELDS: Final = ("search", "task", "queue", "error_type", "key", "since")
_LINKED: Final = ("origin", "cause", "args", "meta", "contains")


@router.get("/jobs")
async def jobs(
    request: Request,
    store: Store,
    state: Annotated[list[str] | None, Query()] = None,
    cursor: Annotated[int | None, Query(gt=0, lt=2**63)] = None,
) -> Response:
    filters = {name: request.query_params.get(name, "") for name in (*_FIELDS, *_LINKED)}
    text = filters["search"] = filters["search"].strip()
    if number := re.fullmatch(r"#([0-9]{1,18})", text):
        return redirect(request, f"/jobs/{number[1]}")
    state = [each for each in state or () if each]
    given = {name: value or None for name, value in filters.items()}
    start = _instant(filters["since"]) if filters["since"] else None
    match = job_filter(state or None, given["task"], given["queue"], given["key"], given["error_type"], start)
    args, meta = json_object(given["args"], "args"), json_object(given["meta"], "meta")
    contents = job_contents(given["contains"], args, meta, given["origin"], given["search"])
    found = await store.read(search.search, match, contents._replace(cause=given["cause"]), _JOBS_SHOWN, cursor)
    ended = await store.read(views.rows, [job.id for job in found.jobs if job.state in SKIPPABLE])
    key = filters["key"] or text
    holders = await store.read(search.key_holders, key, given["task"]) if key and found.cut_short and not cursor else []
    return page(
        request,
        "jobs",
        found=found,
        skipped={row.id for row in ended if extra.is_skipped(row)},
        holders=holders,
        chosen=state,
        filters=filters,
        linked={name: filters[name] for name in _LINKED if filters[name]},
        start=start,
        cursor=cursor,
        size=_JOBS_SHOWN,
        now=await store.read(views.now),
        stats=await store.stats.latest(),
    )


@router.get("/jobs/{id:int}")
async def job(request: Request, store: Store, id: int) -> Response:
    found = await store.read(detail, job_id(id))
    logs = await store.client.logs(id)
    return page(
        request,
        "job",
        detail=found,
        job=found.job,
        now=found.now,
        timeline=timeline(found),
        logs=logs,
        message_key=secrets.token_hex(16),
    )


@router.get("/failures")
async def failure_groups(request: Request, store: Store) -> Response:
    counted = await store.causes.latest()
    groups = {
        state: [each for each in counted.value.groups if each.state == state] if counted else []
        for state in (DEAD, RETRYING)
    }
    examples = await store.read(failures.examples, [each for some in groups.values() for each in some[:_GROUPS_SHOWN]])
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
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidJob("since must be a date and time, as in 2030-01-31T08:00") from None
