"""The HTTP API for durable functions: sending a job a message, and seeing where it has got to."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, HTTPException, Request, Response

from towline._ops.durable import view
from towline._tasks.call import job_id
from towline.web._api import check_size, read_body
from towline.web._openapi import described
from towline.web._render import json
from towline.web._store import Store

router = APIRouter(generate_unique_id_function=lambda route: route.name)


class NewMessage(msgspec.Struct, forbid_unknown_fields=True):
    topic: str
    value: Any
    key: str | None = None


class Sent(msgspec.Struct):
    stored: bool


@router.post("/api/jobs/{id}/messages", **described(Sent, 400, 404, 409, 413, body=NewMessage))
async def send(
    request: Request, store: Store, id: int, idempotency_key: Annotated[str | None, Header()] = None
) -> Response:
    """Keep a message for the job's `ctx.receive`. `stored` is false if it was sent this key before."""
    body = await read_body(request, NewMessage)
    if idempotency_key is not None and (not idempotency_key or body.key is not None):
        raise HTTPException(422, "Idempotency-Key becomes the message's key, so it cannot be empty or go with key")
    check_size(store, body.value, "value")
    stored = await store.client.send(id, body.topic, body.value, key=idempotency_key or body.key)
    store.changed()
    return json(Sent(stored))


@router.get("/api/jobs/{id}/function", **described(view.Function, 404))
async def function(store: Store, id: int) -> Response:
    """What it is parked for, and its checkpoints, children and unread messages. Each list has 100 at most."""
    return json(await store.read(view.read, job_id(id)))
