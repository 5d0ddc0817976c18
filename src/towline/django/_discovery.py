"""Finding a project's tasks."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.util import find_spec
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
    return list(dict.fromkeys([*found, *_django_tasks(modules)]))


def _modules() -> list[ModuleType]:
    names = [
        f"{app.name}.{name}"
        for app in apps.get_app_configs()
        for name in ("jobs", "tasks")
        if module_has_submodule(app.module, name)
    ]
    return [import_module(name) for name in (*names, *_celery_modules(), *_settings.read()["MODULES"])]


def _celery_modules() -> list[str]:
    """A Celery application is kept beside the settings, in one of the packages that hold them."""
    # While a test overrides any setting, SETTINGS_MODULE is None.
    parts = (getattr(settings, "SETTINGS_MODULE", None) or os.environ.get("DJANGO_SETTINGS_MODULE", "")).split(".")
    packages = [".".join(parts[:end]) for end in range(1, len(parts))]
    return [
        f"{package}.{name}"
        for package in packages
        for name in ("celery", "celery_app")
        if module_has_submodule(import_module(package), name)
    ]


def _django_tasks(modules: list[ModuleType]) -> list[Registry]:
    if not (django.VERSION >= (6, 0) or find_spec("django_tasks")):  # TASKS could mean anything
        return []
    backends = {alias: import_string(each["BACKEND"]) for alias, each in getattr(settings, "TASKS", {}).items()}
    # If one of them is ours, that has imported the module. If not, the backport may be too old for it to load.
    _tasks = sys.modules.get("towline.django._tasks")
    aliases = [alias for alias, backend in backends.items() if _tasks and issubclass(backend, _tasks.Backend)]
    if not (_tasks and aliases):
        return []
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)  # for the tasks that are defined beside views
    _tasks.adopt([value for module in modules for value in vars(module).values()], aliases[0])
    return [_tasks.registry]
