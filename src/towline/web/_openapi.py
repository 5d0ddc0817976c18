"""The OpenAPI document. FastAPI describes the routes and their parameters, and msgspec the bodies."""

from __future__ import annotations

from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.openapi.utils import get_openapi

from towline.web._bodies import Error
from towline.web._render import json, link

router = APIRouter(include_in_schema=False)

_schemas: dict[str, Any] = {}


def described(answer: type, *errors: int, status: int = 200, body: type | None = None) -> dict[str, Any]:
    """The arguments with which a route says what it takes and gives."""
    shapes = {status: answer, **dict.fromkeys((*errors, 422), Error)}
    return {
        "status_code": status,
        "responses": {code: {"description": HTTPStatus(code).phrase, **_content(it)} for code, it in shapes.items()},
        "openapi_extra": body and {"requestBody": _content(body)},
    }


def _content(shape: type) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
    _schemas.update(components)
    return {"content": {"application/json": {"schema": schema}}}


@router.get("/openapi.json")
async def document(request: Request) -> Response:
    servers: list[dict[str, Any]] = [{"url": link(request, "") or "/"}]
    spec = get_openapi(title="Towline", version=version("towline"), routes=request.app.routes, servers=servers)
    spec["components"] = {"schemas": _schemas}
    if request.app.state.rules.token:
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"token": []}]
        spec["paths"]["/health"]["get"]["security"] = []
    return json(spec)
