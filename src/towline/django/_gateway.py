"""Answering one of Django's requests with the web application, whether the project runs under WSGI or ASGI.

The application runs on whatever loop `async_to_sync` finds or makes, and its operations come back to the request's
thread. So they use the request's connection, which Django looks after.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import lru_cache
from typing import Any, TypeVar

from asgiref.sync import async_to_sync
from django.core.exceptions import BadRequest
from django.db import connections
from django.http import HttpResponse, RawPostDataException
from starlette.types import ASGIApp, Message, Scope

from towline.django._client import async_client, core
from towline.web._access import Rules
from towline.web._app import build
from towline.web._render import VISITOR, Visitor
from towline.web._store import WebStore

T = TypeVar("T")


def respond(request: Any, below: str, visitor: Visitor) -> Any:
    """`below` is the part of the request's path after the mount point."""
    try:
        body = request.body
    except RawPostDataException:  # the CSRF check has consumed it
        raise BadRequest("the dashboard takes JSON and plain forms, not multipart ones") from None
    headers = {**request.headers, "Host": request.get_host()}
    scope = {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(below).removesuffix("/"),
        "query_string": request.GET.urlencode().encode(),
        "headers": [(name.lower().encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
        VISITOR: visitor,
    }
    start, *parts = async_to_sync(_call)(_application(core.max_payload), scope, body)
    response = HttpResponse(b"".join(part.get("body", b"") for part in parts), status=start["status"])
    for name, value in start["headers"]:
        if name == b"set-cookie":
            response.cookies.load(value.decode("latin-1"))
        else:
            response[name.decode()] = value.decode("latin-1")
    return response


async def _call(application: ASGIApp, scope: Scope, body: bytes) -> list[Message]:
    received: asyncio.Queue[Message] = asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": body})
    sent: list[Message] = []

    async def send(message: Message) -> None:
        sent.append(message)

    await application(scope, received.get, send)
    return sent


@lru_cache(maxsize=1)
def _application(max_payload: int) -> ASGIApp:
    """It reads `max_payload` as it is built, and a test may override that."""
    # Django has checked the visitor and the host by the time that a request gets here.
    return build(_Store(async_client), Rules(None, None, unprotected=True, read_only=False, hosts="*"))


class _Store(WebStore):
    def in_background(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        """In a thread, with its own connection: the request's connection, and under WSGI its loop, end with it."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(async_to_sync(work)())
            except Exception as error:
                future.set_exception(error)
            finally:
                connections.close_all()

        threading.Thread(target=contextvars.Context().run, args=[run], name="towline-count", daemon=True).start()
        return future
