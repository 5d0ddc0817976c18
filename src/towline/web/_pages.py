"""The dashboard's pages."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Final, Literal, NamedTuple

from fastapi import APIRouter, HTTPException, Query, Request, Response

from towline._client.arguments import job_filter
from towline._common.errors import InvalidJob
from towline._common.text import plural
from towline._jobs.states import DEAD, PENDING, RETRYING
from towline._jobs.stats import Counts, Stats
from towline._ops import activity
from towline._ops.schedules import timetables
from towline._tasks.call import job_id
from towline.web import _charts, _reads, _search
from towline.web._render import ASSETS, asset, page
from towline.web._source import Counted, Store

router = APIRouter(include_in_schema=False)

_JOBS_SHOWN: Final = 50
_GROUPS_SHOWN: Final = 100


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
    pulse = await store.read(_reads.pulse)
    charts = _charts.charts(await store.read(activity.minutes), pulse.now, period)
    stats = await store.stats.glance()
    queues = _queues(stats, pulse)
    alerts = _alerts(stats.value, pulse, queues) if stats else []
    return page(
        request, "overview", stats=stats, pulse=pulse, queues=queues, alerts=alerts, charts=charts, period=period
    )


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
    found = await store.read(_search.search, match, contains or None, _JOBS_SHOWN, cursor)
    holders = await store.read(_search.key_holders, key, task) if key and found.cut_short else []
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
        now=await store.read(_reads.now),
        stats=await store.stats.glance(),
    )


@router.get("/jobs/{id:int}")
async def job(request: Request, store: Store, id: int) -> Response:
    detail = await store.read(_reads.detail, job_id(id))
    moments = _charts.timeline(detail.history, detail.job.finished_at or detail.now)
    return page(request, "job", detail=detail, job=detail.job, now=detail.now, moments=moments)


@router.get("/failures")
async def failures(request: Request, store: Store) -> Response:
    counted = await store.failures.glance()
    groups = {
        state: [each for each in counted.value if each.state == state] if counted else [] for state in (DEAD, RETRYING)
    }
    examples = await store.read(_reads.examples, [each for some in groups.values() for each in some[:_GROUPS_SHOWN]])
    now = await store.read(_reads.now)
    return page(request, "failures", counted=counted, groups=groups, shown=_GROUPS_SHOWN, examples=examples, now=now)


@router.get("/workers")
async def workers(request: Request, store: Store) -> Response:
    return page(request, "workers", pulse=await store.read(_reads.pulse))


@router.get("/queues")
async def queues(request: Request, store: Store) -> Response:
    pulse, stats = await store.read(_reads.pulse), await store.stats.glance()
    return page(request, "queues", stats=stats, queues=_queues(stats, pulse), known=_known_tasks(pulse))


@router.get("/schedules")
async def schedules(request: Request, store: Store) -> Response:
    return page(request, "schedules", timetables=await store.read(timetables), now=await store.read(_reads.now))


@router.get("/limits")
async def limits(request: Request, store: Store) -> Response:
    return page(request, "limits", throttles=await store.read(_reads.throttles), stats=await store.stats.glance())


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


def _known_tasks(pulse: _reads.Pulse) -> set[str]:
    return {task for worker in pulse.workers for task in worker.tasks}


def _queues(stats: Counted[Stats] | None, pulse: _reads.Pulse) -> list[Queue]:
    """Those that have kept a job waiting longest come first."""
    counts = stats.value.queues if stats else {}
    named = {name for worker in pulse.workers for name in worker.queues or ()}
    found = [
        Queue(
            name,
            counts.get(name),
            name in pulse.paused,
            sum(worker.queues is None or name in worker.queues for worker in pulse.workers),
        )
        for name in sorted({*counts, *pulse.paused, *named})
    ]
    # By whole minutes, so that rows do not swap places under the pointer at every refresh.
    return sorted(found, key=lambda queue: -(((queue.counts and queue.counts.oldest_pending) or 0) // 60))


def _alerts(stats: Stats, pulse: _reads.Pulse, queues: list[Queue]) -> list[Alert]:
    """What will not get better by itself."""
    alerts = []
    if not pulse.workers and stats[PENDING]:
        alerts.append(Alert(DEAD, f"No worker is running, with {plural(stats[PENDING], 'job')} pending.", "/workers"))
    elif pulse.workers:
        known = _known_tasks(pulse)
        if unserved := [each.name for each in queues if not each.workers and each.counts and each.counts[PENDING]]:
            alerts.append(Alert(DEAD, f"Jobs are pending where no worker looks: {_some(unserved)}.", "/queues"))
        if unknown := [name for name, counts in stats.tasks.items() if counts[PENDING] and name not in known]:
            alerts.append(Alert(DEAD, f"Jobs are pending that no live worker can run: {_some(unknown)}.", "/queues"))
    if stats[DEAD]:
        worst = sorted(stats.tasks, key=lambda name: -stats.tasks[name][DEAD])[0]
        most = f": {worst}" if stats.tasks[worst][DEAD] == stats[DEAD] else f", most often {worst}"
        alerts.append(Alert(DEAD, f"{plural(stats[DEAD], 'dead job')}{most}.", "/failures"))
    if pulse.paused:
        alerts.append(Alert(RETRYING, f"Paused: {_some(sorted(pulse.paused))}.", "/queues"))
    return alerts


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
