"""What installing the app sets up."""

from __future__ import annotations

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.signals import setting_changed
from django.db.models.signals import post_migrate

from towline._common.errors import ConfigError
from towline._tasks.middleware import Middleware, check_middleware
from towline._worker import ambient
from towline.django import _cleanup, _connections, _mounting, _schema, _settings
from towline.django._client import any_thread_client, core, imported

_PRELOAD = "towline.django._registries"


class TowlineConfig(AppConfig):  # type: ignore[misc]
    """Reads the TOWLINE setting, and has every worker in the process look after Django's connections."""

    name = "towline.django"
    label = "towline"
    verbose_name = "Towline"

    def ready(self) -> None:
        _configure()
        ambient.client, ambient.open_block = lambda: any_thread_client, _connections.open_block
        for hook in (*_cleanup.HOOKS, _connections.HOOK):
            if hook not in ambient.around[hook.is_async]:
                ambient.around[hook.is_async].append(hook)
        if _PRELOAD not in ambient.preload:
            ambient.preload.append(_PRELOAD)
        checks.register(_check)
        checks.register(_mounting.check, checks.Tags.urls)
        setting_changed.connect(_reconfigure)
        post_migrate.connect(_schema.after_migrate)


def _configure() -> None:
    given = _settings.read()
    found = [imported(each) for each in given["MIDDLEWARE"]]
    made = [each() if isinstance(each, type) and issubclass(each, Middleware) else each for each in found]
    ambient.middleware[:] = check_middleware(made, "TOWLINE['MIDDLEWARE']")
    core.eager = None
    if given["EAGER"]:
        from towline.django._eager import run_due_jobs  # here, since it loads the whole worker

        core.eager = run_due_jobs
    core.configure()


def _check(**_: Any) -> list[Any]:
    try:
        _settings.address()
    except ConfigError as error:
        return [checks.Error(str(error), id="towline.E001")]
    return []


def _reconfigure(setting: str, **_: Any) -> None:
    if setting == "TOWLINE":
        _configure()
