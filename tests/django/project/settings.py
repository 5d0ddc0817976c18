"""A project for the tests. Its variables in the environment hold JSON."""

import json
import os

import django

SECRET_KEY = "tests"
INSTALLED_APPS = ["towline.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = json.loads(os.environ["DATABASES"])
TOWLINE = {"LISTENERS": ["shop.hooks.listener"], "META": "shop.hooks.meta"}
if django.VERSION < (6, 0):
    INSTALLED_APPS += ["django_tasks"]
TASKS = {
    "default": {"BACKEND": "towline.django.Backend", "QUEUES": ["default", "mail"]},
    "other": {"BACKEND": f"django{'.' if django.VERSION >= (6, 0) else '_'}tasks.backends.dummy.DummyBackend"},
}
globals().update(json.loads(os.environ.get("SETTINGS", "{}")))
