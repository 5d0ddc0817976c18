"""Reading a form, and answering it."""

from __future__ import annotations

import re
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Depends, Request, Response
from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from towline._common.errors import InvalidJob
from towline.web._render import (
    NOTICE_COOKIE,
    REFUSED,
    Refused,
    cookie_name,
    is_for_programs,
    link,
    local_path,
    wants_json,
)


async def _form(request: Request) -> QueryParams:
    """A form's body is written like a query string. `request.form()` would need another library to read it."""
    return QueryParams((await request.body()).decode(errors="replace"))


Form = Annotated[QueryParams, Depends(_form)]


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(link(request, _own_page(path)), 303)


def go_back(request: Request, form: QueryParams, notice: str, instead: str | None = None) -> Response:
    """After a change: to the page that the form came from, with a notice."""
    request.app.state.store.changed()
    response = redirect(request, instead or form.get("back", ""))
    set_cookie(request, response, NOTICE_COOKIE, quote(notice), 30)
    return response


async def refuse_in_place(request: Request, status: int, message: str) -> Response | None:
    """The page that a refused form came from, if it names one. A redirect would lose what was typed."""
    if request.method != "POST" or wants_json(request) or "back" not in (form := await _form(request)):
        return None
    path, _, query = _own_page(form["back"]).partition("?")
    if is_for_programs(unquote(path)):  # it has nowhere to show the reason, and would answer 200
        return None
    scope = {
        **request.scope,
        "method": "GET",
        "path": request.scope.get("root_path", "") + unquote(path),
        "query_string": query.encode(),
        "path_params": {},
        REFUSED: Refused(status, message, local_path(request), form),
    }
    return _AnotherRequest(request.app, scope)


class _AnotherRequest(Response):
    """Answers with whatever the application answers to a request with no body."""

    def __init__(self, app: ASGIApp, scope: Scope) -> None:
        super().__init__()
        self._app, self._scope = app, scope

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def no_body() -> Message:
            return {"type": "http.request"}

        await self._app(self._scope, no_body, send)


def whole(text: str, name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InvalidJob(f"{name} must be a whole number")
    return int(text)


def _own_page(path: str) -> str:
    return path if re.fullmatch(r"/([a-z?][!-~]*)?", path) else "/"


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    # Lax, so that a link in an alert opens signed in. Changes from other sites are refused before cookies count.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(request, name), value, seconds, path=link(request, "") or "/", secure=secure, httponly=True
    )
