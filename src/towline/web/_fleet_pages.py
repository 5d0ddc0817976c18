"""The pages about the whole queue: the overview, workers, queues, schedules and limits."""

from __future__ import annotations

from typing import Annotated, Final, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from towline._client.schedules import part_of_name
from towline._common.text import first_few, plural
from towline._jobs.states import DEAD, RETRYING
from towline._jobs.stats import Counts
from towline._ops import activity, dashboard, features, roster, stranded, views
from towline._ops.flow import overrides, usage
from towline._ops.schedules import health, listing, ticking
from towline.web import _charts
from towline.web._render import link, page
from towline.web._requests import bad_request
from towline.web._store import Counted, Store, WebStore

router = APIRouter(include_in_schema=False)

_ALERTS_SHOWN: Final = 8
_WORKERS_SHOWN: Final = 50
_LIMITS_SHOWN: Final = 25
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
    href: str
    fix: str | None = None


@router.get("/")
async def overview(request: Request, store: Store, period: Literal["hour", "day"] = "hour") -> Response:
    live = await store.read(dashboard.live)
    charts = _charts.charts(await store.read(activity.minutes), live.now, period)
    stats = await store.stats.latest()
    queues, alerts = _queues(stats, live), await _alerts(request, store, stats and stats.value, live)
    return page(request, "overview", stats=stats, live=live, queues=queues, alerts=alerts, charts=charts, period=period)


@router.get("/workers")
async def workers(request: Request, store: Store, offset: Annotated[int, Query(ge=0)] = 0) -> Response:
    members, total = await store.read(roster.page, offset, _WORKERS_SHOWN)
    following = offset + _WORKERS_SHOWN if offset + _WORKERS_SHOWN < total else None
    live = await store.read(dashboard.live)
    return page(request, "workers", live=live, members=members, offset=offset, following=following)


@router.get("/queues")
async def queues(request: Request, store: Store) -> Response:
    live, stats = await store.read(dashboard.live), await store.stats.latest()
    coverage, pending = stranded.Coverage(live.workers), stats.value.waiting.pending if stats else ()
    unserved = {each.task for each in pending if coverage.why_not(each.task, each.queue)}
    return page(request, "queues", stats=stats, queues=_queues(stats, live), unserved=unserved)


@router.get("/schedules")
async def schedules(request: Request, store: Store, prefix: str = "", cursor: str = "") -> Response:
    with bad_request():
        start = part_of_name(prefix, "prefix"), part_of_name(cursor, "cursor")
    found, following = await store.read(listing.statuses, *start, _SCHEDULES_SHOWN)
    now = await store.read(views.now)
    return page(request, "schedules", found=found, prefix=prefix, cursor=cursor, following=following, now=now)


@router.get("/limits")
async def limits(request: Request, store: Store, search: str = "", cursor: str = "") -> Response:
    stats = await store.stats.latest()
    pending = {each.task for each in stats.value.waiting.pending} if stats else set()
    overridden, more = await store.read(overrides.some, _OVERRIDES_SHOWN)
    return page(
        request,
        "limits",
        found=await store.read(usage.page, pending, search.strip(), cursor, _LIMITS_SHOWN),
        search=search,
        cursor=cursor,
        overrides=overridden,
        more=more,
        stats=stats,
        now=await store.read(views.now),
    )


def _queues(stats: Counted[dashboard.Totals] | None, live: dashboard.Live) -> list[Queue]:
    """Those that have kept a job waiting longest come first."""
    counts = stats.value.queues if stats else {}
    named = {name for worker in live.workers for name in worker.queues or ()}
    willing = list(filter(stranded.takes_jobs, live.workers))
    found = [
        Queue(
            name,
            counts.get(name),
            name in live.paused,
            sum(stranded.serves(worker, name) for worker in willing),
        )
        for name in sorted({*counts, *live.paused, *named})
    ]
    # By whole minutes, so that rows do not swap places under the pointer at every refresh.
    return sorted(found, key=lambda queue: -(((queue.counts and queue.counts.oldest_pending) or 0) // 60))


async def _alerts(
    request: Request, store: WebStore, stats: dashboard.Totals | None, live: dashboard.Live
) -> list[Alert]:
    """What needs a person. While a large store is first counted, it is only what can be told without the counts."""
    found = await store.read(stranded.find, stats.waiting if stats else stranded.Waiting(), live.workers)
    alerts = [
        Alert(RETRYING if each.mild else DEAD, str(each), _where(request, each), each.diagnosis.fix)
        for each in found[:_ALERTS_SHOWN]
    ]
    if rest := found[_ALERTS_SHOWN:]:
        text = f"{plural(len(rest), 'more cause')}, with {plural(sum(each.jobs for each in rest), 'job')} held up."
        alerts.append(Alert(DEAD, text, link(request, "/queues"), "`towline doctor` lists them all."))
    to_schedules = link(request, "/schedules")
    alerts += (Alert(DEAD, each.message, to_schedules, each.fix) for each in await store.read(ticking.unticked))
    for each in await store.read(health.findings):
        alerts.append(Alert(DEAD if each.level == "problem" else RETRYING, each.message, to_schedules, each.fix))
    if stats and stats[DEAD]:
        worst = max(stats.tasks, key=lambda name: stats.tasks[name][DEAD])
        most = f": {worst}" if stats.tasks[worst][DEAD] == stats[DEAD] else f", most often {worst}"
        alerts.append(Alert(DEAD, f"{plural(stats[DEAD], 'dead job')}{most}.", link(request, "/failures")))
    named = {each.queue for each in found[:_ALERTS_SHOWN] if each.diagnosis.cause == "paused"}
    if paused := [queue for queue in live.paused if queue not in named]:
        alerts.append(Alert(RETRYING, f"Paused: {first_few(paused)}.", link(request, "/queues")))
    alerts += (Alert(RETRYING, str(lack), link(request, "/workers")) for lack in await store.read(features.lacking))
    return alerts


def _where(request: Request, found: stranded.Stranded) -> str:
    if found.example:
        return link(request, f"/jobs/{found.example}")
    if found.diagnosis.cause in ("worker_lost", "draining", "stalled", "abandoned"):
        return link(request, "/workers")
    return link(request, "/jobs", state=found.states, task=found.task, queue=found.queue)
