"""The pages about the whole queue: the overview, workers, queues, schedules and limits."""

from __future__ import annotations

from typing import Final, Literal, NamedTuple

from fastapi import APIRouter, Request, Response

from towline._client.schedules import part_of_name
from towline._common.text import first_few, plural
from towline._jobs.states import DEAD, PENDING, RETRYING
from towline._jobs.stats import Counts
from towline._ops import activity, dashboard, diagnose, features, views
from towline._ops.flow import overrides
from towline._ops.schedules import listing
from towline.web import _charts
from towline.web._render import page
from towline.web._steering import bad_request
from towline.web._store import Counted, Store

router = APIRouter(include_in_schema=False)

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
