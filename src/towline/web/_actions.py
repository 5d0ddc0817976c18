"""The forms that change jobs. Each names its jobs as the page showed them, and leaves alone any that has moved on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Final, Literal, NamedTuple

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from starlette.datastructures import QueryParams

from towline._client import steering
from towline._common import clock
from towline._common.errors import InvalidJob, JobNotFound
from towline._common.stored import digest, write
from towline._common.text import plural
from towline._jobs.job import JobFinished
from towline._jobs.row import Row
from towline._jobs.seen import Seen
from towline._jobs.states import CANCELLED, COMPLETED, DEAD, FINISHED, RETRYING, SCHEDULED, UNFINISHED
from towline._ops import failures, task_types, views
from towline.web._formatting import duration
from towline.web._forms import Form, go_back, whole
from towline.web._store import Store, WebStore

router = APIRouter(include_in_schema=False)


class _Verb(NamedTuple):
    past: str
    states: Collection[str]
    #: Said of a job that has not moved, but is in none of those states.
    otherwise: str


#: To run a waiting step early may run an approval's deadline, so it is a verb of its own, which a page warns of.
_VERBS: Final = {
    "retry": _Verb("Retried", (DEAD, RETRYING), "had not failed"),
    "run": _Verb("Started", (SCHEDULED, CANCELLED), "had not been scheduled or cancelled"),
    "skip": _Verb("Skipped", (DEAD, CANCELLED), "had been skipped, or had not died"),
    "cancel": _Verb("Cancelled", UNFINISHED, "had finished"),
    "delete": _Verb("Deleted", UNFINISHED | FINISHED, "had changed"),
}


@router.post("/jobs/complete")
async def complete(request: Request, store: Store, form: Form) -> Response:
    number, seen = _seen(form.get("id", ""))
    result = _json(form.get("result", "").strip() or "null", Any, 'the output must be JSON, as in true or "text"')
    if not form.get("anyway"):
        await store.read(task_types.check_output, number, result, seen._replace(started_at=None))
    try:
        await store.client.complete(number, result, states=seen.states, step=seen.step)
    except JobFinished as error:  # a second click is no mistake
        if (
            error.job.state != COMPLETED
            or error.job.worker
            or msgspec.json.encode(error.job.output) != msgspec.json.encode(result)
        ):
            raise
    return go_back(request, form, f"Completed job {number}.")


@router.post("/jobs/mend")
async def mend(request: Request, store: Store, form: Form) -> Response:
    number, seen = _seen(form.get("id", ""))
    args = _json(form.get("args", ""), dict[str, Any], 'the arguments must be a JSON object, as in {"order_id": 7}')
    if not form.get("anyway"):
        await store.read(task_types.check_args, number, args, seen)
    if not await _change(store, "retry", {number: seen}, args=args):
        raise await _left_alone(store, "retry", number, seen)
    return go_back(request, form, f"Retried job {number} with other arguments.")


@router.post("/jobs/send")
async def send(request: Request, store: Store, form: Form) -> Response:
    number, topic = whole(form.get("id", ""), "id"), form.get("topic", "").strip()
    value = _json(form.get("message", ""), Any, 'the value must be JSON, as in true or "text"')
    # The message is part of its key, since the browser's Back button can bring the same form up for another one.
    key = digest(write([form["key"], topic, value]).encode(), 16) if "key" in form else None
    stored = await store.client.send(number, topic, value, key=key)
    return go_back(request, form, f"Sent a message on {topic}." if stored else "That message had been sent already.")


@router.post("/jobs/{verb}")
async def change(
    request: Request, store: Store, form: Form, verb: Literal["retry", "run", "skip", "cancel", "delete"]
) -> Response:
    if not (shown := dict(map(_seen, form.getlist("id")))):
        return go_back(request, form, "No job was selected.")
    count, words = await _change(store, verb, shown), _VERBS[verb]
    if not count and len(shown) == 1:
        with suppress(JobNotFound):  # its page has gone too, so the notice below is all that there is to say
            raise await _left_alone(store, verb, *next(iter(shown.items())))
    unfit = sum(set(seen.states or words.states).isdisjoint(words.states) for seen in shown.values())
    left = {words.otherwise: unfit, "had changed or gone since the page showed them": len(shown) - count - unfit}
    notice = f"{words.past} {plural(count, 'job')}." + "".join(
        f" Left {n:,} that {why}." for why, n in left.items() if n
    )
    return go_back(request, form, notice, form.get("gone") if verb == "delete" or not count else None)


@router.post("/failures/{verb}")
async def change_group(
    request: Request, store: Store, form: Form, verb: Literal["retry", "cancel", "delete"]
) -> Response:
    group, spread = _group(form), whole(form.get("spread") or "0", "spread") if verb == "retry" else 0
    rows = await store.read(failures.members, group, failed_again=verb == "cancel")
    shown = {row.id: Seen([row.state], row.step, row.started_at or 0) for row in rows}
    count = await _change(store, verb, shown, spread)
    over = f", spread over {duration(spread)}" if spread else ""
    left = f" Left {group.jobs - count:,} that had changed or gone." if count < group.jobs else ""
    return go_back(request, form, f"{_VERBS[verb].past} {plural(count, 'job')} of {group.task}{over}.{left}")


async def _change(
    store: WebStore, verb: str, shown: Mapping[int, Seen], spread: int = 0, args: Mapping[str, object] | None = None
) -> int:
    def only(row: Row) -> bool:
        # Another attempt is a reason not to retry again. It is none not to cancel a job that keeps failing.
        seen = shown[row.id]
        return (seen._replace(started_at=None) if verb == "cancel" else seen).matches(row)

    core, ids = store.client._core, list(shown)
    if verb in ("retry", "run"):
        return await store.client._do(
            steering.retry(core, ids, _VERBS[verb].states, spread, None, args=args, only=only)
        )
    if verb == "skip":
        return await store.client._do(steering.skip(core, ids, None, only=only))
    change = steering.cancel if verb == "cancel" else steering.delete
    return await store.client._do(change(core, ids, False, None, only=only))


async def _left_alone(store: WebStore, verb: str, number: int, seen: Seen) -> HTTPException:
    row = await store.read(views.row, number, payloads=False)
    if seen.matches(row):
        return HTTPException(409, f"job {number} was left alone, because it {_VERBS[verb].otherwise}")
    return HTTPException(409, f"job {number} was left alone, because it has moved on: it {seen.difference(row)}")


def _seen(text: str) -> tuple[int, Seen]:
    """Reads what the filter `as_seen` wrote."""
    match text.split(":"):
        case [number, step, state, started_at]:
            return whole(number, "id"), Seen([state], whole(step, "step"), whole(started_at, "started_at"))
    return whole(text, "id"), Seen()


def _json(text: str, shape: Any, expected: str) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError) as error:
        raise InvalidJob(f"{expected} ({error})") from None


def _group(form: QueryParams) -> failures.Group:
    state = RETRYING if form.get("state") == RETRYING else DEAD
    numbers = {name: whole(form.get(name, "0"), name) for name in ("jobs", "oldest", "newest")}
    at = whole(form["at"], "at") if "at" in form else clock.FOREVER
    return failures.Group(state, form.get("task", ""), form.get("error_type", ""), form.get("cause"), **numbers, at=at)
