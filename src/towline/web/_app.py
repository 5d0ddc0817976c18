"""Putting the application together, and turning errors into answers."""

from __future__ import annotations

from typing import Final

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from towline._common import errors
from towline._jobs.job import JobFinished, WrongStep
from towline.web import _actions, _api, _fleet_actions, _fleet_pages, _openapi, _pages, _sign_in, _steering
from towline.web._access import Guard, Rules
from towline.web._forms import refuse_in_place
from towline.web._render import compile_templates, refusal
from towline.web._store import WebStore

ROUTERS: Final = [
    module.router for module in (_api, _steering, _openapi, _pages, _fleet_pages, _actions, _fleet_actions, _sign_in)
]

#: The call options, of which `meta` is the largest, come on top of a job's arguments.
_ENVELOPE: Final = 16 * 1024

_STATUSES: Final = {
    errors.JobNotFound: 404,
    errors.ScheduleNotFound: 404,
    JobFinished: 409,
    WrongStep: 409,
    errors.JobInUse: 409,
    errors.InvalidJob: 422,
    errors.StoreError: 503,
    errors.ConfigError: 503,
}


def build(store: WebStore, rules: Rules) -> FastAPI:
    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(title="Towline", openapi_url=None, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.store, app.state.rules = store, rules
    for router in ROUTERS:
        app.include_router(router)
    for kind in (errors.TowlineError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(Guard, rules=rules, max_body=store.max_payload + _ENVELOPE)
    compile_templates()
    return app


async def _answer(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 422, "; ".join(f"{each['loc'][1]}: {each['msg']}" for each in error.errors())
    else:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
        message = str(error)
    return await refuse_in_place(request, status, message) or refusal(request, status, message, headers)
