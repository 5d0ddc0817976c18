"""One job's state, progress and live output as server-sent events, for whoever has its token."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator
from typing import Final

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from towline.web._job_token import Grant, read_token
from towline.web._live_reader import Follower, SharedReader, Status
from towline.web._store import WebStore

#: Proxies close a connection that is silent for long, and only a write finds out that a browser has gone.
_KEEP_ALIVE: Final = 15.0
#: A late follower of a long stream is sent it in pieces, so that it neither copies it all nor holds up the event loop.
_BYTES_IN_A_WRITE: Final = 64 * 2**10
#: The id of the last event. A browser that comes back with it is told to stop.
_END: Final = "end"
#: Any other id is the position in each of the token's topics.
_POSITIONS: Final = re.compile(r"[0-9]{1,15}(\.[0-9]{1,15})*")
_HEADERS: Final = {"cache-control": "no-store", "x-content-type-options": "nosniff", "x-accel-buffering": "no"}


def build(store: WebStore, key: bytes) -> Starlette:
    readers: dict[asyncio.AbstractEventLoop, SharedReader] = {}

    def reader_on_this_loop() -> SharedReader:
        if (loop := asyncio.get_running_loop()) not in readers:
            for closed in [each for each in list(readers) if each.is_closed()]:
                readers.pop(closed, None)
            readers[loop] = SharedReader(store)
        return readers[loop]

    async def follow(request: Request) -> Response:
        grant = read_token(request.path_params["token"], key)
        if grant is None:
            return _refusal(403, "this token is not valid; make one with job_token and this application's secret")
        if grant.expires_at <= time.time():
            return _refusal(403, "this token has expired; ask for another")
        last = request.headers.get("last-event-id") or request.query_params.get("after")
        if last == _END:
            return Response(status_code=204, headers=_HEADERS)
        if last and not (_POSITIONS.fullmatch(last) and last.count(".") + 1 == len(grant.topics)):
            return _refusal(400, "that is not the id of an event for this token's topics")
        if request.method == "HEAD":
            return Response(media_type="text/event-stream", headers=_HEADERS)
        positions = map(int, last.split(".")) if last else [0] * len(grant.topics)
        follower, reader = Follower(grant.job, dict(zip(grant.topics, positions, strict=True))), reader_on_this_loop()
        # An outage is no reason to refuse: a browser never asks again after any answer but 200.
        await reader.wait(follower, _KEEP_ALIVE)
        if follower.status == Status(None):
            return _refusal(404, "this token's job does not exist; it may have been deleted")
        return StreamingResponse(_stream(reader, follower, grant), media_type="text/event-stream", headers=_HEADERS)

    app = Starlette(routes=[Route("/{token}", follow)])
    app.router.redirect_slashes = False
    return app


async def _stream(reader: SharedReader, follower: Follower, grant: Grant) -> AsyncIterator[bytes]:
    told = Status(None)
    yield b"retry: 1000\n\n"
    while True:
        events, size = [], 0
        for event in _chunks(follower):
            events.append(event)
            if (size := size + len(event)) >= _BYTES_IN_A_WRITE:
                yield b"".join(events)
                events, size = [], 0
                await asyncio.sleep(0)
        status = follower.status or told
        if status.progress and status.progress != told.progress:
            events.append(_event("progress", status.progress))
        if status.state and status.state != told.state:
            events.append(_event("state", {"state": status.state}))
        if follower.ended:
            events.append(_event("end", {"state": status.state}, _END))
        told = status
        yield b"".join(events) or b":\n\n"
        if follower.ended or (left := grant.expires_at - time.time()) <= 0:
            return
        await reader.wait(follower, min(left, _KEEP_ALIVE))


def _chunks(follower: Follower) -> Iterator[bytes]:
    positions, unsent, follower.unsent = follower.positions, follower.unsent, {}
    for topic, page in unsent.items():
        for position, value, rewind_to in page.chunks:
            positions[topic] = position
            data = {"topic": topic, "value": msgspec.Raw(value or "null"), "position": position, "rewind_to": rewind_to}
            yield _event("chunk", data, ".".join(map(str, positions.values())))
        positions[topic] = page.after


def _event(name: str, data: object, id: str | None = None) -> bytes:
    # A line break would end the data. JSON can have one only as spacing, which a `Raw` value may bring.
    text = msgspec.json.encode(data).translate(None, b"\r\n")
    return b"event: %b\n%bdata: %b\n\n" % (name.encode(), b"id: %b\n" % id.encode() if id else b"", text)


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, _HEADERS)
