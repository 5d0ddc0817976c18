"""What installing the app sets up."""

from __future__ import annotations

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.signals import setting_changed
from django.db.models.signals import post_migrate

from towline._common.errors import ConfigError
from towline._worker import ambient
from towline.django import _cleanup, _schema, _settings
from towline.django._client import client, core

_PRELOAD = "towline.django._registries"


class TowlineConfig(AppConfig):  # type: ignore[misc]
    """Reads the TOWLINE setting, and has every worker in the process look after Django's connections."""

    name = "towline.django"
    label = "towline"
    verbose_name = "Towline"

    def ready(self) -> None:
        core.configure()
        ambient.client = lambda: client
        for hook in _cleanup.HOOKS:
            if hook not in ambient.around[hook.is_async]:
                ambient.around[hook.is_async].append(hook)
        if _PRELOAD not in ambient.preload:
            ambient.preload.append(_PRELOAD)
        checks.register(_check)
        setting_changed.connect(_reconfigure)
        post_migrate.connect(_schema.after_migrate)


def _check(**_: Any) -> list[Any]:
    try:
        _settings.address()
    except ConfigError as error:
        return [checks.Error(str(error), id="towline.E001")]
    return []


def _reconfigure(setting: str, **_: Any) -> None:
    if setting == "TOWLINE":
        core.configure()
