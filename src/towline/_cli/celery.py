"""`towline celery`."""

from __future__ import annotations

import os

import click

from towline._cli import config, options, output
from towline._common.errors import ConfigError
from towline._common.text import printable
from towline._db.extras import require


@click.group()
def celery() -> None:
    """Move a Celery application's schedules."""


@celery.command("import-beat")
@click.argument("targets", metavar="[MODULE[:NAME]]", nargs=-1)
@options.pass_settings()
def import_beat(settings: config.Settings, targets: tuple[str, ...]) -> None:
    """Turn django-celery-beat's rows into schedules.

    MODULE holds the Celery application; `manage.py towline` finds it by itself. It is safe to repeat, and changes no
    row. The exit status is 1 if any could not be imported.
    """
    from towline._manager import modules
    from towline.celery._beat_rows import import_rows

    if not targets and options.application_client(settings):
        targets = ("towline.django._registries",)
    found = modules.find(targets) if targets else []
    app = next((each._application for each in found if each._application), None) if isinstance(found, list) else None
    if app is None:
        raise ConfigError("name the application that imports Celery from towline.celery, as in proj.celery:app")
    if not (os.environ.get("DJANGO_SETTINGS_MODULE") or require("django.conf", "django").settings.configured):
        raise ConfigError("the rows are read through Django; set DJANGO_SETTINGS_MODULE, or use manage.py towline")
    client = app._store_client()
    if settings.sources.get("url") == "--url" or not client._core.names_a_store:
        client = options.client(settings)
    rows = list(import_rows(app, client))
    for name, done, what in rows:
        output.say(printable(f"{name}: {what}" if done else f"{name}: NOT imported: {what}"))
    if not rows:
        output.say("There are no periodic tasks to import.")
    if not all(done for _, done, _ in rows):
        raise SystemExit(1)
