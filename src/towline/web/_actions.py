"""What the dashboard's forms do. Each goes back to the page that it came from, with a notice."""

from __future__ import annotations

import re
from typing import Final, Literal
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from towline._common import clock
from towline._common.errors import InvalidJob
from towline._common.text import plural
from towline._jobs.states import CANCELLED, DEAD, RETRYING, SCHEDULED
from towline._ops import failures
from towline.web._formatting import duration
from towline.web._forms import Form, redirect, set_cookie
from towline.web._render import NOTICE_COOKIE
from towline.web._steering import bad_request
from towline.web._store import Store

router = APIRouter(include_in_schema=False)

#: A job that someone has picked out is retried from any of these.
_RETRIABLE: Final = (DEAD, RETRYING, CANCELLED, SCHEDULED)


@router.post("/jobs/complete")
async def complete(request: Request, store: Store, form: Form) -> Response:
    try:
        result = msgspec.json.decode(form.get("result", "").strip() or "null")
    except (ValueError, RecursionError) as error:
        raise InvalidJob(f'the output must be JSON, as in {{"ok": true}} or "text": {error}') from None
    number = _whole(form.get("id", ""), "id")
    await store.client.complete(number, result, expect=form.get("expect") or None)
    return _back(request, store, form, f"Completed job {number}.")


@router.post("/jobs/{verb}")
async def change(request: Request, store: Store, form: Form, verb: Literal["retry", "cancel", "delete"]) -> Response:
    ids = [_whole(each, "id") for each in form.getlist("id")]
    if verb == "retry":
        done, count = "Retried", await store.client.retry(ids, states=_RETRIABLE)
    elif verb == "cancel":
        done, count = "Cancelled", await store.client.cancel(ids)
    else:
        done, count = "Deleted", await store.client.delete(ids)
    left = f" Left {len(ids) - count:,} that had gone or had the wrong state." if count < len(ids) else ""
    return _back(request, store, form, f"{done} {plural(count, 'job')}.{left}" if ids else "No job was selected.")


@router.post("/failures/retry")
async def retry_all(request: Request, store: Store, form: Form) -> Response:
    group, spread = _group(form), _whole(form.get("spread") or "0", "spread")
    ids = [row.id for row in await store.read(failures.members, group)]
    count = await store.client.retry(ids, states=group.state, spread=spread)
    over = f", spread over {duration(spread)}" if spread else ""
    return _back(request, store, form, f"Retried {plural(count, 'job')} of {group.task}{over}.")


@router.post("/queues/{verb}")
async def pause(request: Request, store: Store, form: Form, verb: Literal["pause", "resume"]) -> Response:
    queue = form.get("queue", "")
    await (store.client.pause if verb == "pause" else store.client.resume)(queue)
    notice = f"Paused {queue}. Running jobs will finish." if verb == "pause" else f"Resumed {queue}."
    return _back(request, store, form, notice)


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
    return _back(request, store, form, notice)


def _group(form: QueryParams) -> failures.Group:
    state = RETRYING if form.get("state") == RETRYING else DEAD
    numbers = {name: _whole(form.get(name, "0"), name) for name in ("jobs", "oldest", "newest")}
    at = _whole(form["at"], "at") if "at" in form else clock.FOREVER
    return failures.Group(state, form.get("task", ""), form.get("error_type", ""), form.get("cause"), **numbers, at=at)


def _whole(text: str, name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InvalidJob(f"{name} must be a whole number")
    return int(text)


def _back(request: Request, store: Store, form: QueryParams, notice: str) -> Response:
    store.changed()
    response = redirect(request, form.get("back", ""))
    set_cookie(request, response, NOTICE_COOKIE, quote(notice), 30)
    return response
