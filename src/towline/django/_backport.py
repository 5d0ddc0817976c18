"""The parts of django.tasks, from Django 6 or else from its backport, the package django-tasks."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any, Final

import django

from towline._common.errors import ConfigError

_OLDEST: Final = (0, 12)


def _has_backport() -> bool:
    try:
        version = import_module("django_tasks").__version__
    except ImportError:
        return False
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST


if django.VERSION >= (6, 0):
    _package, _json = "django.tasks", "django.utils.json"
elif _has_backport():
    _package, _json = "django_tasks", "django_tasks.utils"
else:
    raise ConfigError(
        f"towline.django.Backend serves django.tasks, which Django {django.__version__} lacks: "
        f'use Django 6, or run `pip install "django-tasks>={_OLDEST[0]}.{_OLDEST[1]}"`'
    )

base: Final[Any] = import_module(f"{_package}.base")
signals: Final[Any] = import_module(f"{_package}.signals")
task_backends: Final[Any] = import_module(_package).task_backends
BaseTaskBackend: Any = import_module(f"{_package}.backends.base").BaseTaskBackend
TaskResultDoesNotExist: Final[Any] = import_module(f"{_package}.exceptions").TaskResultDoesNotExist
normalize_json: Final[Any] = import_module(_json).normalize_json
