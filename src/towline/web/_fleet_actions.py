"""The forms that change queues, schedules and overrides."""

from __future__ import annotations

from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response

from towline._common.errors import InvalidJob
from towline._common.text import plural
from towline._ops import views
from towline._tasks import codec
from towline.web._forms import Form, go_back, whole
from towline.web._requests import bad_request, day_or_time
from towline.web._store import Store

router = APIRouter(include_in_schema=False)


@router.post("/queues/{verb}")
async def pause(request: Request, store: Store, form: Form, verb: Literal["pause", "resume"]) -> Response:
    queue = form.get("queue", "")
    await (store.client.pause if verb == "pause" else store.client.resume)(queue)
    return go_back(
        request, form, f"Paused {queue}. Running jobs will finish." if verb == "pause" else f"Resumed {queue}."
    )


@router.post("/schedules/backfill")
async def backfill(request: Request, store: Store, form: Form) -> Response:
    name, start, end = (
        form.get("name", ""),
        *(day_or_time(form.get(each, "").strip(), each) for each in ("start", "end")),
    )
    with bad_request():
        refs = await store.client.backfill(name, start, end, priority=codec.plain(form.get("priority") or "null"))
    made = sum(ref.created for ref in refs)
    kept = f" {plural(len(refs) - made, 'tick')} had one already." if made < len(refs) else ""
    return go_back(request, form, f"Enqueued {plural(made, 'job')} for {name}.{kept}")


@router.post("/schedules/{verb}")
async def schedule(
    request: Request, store: Store, form: Form, verb: Literal["pause", "resume", "run", "remove"]
) -> Response:
    name, client = form.get("name", ""), store.client
    with bad_request():
        if verb == "run":
            notice = f"Enqueued job {(await client.run_schedule(name)).id} for {name}."
        elif verb == "remove":
            notice = f"Removed {name}." if await client.unschedule(name) else f"{name} had already gone."
        else:
            await (client.pause_schedule if verb == "pause" else client.resume_schedule)(name)
            notice = f"{verb.capitalize()}d {name}."
    return go_back(request, form, notice)


@router.post("/overrides/{verb}")
async def override(request: Request, store: Store, form: Form, verb: Literal["set", "remove"]) -> Response:
    name, text = form.get("name", ""), form.get("value", "").strip()
    count = whole(form.get("count", ""), "the count") if verb == "set" else None
    try:
        value = codec.plain(text or "null")
    except InvalidJob:
        value = text  # a word, without its quotes
    lasts = min(whole(form.get("lasts") or "0", "lasts"), 10**9)
    until = await store.read(views.now) + timedelta(seconds=lasts) if lasts else None
    with bad_request():
        await store.client.override(name, count, value=value, until=until)
    what = name if value is None else f"{name} for {codec.dumps(value).decode()[:100]}"
    return go_back(request, form, f"Removed the override of {what}." if count is None else f"Set {what} to {count:,}.")
