"""Where the project has mounted the dashboard, and whether it can work there."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, Final

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.urls import NoReverseMatch, Resolver404, get_script_prefix, resolve, reverse

from towline._db.extras import how_to_install

DASHBOARD: Final = "towline:dashboard"


def address_of(view: str) -> str | None:
    try:
        return str(reverse(view))
    except NoReverseMatch:
        return None


def check(**_: Any) -> list[Any]:
    if not (getattr(settings, "ROOT_URLCONF", None) and (address := address_of(DASHBOARD))):
        return []
    problems = []
    if not (find_spec("fastapi") and find_spec("jinja2")):
        problems.append(f"the dashboard's libraries are missing: {how_to_install('web')}")
    if not apps.is_installed("django.contrib.auth"):
        problems.append('the dashboard uses Django\'s sign-in: add "django.contrib.auth" to INSTALLED_APPS')
    if _is_hidden(address):
        problems.append(
            f"an earlier URL pattern hides the dashboard at {address}: "
            'move include("towline.django.urls") above it. The admin answers to everything under its own path'
        )
    return [checks.Error(problem, id="towline.E002") for problem in problems]


def _is_hidden(address: str) -> bool:
    try:
        return "towline" not in resolve("/" + address.removeprefix(get_script_prefix())).app_names
    except Resolver404:  # the address is quoted, and a pattern outside ASCII does not match it
        return False
