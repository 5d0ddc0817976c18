"""Signing in with the token, and out."""

from __future__ import annotations

import time
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from towline._common import clock
from towline._common.errors import TowlineError
from towline._ops import sessions
from towline.web._access import SESSION_COOKIE, SESSION_SECONDS, came_from
from towline.web._forms import Form, redirect, set_cookie
from towline.web._render import link, page
from towline.web._store import Store

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
async def sign_in_page(request: Request, back: str = "/") -> Response:
    rules = request.app.state.rules
    with suppress(TowlineError):
        if rules.token is None or await rules.signed_in(request):  # perhaps in another tab
            return redirect(request, back)
    return page(request, "sign_in", back=back, wrong=False)


@router.post("/sign-in")
async def sign_in(request: Request, form: Form) -> Response:
    rules = request.app.state.rules
    if not rules.is_token(form.get("token", "").strip()):
        return page(request, "sign_in", 403, back=form.get("back", ""), wrong=True)
    response = redirect(request, form.get("back", ""))
    set_cookie(request, response, SESSION_COOKIE, rules.session(int(time.time()) + SESSION_SECONDS), SESSION_SECONDS)
    return response


@router.post("/sign-out")
async def sign_out(request: Request, store: Store) -> Response:
    if session_id := request.app.state.rules.session_id(request):
        with suppress(TowlineError):  # this browser must forget its cookie even if the store cannot be written
            await store.client._do(
                store.client._core.write(None, sessions.end, session_id, SESSION_SECONDS * clock.SECOND)
            )
    response = RedirectResponse(link(request, "/sign-in", back=came_from(request)), 303)
    set_cookie(request, response, SESSION_COOKIE, "", 0)
    return response
