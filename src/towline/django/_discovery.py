"""Finding a project's tasks."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import import_string, module_has_submodule

from towline._manager.modules import registries_in
from towline._tasks.registry import Registry
from towline.django import _settings


def registries() -> list[Registry]:
    """Those in each app's jobs.py and tasks.py and in TOWLINE["MODULES"], and the one that serves django.tasks."""
    modules = _modules()
    found = [registry for module in modules for registry in registries_in(module)]
    if django.VERSION >= (6, 0):
        found += _django_tasks(modules)
    return list(dict.fromkeys(found))


def _modules() -> list[ModuleType]:
    names = [
        f"{app.name}.{name}"
        for app in apps.get_app_configs()
        for name in ("jobs", "tasks")
        if module_has_submodule(app.module, name)
    ]
    return [import_module(name) for name in (*names, *_settings.read()["MODULES"])]


def _django_tasks(modules: list[ModuleType]) -> list[Registry]:
    from towline.django import _tasks

    aliases = [
        alias for alias, each in settings.TASKS.items() if issubclass(import_string(each["BACKEND"]), _tasks.Backend)
    ]
    if not aliases:
        return []
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)  # for the tasks that are defined beside views
    _tasks.adopt([value for module in modules for value in vars(module).values()], aliases[0])
    return [_tasks.registry]
