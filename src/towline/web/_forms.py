"""Reading a form, and answering it."""

from __future__ import annotations

import re
from typing import Annotated

from fastapi import Depends, Request, Response
from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse

from towline.web._render import cookie_name, link


async def _form(request: Request) -> QueryParams:
    """A form's body is written like a query string. `request.form()` would need another library to read it."""
    return QueryParams((await request.body()).decode(errors="replace"))


Form = Annotated[QueryParams, Depends(_form)]


def redirect(request: Request, path: str) -> Response:
    """Only ever to one of our own pages."""
    return RedirectResponse(link(request, path if re.fullmatch(r"/([a-z?][!-~]*)?", path) else "/"), 303)


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    # Lax, so that a link in an alert opens signed in. Changes from other sites are refused before cookies count.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(request, name), value, seconds, path=link(request, "") or "/", secure=secure, httponly=True
    )
