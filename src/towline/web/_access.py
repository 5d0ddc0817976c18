"""Who may ask for what. Every request passes through here before it is routed."""

from __future__ import annotations

import hmac
import inspect
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Final, TypeAlias
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from towline._common.defaults import LOCAL_HOSTS
from towline._common.errors import ConfigError, TowlineError
from towline._ops import sessions
from towline.web import _formatting
from towline.web._render import cookie_name, here, link, local_path, refusal, visitor_of, wants_json

Authorize: TypeAlias = Callable[[Request], bool | Response | Awaitable[bool | Response]]

SESSION_COOKIE: Final = "towline_session"
SESSION_SECONDS: Final = 14 * 86_400
#: The page's script sets it to the name of the browser's time zone.
_ZONE_COOKIE: Final = "towline_zone"

#: Length is the only defence against guessing. Parallel requests defeat a delay, and a lock-out shuts out the owner.
_SHORTEST_TOKEN: Final = 16
_OPEN: Final = re.compile(r"/(health|sign-in|sign-out|static/[\w.]+)")
_SESSION_PATHS: Final = ("/sign-in", "/sign-out")
_HEADERS: Final = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Rules:
    """The access settings that `create_app` was given, checked."""

    def __init__(
        self,
        token: str | None,
        authorize: Authorize | None,
        unprotected: bool,
        read_only: bool,
        hosts: Iterable[str] | None,
    ) -> None:
        if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise ConfigError("the token must be ASCII, without spaces and not empty; `openssl rand -hex 32` makes one")
        if token is not None and len(token) < _SHORTEST_TOKEN:
            raise ConfigError(
                f"a token of fewer than {_SHORTEST_TOKEN} characters could be guessed; `openssl rand -hex 32` makes one"
            )
        if authorize is not None and not callable(authorize):
            raise ConfigError("authorize must be a function that takes a request and returns True or False")
        if token is None and authorize is None and unprotected is not True:
            raise ConfigError(
                "whoever reaches this application can read and change every job: "
                "give create_app a token= or an authorize= function, or say unprotected=True"
            )
        if unprotected and (token or authorize):
            raise ConfigError("unprotected=True would let in those whom the token or authorize keeps out; remove it")
        if hosts is None:
            hosts = LOCAL_HOSTS if unprotected else ["*"]
        self.hosts = {_host_name(host) for host in ([hosts] if isinstance(hosts, str) else hosts)}
        self.token, self.authorize, self.unprotected, self.read_only = token, authorize, unprotected, read_only

    def is_token(self, offered: str) -> bool:
        return self.token is not None and _same(offered, self.token)

    def session(self, expires: int, session_id: str = "") -> str:
        """A cookie's value. It does not give the token away, and changing the token ends it."""
        text = f"{expires}.{session_id or secrets.token_hex(16)}"
        return f"{text}.{hmac.new((self.token or '').encode(), f'session {text}'.encode(), 'sha256').hexdigest()}"

    def session_id(self, request: Request) -> str | None:
        """That of its cookie, if we made it and it has not expired."""
        cookie = request.cookies.get(cookie_name(request, SESSION_COOKIE), "")
        if self.token is None or not (found := re.match(r"([0-9]{1,12})\.([0-9a-f]{32})\.", cookie)):
            return None
        return (
            found[2] if int(found[1]) > time.time() and _same(cookie, self.session(int(found[1]), found[2])) else None
        )

    async def signed_in(self, request: Request) -> bool:
        session_id = self.session_id(request)
        return session_id is not None and not await request.app.state.store.read(sessions.has_ended, session_id)

    async def admits(self, request: Request) -> bool | Response:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if self.unprotected or (scheme.lower() == "bearer" and self.is_token(offered)):
            return True
        try:
            if await self.signed_in(request):
                return True
        except TowlineError:  # the cause names the store, and this may be someone who has signed out
            return refusal(request, 503, "your sign-in cannot be checked; `towline doctor` says why")
        if self.authorize is None:
            return False
        try:
            verdict = await run_in_threadpool(self.authorize, request)  # a plain function may well block
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except HTTPException as error:  # how a FastAPI application's own checks say no
            return refusal(request, error.status_code, str(error.detail), error.headers)
        return verdict if isinstance(verdict, Response) else verdict is True


class Guard:
    """ASGI middleware that applies the rules, bounds the body and adds the security headers."""

    def __init__(self, app: ASGIApp, rules: Rules, max_body: int) -> None:
        self.app, self.rules, self.max_body = app, rules, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        _formatting.use_zone(request.cookies.get(_ZONE_COOKIE, ""))
        try:
            outcome = await self._refuse(Request(scope)) or await self._read(request)
        except ClientDisconnect:
            return
        if isinstance(outcome, Response):
            return await outcome(scope, receive, send_guarded)
        unread: list[Message] = [{"type": "http.request", "body": outcome}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self.app(scope, replay, send_guarded)

    async def _refuse(self, request: Request) -> Response | None:
        rules, path, changes = self.rules, local_path(request), request.method not in ("GET", "HEAD", "OPTIONS")
        if visitor := visitor_of(request):
            refused = changes and visitor.lacks
            return refusal(request, 403, f"to change anything, you need the permission {refused}") if refused else None
        # Without this, a site whose name is made to resolve to this machine would count as the same origin.
        probe = path == "/health" and not rules.unprotected  # a load balancer asks by address
        if not (probe or rules.hosts & {"*", _host_name(request.headers.get("host", ""))}):
            fix = "add it with `towline serve --allow-host` or create_app(hosts=...)"
            return refusal(request, 403, f"this server does not answer to that Host name; {fix}")
        if changes and _is_cross_site(request):
            return refusal(request, 403, "changes asked for by another site are refused")
        if not _OPEN.fullmatch(path) and (verdict := await rules.admits(request)) is not True:
            if isinstance(verdict, Response):
                return verdict
            if rules.token is None:
                return refusal(request, 403, "you are not allowed to use this")
            if wants_json(request):
                message = "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`"
                return refusal(request, 401, message, {"www-authenticate": "Bearer"})
            back = came_from(request) if changes else here(request)
            return RedirectResponse(link(request, "/sign-in", back=back), 303)
        if changes and rules.read_only and path not in _SESSION_PATHS:
            return refusal(request, 403, "this server is read-only")
        return None

    async def _read(self, request: Request) -> bytes | Response:
        declared = request.headers.get("content-length", "")
        if not declared.isdecimal() or float(declared) <= self.max_body:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > self.max_body:
                    break
            else:
                return bytes(body)
        message = f"the body is larger than {self.max_body:,} bytes; store large data elsewhere and pass a reference"
        return refusal(request, 413, message, {"connection": "close"})


def came_from(request: Request) -> str | None:
    """The page of ours that a form was sent from, as `here` would give it."""
    root = link(request, "")
    try:
        _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
    except ValueError:
        return None
    return path.removeprefix(root) + (f"?{query}" if query else "") if path.startswith(f"{root}/") else None


def _is_cross_site(request: Request) -> bool:
    """Browsers say where a request comes from, and pages cannot forge it. Other clients say nothing."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers.get("host", "?").lower()


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower())


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(errors="replace"), other.encode())
