"""Signing in with the token, and out."""

from __future__ import annotations

import time

from fastapi import APIRouter, Request, Response

from towline.web._access import SESSION_COOKIE, SESSION_SECONDS
from towline.web._forms import Form, redirect, set_cookie
from towline.web._render import page

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
async def sign_in_page(request: Request, back: str = "/") -> Response:
    if request.app.state.rules.token is None:
        return redirect(request, "/")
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
async def sign_out(request: Request) -> Response:
    response = redirect(request, "/sign-in")
    set_cookie(request, response, SESSION_COOKIE, "", 0)
    return response
