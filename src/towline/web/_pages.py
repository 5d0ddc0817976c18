"""The dashboard's pages."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Final, Literal, NamedTuple

from fastapi import APIRouter, HTTPException, Query, Request, Response

from towline._client.arguments import job_contents, job_filter
from towline._client.schedules import part_of_name
from towline._common.errors import InvalidJob
from towline._common.text import first_few, plural
from towline._jobs.states import DEAD, PENDING, RETRYING
from towline._jobs.stats import Counts
from towline._ops import activity, dashboard, diagnose, features, search, views
from towline._ops.flow import overrides
from towline._ops.schedules import listing
from towline._tasks.call import job_id
from towline.web import _charts
from towline.web._render import ASSETS, asset, page
from towline.web._steering import bad_request
from towline.web._store import Counted, Store

router = APIRouter(include_in_schema=False)

_JOBS_SHOWN: Final = 50
_GROUPS_SHOWN: Final = 100
_SCHEDULES_SHOWN: Final = 50
_OVERRIDES_SHOWN: Final = 200


class Queue(NamedTuple):
    name: str
    counts: Counts | None
    paused: bool
    workers: int


class Alert(NamedTuple):
    tone: str
    text: str
    path: str


@router.get("/")
async def overview(request: Request, store: Store, period: Literal["hour", "day"] = "hour") -> Response:
    live = await store.read(dashboard.live)
    charts = _charts.charts(await store.read(activity.minutes), live.now, period)
    stats = await store.stats.latest()
    queues, alerts = _queues(stats, live), _alerts(stats.value, live) if stats else []
    alerts += (Alert(RETRYING, str(lack), "/workers") for lack in await store.read(features.lacking))
    return page(request, "overview", stats=stats, live=live, queues=queues, alerts=alerts, charts=charts, period=period)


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
    detail = await store.read(dashboard.detail, job_id(id))
    moments = _charts.timeline(detail.history, detail.job.finished_at or detail.now)
    logs = await store.client.logs(id)
    return page(request, "job", detail=detail, job=detail.job, now=detail.now, moments=moments, logs=logs)


@router.get("/failures")
async def failures(request: Request, store: Store) -> Response:
    counted = await store.failures.latest()
    groups = {
        state: [each for each in counted.value if each.state == state] if counted else [] for state in (DEAD, RETRYING)
    }
    examples = await store.read(dashboard.examples, [each for some in groups.values() for each in some[:_GROUPS_SHOWN]])
    now = await store.read(views.now)
    return page(request, "failures", counted=counted, groups=groups, shown=_GROUPS_SHOWN, examples=examples, now=now)


@router.get("/workers")
async def workers(request: Request, store: Store) -> Response:
    return page(request, "workers", live=await store.read(dashboard.live))


@router.get("/queues")
async def queues(request: Request, store: Store) -> Response:
    live, stats = await store.read(dashboard.live), await store.stats.latest()
    unserved = {task for task, _ in _unserved(stats.value, live)} if stats else ()
    return page(request, "queues", stats=stats, queues=_queues(stats, live), unserved=unserved)


@router.get("/schedules")
async def schedules(request: Request, store: Store, prefix: str = "", cursor: str = "") -> Response:
    with bad_request():
        start = part_of_name(prefix, "prefix"), part_of_name(cursor, "cursor")
    found, following = await store.read(listing.statuses, *start, _SCHEDULES_SHOWN)
    now = await store.read(views.now)
    return page(request, "schedules", found=found, prefix=prefix, cursor=cursor, following=following, now=now)


@router.get("/limits")
async def limits(request: Request, store: Store) -> Response:
    overridden, more = await store.read(overrides.some, _OVERRIDES_SHOWN)
    return page(
        request,
        "limits",
        throttles=await store.read(dashboard.throttles),
        overrides=overridden,
        more=more,
        stats=await store.stats.latest(),
        now=await store.read(views.now),
    )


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


def _unserved(stats: dashboard.Totals, live: dashboard.Live) -> list[tuple[str, str]]:
    return [(task, queue) for task, queue in stats.pending if not diagnose.able_workers(live.workers, task, queue)]


def _queues(stats: Counted[dashboard.Totals] | None, live: dashboard.Live) -> list[Queue]:
    """Those that have kept a job waiting longest come first."""
    counts = stats.value.queues if stats else {}
    named = {name for worker in live.workers for name in worker.queues or ()}
    found = [
        Queue(
            name,
            counts.get(name),
            name in live.paused,
            sum(diagnose.serves(worker, name) for worker in live.workers),
        )
        for name in sorted({*counts, *live.paused, *named})
    ]
    # By whole minutes, so that rows do not swap places under the pointer at every refresh.
    return sorted(found, key=lambda queue: -(((queue.counts and queue.counts.oldest_pending) or 0) // 60))


def _alerts(stats: dashboard.Totals, live: dashboard.Live) -> list[Alert]:
    """The problems that need a person: they will not go away by themselves."""
    alerts = []
    if not live.workers and stats[PENDING]:
        alerts.append(Alert(DEAD, f"No worker is running, with {plural(stats[PENDING], 'job')} pending.", "/workers"))
    elif unserved := _unserved(stats, live):
        names = [task if queue == "default" else f"{task} in {queue}" for task, queue in unserved]
        alerts.append(Alert(DEAD, f"Jobs are pending that no live worker can run: {first_few(names)}.", "/queues"))
    if stats[DEAD]:
        worst = max(stats.tasks, key=lambda name: stats.tasks[name][DEAD])
        most = f": {worst}" if stats.tasks[worst][DEAD] == stats[DEAD] else f", most often {worst}"
        alerts.append(Alert(DEAD, f"{plural(stats[DEAD], 'dead job')}{most}.", "/failures"))
    if live.paused:
        alerts.append(Alert(RETRYING, f"Paused: {first_few(live.paused)}.", "/queues"))
    return alerts
