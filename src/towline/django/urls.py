"""The dashboard and the API: `path("admin/towline/", include("towline.django.urls"))`, above the admin's own."""

from __future__ import annotations

from functools import partial
from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import JsonResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.views.decorators.csrf import csrf_protect
from django.views.generic import RedirectView

from towline._db.extras import require
from towline.django._mounting import DASHBOARD, address_of
from towline.django.models import ACT, LOOK, TowlineDashboard, may_look


def _dashboard(request: Any, below: str = "") -> Any:
    # Only now, so that the project's other pages and its commands do not wait for FastAPI to load.
    require("fastapi", "web")
    require("jinja2", "web")
    from towline.django._gateway import respond
    from towline.web._render import Visitor, is_for_programs

    if not may_look(request.user):
        return _refuse(request, as_json=is_for_programs(f"/{below}"))
    visitor = Visitor(
        lacks=None if request.user.has_perm(ACT) else ACT,
        form_fields=partial(_form_fields, request),
        admin=address_of("admin:index") if getattr(request.user, "is_staff", False) else None,
    )
    return respond(request, below, visitor)


def _form_fields(request: Any) -> dict[str, str]:
    return {"csrfmiddlewaretoken": get_token(request)}


def _refuse(request: Any, *, as_json: bool) -> Any:
    from django.contrib.auth.views import redirect_to_login  # it needs the app, which a system check asks for

    signed_in = request.user.is_authenticated
    message = f"you need the permission {LOOK}" if signed_in else "sign in to this site first"
    if as_json:
        return JsonResponse({"error": message}, status=403)
    if signed_in:
        raise PermissionDenied(message)
    login = None if settings.is_overridden("LOGIN_URL") else address_of("admin:login")
    return redirect_to_login(request.get_full_path(), login)


_view = csrf_protect(_dashboard)
for _alias in connections:  # under ATOMIC_REQUESTS, a request that waits for a job would hold a transaction open
    _view = transaction.non_atomic_requests(using=_alias)(_view)

app_name = "towline"
urlpatterns = [
    path("", _view, name="dashboard"),
    # Where the admin's index links to, when this is mounted under the admin.
    path(f"{TowlineDashboard._meta.model_name}/", RedirectView.as_view(pattern_name=DASHBOARD)),
    path("<path:below>", _view, name="page"),
]
