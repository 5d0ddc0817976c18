"""Making answers: pages, JSON and refusals, and links that hold wherever the application is mounted."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from http import HTTPStatus
from importlib.resources import files
from typing import Any, Final, NamedTuple
from urllib.parse import quote, unquote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from towline._common.text import printable
from towline._jobs import wire
from towline._jobs.states import State
from towline.web import _formatting

NOTICE_COOKIE: Final = "towline_notice"
ASSETS: Final = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}
#: The key of a request's `Visitor` in its scope.
VISITOR: Final = "towline.visitor"
REFUSED: Final = "towline.refused"


class Visitor(NamedTuple):
    """Someone whom a framework has let in, by its own sign-in and its own defence against forged requests."""

    #: The permission that they would need to change anything, unless they have it.
    lacks: str | None
    #: Gives the hidden fields that the framework wants in every form.
    form_fields: Callable[[], Mapping[str, str]]
    #: The address of the framework's admin, to link back to.
    admin: str | None


class Refused(NamedTuple):
    """A form that was refused. The page that it came from is shown again, with this in its scope."""

    status: int
    message: str
    #: The path that it was sent to.
    action: str
    form: Mapping[str, str]


def visitor_of(request: Request) -> Visitor | None:
    return request.scope.get(VISITOR)


def local_path(request: Request) -> str:
    """The path below the mount point, as the router will see it."""
    path: str = request.scope["path"]
    root = request.scope.get("root_path", "")
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


def here(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return quote(local_path(request)) + (f"?{query}" if query else "")


def link(request: Request, path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    root = quote(request.scope.get("root_path", "").rstrip("/"))
    return root + path + (f"?{urlencode(given, doseq=True)}" if given else "")


def cookie_name(request: Request, stem: str) -> str:
    """A browser shares a host's cookies between its ports and nested paths, so each dashboard has names of its own."""
    address = request.headers.get("host", "").lower() + link(request, "")
    return f"{stem}_{zlib.crc32(address.encode()):08x}"


def wants_json(request: Request) -> bool:
    return is_for_programs(local_path(request))


def is_for_programs(path: str) -> bool:
    return path.startswith(("/api/", "/health", "/metrics", "/openapi.json"))


def json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(wire.dumps(value), status, headers, "application/json")


def page(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    # A page that refreshes itself must not use up the notice that another tab is about to show.
    cookie = cookie_name(request, NOTICE_COOKIE)
    notice = "" if "x-towline-live" in request.headers else unquote(request.cookies.get(cookie, ""))
    rules, visitor = request.app.state.rules, visitor_of(request)
    refused: Refused | None = request.scope.get(REFUSED)
    html = _templates.get_template(f"{template}.html").render(
        link=partial(link, request),
        here=here(request),
        section=local_path(request).strip("/").partition("/")[0],
        notice=notice,
        refused=refused,
        typed=partial(_typed, refused),
        can_act=not (rules.read_only or (visitor and visitor.lacks)),
        form_fields=_hidden(visitor.form_fields() if visitor else {}),
        admin=visitor and visitor.admin,
        signed_in=rules.session_id(request),
        zone=_formatting.zone.get(),
        **context,
    )
    response = HTMLResponse(html, refused.status if refused else status)
    if notice:
        response.delete_cookie(cookie, link(request, "") or "/")
    return response


def _typed(refused: Refused | None, field: str, default: str = "", **same: str) -> str:
    """What a field held when its form was refused. `same` tells that form from others like it on the page."""
    if refused and field in refused.form and all(refused.form.get(name) == value for name, value in same.items()):
        return refused.form[field].replace("\r\n", "\n")
    return default


def _hidden(fields: Mapping[str, str]) -> Markup:
    return Markup().join(Markup('<input type="hidden" name="{}" value="{}">').format(*each) for each in fields.items())


def refusal(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    if wants_json(request):
        return json({"error": printable(message)}, status, headers)
    response = page(request, "error", status, status=HTTPStatus(status), message=message, method=request.method)
    response.headers.update(headers or {})
    return response


@cache
def asset(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


def _finalize(value: Any) -> Any:
    """Markup is dealt with by autoescape. This shows control characters, which could disguise a text."""
    return printable(value, lines=True) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(_formatting.FILTERS)
_templates.globals.update(states=list(State), fingerprint=cache(lambda name: f"{zlib.crc32(asset(name)):x}"))


def compile_templates() -> None:
    """Now, so that the first visitor to each page does not wait for it."""
    for name in _templates.list_templates(["html"]):
        _templates.get_template(name)
