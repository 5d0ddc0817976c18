"""The HTTP API and the dashboard, as an ASGI application. It needs `towline[web]`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from towline._db.extras import require
from towline.web._job_token import check_secret, job_token

if TYPE_CHECKING:
    from fastapi import FastAPI
    from starlette.applications import Starlette

    from towline._client.async_client import AsyncClient
    from towline._client.client import Client
    from towline.web._access import Authorize

__all__ = ["create_app", "create_live_app", "job_token"]


def create_app(
    client: Client | AsyncClient,
    *,
    token: str | None = None,
    authorize: Authorize | None = None,
    unprotected: bool = False,
    read_only: bool = False,
    hosts: Iterable[str] | None = None,
) -> FastAPI:
    """An application to serve, or to mount under any path. The client stays yours to close.

    Say who may use it: those who have `token` (16 characters or more), those for whose request `authorize` returns
    True, or, with `unprotected=True`, everyone who can reach it. `read_only` refuses every change. `hosts` lists the
    names that it may be reached by; an unprotected application answers only to this machine's own unless told.
    """
    require("fastapi", "web")
    require("jinja2", "web")
    from towline.web._access import Rules
    from towline.web._app import build
    from towline.web._store import WebStore

    rules = Rules(token, authorize, unprotected, read_only, hosts)
    return build(WebStore(client), rules)


def create_live_app(client: Client | AsyncClient, *, secret: str | bytes) -> Starlette:
    """An application that serves one job as server-sent events at `/{token}`, for each `job_token` with this secret.

    Mount it under any path. The client stays yours to close.
    """
    require("fastapi", "web")
    from towline.web._live import build
    from towline.web._store import WebStore

    return build(WebStore(client), check_secret(secret))
